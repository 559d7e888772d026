//! What must hold for the agent to be ready. A fault in hardware is not among these: it costs its
//! devices, and must not stall an update of the DaemonSet.

use std::collections::BTreeMap;

use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Registration,
    Slices,
    Runtime,
    Ledger,
    DevicePlugin,
    Config,
}

impl Check {
    const ALL: [Self; 6] = [
        Self::Registration,
        Self::Slices,
        Self::Runtime,
        Self::Ledger,
        Self::DevicePlugin,
        Self::Config,
    ];

    /// The checks that an agent can pass while another still serves its node.
    pub const BEFORE_SERVING: [Self; 4] = [Self::Slices, Self::Runtime, Self::Ledger, Self::Config];

    pub fn name(self) -> &'static str {
        match self {
            Self::Registration => "registration",
            Self::Slices => "slices",
            Self::Runtime => "runtime",
            Self::Ledger => "ledger",
            Self::DevicePlugin => "device-plugin",
            Self::Config => "config",
        }
    }
}

type Outcomes = BTreeMap<Check, Result<(), String>>;

#[derive(Default)]
pub struct Checks(watch::Sender<Outcomes>);

impl Checks {
    /// Logs each change once.
    pub fn set(&self, check: Check, outcome: Result<(), String>) {
        let is_news = self
            .0
            .send_if_modified(|all| all.insert(check, outcome.clone()).as_ref() != Some(&outcome));
        match outcome {
            _ if !is_news => {}
            Ok(()) => tracing::info!(check = check.name(), "ok"),
            Err(cause) => tracing::error!(check = check.name(), "{cause}"),
        }
    }

    pub fn unset(&self, check: Check) {
        self.0.send_modify(|all| drop(all.remove(&check)));
    }

    pub fn subscribe(&self) -> watch::Receiver<Outcomes> {
        self.0.subscribe()
    }

    /// Not those that have yet to run.
    pub fn failures(&self) -> Vec<String> {
        let failure = |(check, outcome): (&Check, &Result<(), String>)| {
            Some(format!("{}: {}", check.name(), outcome.as_ref().err()?))
        };
        self.0.borrow().iter().filter_map(failure).collect()
    }

    pub fn is_set(&self, check: Check) -> bool {
        self.0.borrow().contains_key(&check)
    }

    pub async fn passing(&self, checks: &[Check]) {
        drop(
            self.0
                .subscribe()
                .wait_for(|all| checks.iter().all(|check| all.get(check) == Some(&Ok(()))))
                .await,
        );
    }

    pub fn all(&self) -> [(Check, Result<(), String>); Check::ALL.len()] {
        let outcomes = self.0.borrow();
        Check::ALL.map(|check| {
            (check, outcomes.get(&check).cloned().unwrap_or_else(|| Err("starting".into())))
        })
    }
}
