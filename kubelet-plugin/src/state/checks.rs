//! The conditions that must hold for the agent to be ready.
//!
//! A hardware fault is not one of them. It makes its devices unhealthy, but it must not stall a
//! rolling update of the DaemonSet.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use tokio::sync::watch;

/// One condition of readiness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// The kubelet has accepted the DRA plugin's registration.
    Registration,
    /// The node's ResourceSlices are published.
    Slices,
    /// The container runtime supports CDI, or nothing here needs CDI.
    Runtime,
    /// The ledger can be opened.
    Ledger,
    /// Each device plugin is registered with the kubelet.
    DevicePlugin,
    /// A valid node config is in force.
    Config,
}

impl Check {
    pub const ALL: [Self; 6] = [
        Self::Registration,
        Self::Slices,
        Self::Runtime,
        Self::Ledger,
        Self::DevicePlugin,
        Self::Config,
    ];

    /// The checks that an agent can pass while another agent still serves its node.
    pub const BEFORE_SERVING: [Self; 4] = [Self::Slices, Self::Runtime, Self::Ledger, Self::Config];

    /// The name that `/readyz`, the log and the metrics use.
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

/// The latest result of a check. It displays as its line in `/readyz` does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The check has not run yet.
    Starting,
    Passing,
    /// The check fails, and the text tells a person why.
    Failing(String),
}

impl Outcome {
    pub fn is_passing(&self) -> bool {
        *self == Self::Passing
    }
}

impl Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Starting => "starting",
            Self::Passing => "ok",
            Self::Failing(cause) => cause,
        })
    }
}

/// The outcomes of the checks that have run.
type Outcomes = BTreeMap<Check, Outcome>;

/// The latest outcome of every check.
#[derive(Default)]
pub struct Checks(watch::Sender<Outcomes>);

impl Checks {
    /// Records a check's result, and logs it if it has changed.
    pub fn set(&self, check: Check, result: Result<(), impl Display>) {
        let failing = |cause| Outcome::Failing(format!("{cause}"));
        self.record(check, result.map_or_else(failing, |()| Outcome::Passing));
    }

    /// Records that a check passes.
    pub fn pass(&self, check: Check) {
        self.record(check, Outcome::Passing);
    }

    fn record(&self, check: Check, outcome: Outcome) {
        let has_changed = self.0.send_if_modified(|outcomes| {
            outcomes.insert(check, outcome.clone()).as_ref() != Some(&outcome)
        });
        match outcome {
            _ if !has_changed => {}
            Outcome::Failing(cause) => tracing::error!(check = check.name(), "{cause}"),
            outcome => tracing::info!(check = check.name(), "{outcome}"),
        }
    }

    /// Returns a check to [`Outcome::Starting`].
    pub fn unset(&self, check: Check) {
        self.0.send_modify(|outcomes| drop(outcomes.remove(&check)));
    }

    /// Returns a channel that wakes whenever an outcome changes.
    pub fn subscribe(&self) -> watch::Receiver<Outcomes> {
        self.0.subscribe()
    }

    /// Returns `NAME: CAUSE` for each check that has run and fails.
    pub fn failures(&self) -> Vec<String> {
        let outcomes = self.0.borrow();
        let failing = outcomes.iter().filter(|(_, outcome)| !outcome.is_passing());
        failing.map(|(check, outcome)| format!("{}: {outcome}", check.name())).collect()
    }

    /// Whether the check has run.
    pub fn is_set(&self, check: Check) -> bool {
        self.0.borrow().contains_key(&check)
    }

    /// Waits until all of these checks pass at the same time.
    pub async fn passing(&self, checks: &[Check]) {
        let all_pass = |outcomes: &Outcomes| {
            checks.iter().all(|check| outcomes.get(check).is_some_and(Outcome::is_passing))
        };
        drop(self.0.subscribe().wait_for(all_pass).await);
    }

    /// Returns every check with its outcome, including those that have not run.
    pub fn all(&self) -> [(Check, Outcome); Check::ALL.len()] {
        let outcomes = self.0.borrow();
        Check::ALL.map(|check| (check, outcomes.get(&check).cloned().unwrap_or(Outcome::Starting)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_has_not_run_is_neither_passing_nor_a_failure() {
        let checks = Checks::default();
        checks.pass(Check::Registration);
        checks.set(Check::Slices, Err("rejected"));
        let shown = checks.all().map(|(_, outcome)| outcome.to_string());
        assert_eq!(shown[..3], ["ok", "rejected", "starting"]);
        assert_eq!(checks.failures(), ["slices: rejected"]);
        checks.unset(Check::Slices);
        assert!(checks.failures().is_empty() && !checks.is_set(Check::Slices));
    }
}
