//! What shows that a vendor's own device plugin or DRA driver is on this node.

use std::collections::{BTreeMap, BTreeSet};

/// Everything that now points to one family's vendor. Objects are named as `namespace/name`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Evidence {
    /// The vendor's DaemonSets that select the node.
    pub daemon_sets: Vec<String>,
    pub pods: Vec<VendorPod>,
    /// The file names of the vendor's sockets on which something listens.
    pub sockets: Vec<String>,
    /// The vendor's DRA drivers that have slices or prepared claims here.
    pub dra_drivers: BTreeSet<String>,
    /// The vendor's resources in the Node's status that are not ours, with their allocatable
    /// counts.
    pub resources: BTreeMap<String, u64>,
    /// The pods that another plugin admitted a moment ago, although Polydra serves the family.
    pub admitted_pods: Vec<String>,
    /// Whether a source is unknown, so that the vendor may be here with none of this evidence.
    pub is_partial: bool,
}

/// A pod on this node that runs a vendor's plugin or driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VendorPod {
    pub name: String,
    /// Whether it is being deleted, or will be once its DaemonSet no longer selects the node.
    pub will_leave: bool,
}

/// One reason to think that the vendor serves the family. It displays as part of a family's status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Sign {
    #[error("the DaemonSet {0} selects this node")]
    DaemonSet(String),
    #[error("the pod {0} is on this node")]
    Pod(String),
    #[error("a plugin listens on {0}")]
    Socket(String),
    #[error("the DRA driver {0} has slices or claims here")]
    DraDriver(String),
    #[error("another plugin has admitted the pod {0}")]
    AdmittedPod(String),
    #[error("another plugin has registered {0}")]
    Registration(String),
    #[error("a vendor's driver may still be here, since the cluster cannot be asked")]
    NotRuledOut,
    #[error("a vendor's driver has been seen here")]
    SeenBefore,
}

impl Evidence {
    /// Returns the strongest sign that the vendor's plugin or driver runs, or is about to.
    pub fn presence(&self) -> Option<Sign> {
        (self.daemon_sets.first().cloned().map(Sign::DaemonSet))
            .or_else(|| self.pods.first().map(|pod| Sign::Pod(pod.name.clone())))
            .or_else(|| self.sockets.first().cloned().map(Sign::Socket))
            .or_else(|| self.dra_drivers.first().cloned().map(Sign::DraDriver))
            .or_else(|| self.admitted_pods.first().cloned().map(Sign::AdmittedPod))
    }

    /// Returns a resource that another plugin has registered. The Node's status lags, so that
    /// plugin may have gone since, and this is no part of [`Self::presence`].
    pub fn registration(&self) -> Option<Sign> {
        let (resource, _) = self.resources.iter().find(|(_, count)| **count > 0)?;
        Some(Sign::Registration(resource.clone()))
    }

    /// Returns whether whatever is left of the vendor will go without anybody's help.
    pub fn is_leaving(&self) -> bool {
        self.daemon_sets.is_empty()
            && self.dra_drivers.is_empty()
            && (self.sockets.is_empty() || !self.pods.is_empty())
            && self.pods.iter().all(|pod| pod.will_leave)
    }
}
