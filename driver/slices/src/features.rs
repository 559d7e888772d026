//! What a cluster can do with a slice: which gated fields it keeps, and its scheduler's faults.

use polydra_kubernetes::{Fault, Release};

/// The features that a pass has found. One that it did not ask about counts as missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Features {
    /// Whether devices can have taints.
    pub taints: bool,
    /// Whether several claims can share a device's capacity.
    pub consumable_capacity: bool,
    /// Where counter sets go, or `None` if the cluster drops them.
    pub counters: Option<Counters>,
    /// Whether the scheduler waits for a device's binding conditions, and lets its node know.
    pub binding_conditions: bool,
    /// The API server's release, which stands for the scheduler's.
    pub release: Option<Release>,
}

impl Features {
    /// Whether the scheduler may have the fault. One of an unknown release may have any.
    pub fn has(self, fault: Fault) -> bool {
        self.release.is_none_or(|release| release.has(fault))
    }

    /// Whether a request's nth device crashes the scheduler if its slice has fewer than n. A shared
    /// device can be the nth for any n, and so can any device of a pool of several slices.
    pub fn crashes_on_short_slice(self) -> bool {
        self.consumable_capacity && self.has(Fault::CrashesOnSharedCount)
    }
}

/// Where the cluster wants counter sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counters {
    /// In the slice of their devices, until Kubernetes 1.34.
    Beside,
    /// In slices of their own, from Kubernetes 1.35.
    Apart,
}
