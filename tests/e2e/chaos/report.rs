//! What a run has done and found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

use crate::plan::Kind;

/// Prints a line with the time in UTC, to set beside the cluster's logs.
macro_rules! say {
    ($($text:tt)*) => { println!("{} {}", $crate::report::clock(), format_args!($($text)*)) };
}
pub(crate) use say;

pub fn clock() -> String {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let (seconds, tenths) = (now.as_secs(), now.subsec_millis() / 100);
    format!("{:02}:{:02}:{:02}.{tenths}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    HeldTwice,
    Overshared,
    PartHeldTwice,
    WrongDevices,
    WrongLimit,
    NotCleared,
    ClearedInUse,
    ResetInUse,
    Leaked,
    Stuck,
    Unserved,
    WrongClass,
}

impl Broken {
    const ALL: [Self; 12] = [
        Self::HeldTwice,
        Self::Overshared,
        Self::PartHeldTwice,
        Self::WrongDevices,
        Self::WrongLimit,
        Self::NotCleared,
        Self::ClearedInUse,
        Self::ResetInUse,
        Self::Leaked,
        Self::Stuck,
        Self::Unserved,
        Self::WrongClass,
    ];
    /// What the agent of `--broken` must be caught at.
    pub const ON_PURPOSE: [Self; 6] = [
        Self::HeldTwice,
        Self::Overshared,
        Self::PartHeldTwice,
        Self::NotCleared,
        Self::ClearedInUse,
        Self::Leaked,
    ];
}

#[derive(Default)]
pub struct Report {
    faults: Mutex<BTreeMap<Kind, usize>>,
    counts: Mutex<BTreeMap<String, usize>>,
    findings: Mutex<BTreeSet<(Broken, String)>>,
}

impl Report {
    pub fn land(&self, kind: Kind) {
        *lock(&self.faults).entry(kind).or_default() += 1;
    }

    pub fn landed(&self) -> usize {
        lock(&self.faults).values().sum()
    }

    pub fn count(&self, what: &str) {
        *lock(&self.counts).entry(what.into()).or_default() += 1;
    }

    pub fn find(&self, broken: Broken, detail: String) {
        if lock(&self.findings).insert((broken, detail.clone())) {
            say!("BROKEN {broken:?}: {detail}");
        }
    }

    pub fn has(&self, broken: Broken) -> bool {
        lock(&self.findings).iter().any(|(kind, _)| *kind == broken)
    }

    pub fn has_any(&self) -> bool {
        !lock(&self.findings).is_empty()
    }

    pub fn print(&self) {
        println!("\n{:6} faults", self.landed());
        lock(&self.faults).iter().for_each(|(kind, count)| println!("{count:6}   {kind:?}"));
        lock(&self.counts).iter().for_each(|(what, count)| println!("{count:6} {what}"));
        let findings = lock(&self.findings);
        for broken in Broken::ALL {
            println!(
                "{:6} {broken:?}",
                findings.iter().filter(|(kind, _)| *kind == broken).count()
            );
        }
    }
}
