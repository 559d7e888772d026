//! What must hold for the agent to be ready. A fault in hardware is not among these: it costs its
//! devices, and must not stall an update of the DaemonSet.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Registration,
    Slices,
    Runtime,
    Ledger,
}

impl Check {
    const ALL: [Self; 4] = [Self::Registration, Self::Slices, Self::Runtime, Self::Ledger];

    pub fn name(self) -> &'static str {
        match self {
            Self::Registration => "registration",
            Self::Slices => "slices",
            Self::Runtime => "runtime",
            Self::Ledger => "ledger",
        }
    }
}

#[derive(Default)]
pub struct Checks(Mutex<BTreeMap<Check, Result<(), String>>>);

impl Checks {
    /// Logs each change once.
    pub fn set(&self, check: Check, outcome: Result<(), String>) {
        let previous =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(check, outcome.clone());
        match outcome {
            _ if previous.as_ref() == Some(&outcome) => {}
            Ok(()) => tracing::info!(check = check.name(), "ok"),
            Err(cause) => tracing::error!(check = check.name(), "{cause}"),
        }
    }

    pub fn is_set(&self, check: Check) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).contains_key(&check)
    }

    pub fn all(&self) -> [(Check, Result<(), String>); 4] {
        let outcomes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Check::ALL.map(|check| {
            (check, outcomes.get(&check).cloned().unwrap_or_else(|| Err("starting".into())))
        })
    }
}
