//! What the agent knows without asking, which every call of `plan` gets.

use polydra_kubernetes::{ExtendedClass, PublishedDevices};

use crate::device_plugin::Registrations;
use crate::device_plugin::allocations::PodFacts;
use crate::state::availability::Availability;
use crate::state::checks::Check;
use crate::state::inventory::Inventory;
use crate::state::node::NodeFacts;

/// What a source said, or that it cannot be read.
#[derive(Clone, Debug)]
pub enum Source<T> {
    Known(T),
    Unknown {
        /// A message for people.
        cause: String,
        /// What the source said before, which still shows what is there but not what is absent.
        last_known: Option<T>,
    },
}

impl<T> Source<T> {
    pub fn unknown(cause: String) -> Self {
        Self::Unknown { cause, last_known: None }
    }

    /// Converts the content of a watch cache, which is `None` until its first list has ended.
    pub fn once_listed(cache: Option<T>) -> Self {
        cache.map_or_else(|| Self::unknown("the first list has not ended".into()), Self::Known)
    }

    /// Returns the value if it is current.
    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Unknown { .. } => None,
        }
    }

    /// Returns the latest value, even if it may be out of date.
    pub fn latest(&self) -> Option<&T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Unknown { last_known, .. } => last_known.as_ref(),
        }
    }

    /// Returns why the source cannot be read, or `None` if it is known.
    pub fn failure(&self) -> Option<&String> {
        match self {
            Self::Known(_) => None,
            Self::Unknown { cause, .. } => Some(cause),
        }
    }
}

/// The facts of one pass. Those marked as live are read again after every step, and the others stay
/// as they were when the pass began.
pub struct Facts {
    /// Whether this instance of the agent leads. A standby decides nothing.
    pub is_leader: bool,
    pub node: NodeFacts,
    /// The devices, including those of a family whose driver has stopped showing any.
    pub inventory: Inventory,
    /// Why the node cannot use DRA at all, if it cannot.
    pub dra_problem: Option<String>,
    /// Why the container runtime will not act on CDI specs, if it will not.
    pub cdi_problem: Option<String>,
    /// Why an `Allocate` response could not be recorded. It is checked only in device-plugin mode.
    pub disk_problem: Option<String>,
    /// The devices in the node's ResourceSlices, of every driver.
    pub pools: Source<Vec<PublishedDevices>>,
    /// The DeviceClasses that serve an extended resource.
    pub classes: Source<Vec<ExtendedClass>>,
    /// Live: the config, the present devices and their holders.
    pub availability: Availability,
    /// Live: the node's pods that run a vendor's plugin or driver. It is `None` while the pods are
    /// not being watched.
    pub vendor_pods: Option<Source<Vec<PodFacts>>>,
    /// Live: which of our endpoints the kubelet is reading.
    pub registrations: Registrations,
    /// Live: the first of the agent's readiness checks that has not passed.
    pub failing_check: Option<Check>,
}

impl Facts {
    /// Returns the vendors' pods as they were last seen.
    pub fn latest_vendor_pods(&self) -> &[PodFacts] {
        self.vendor_pods.as_ref().and_then(Source::latest).map_or(&[], Vec::as_slice)
    }

    /// Returns whether the node's pods are needed, and may be out of date.
    pub fn are_pods_unknown(&self) -> bool {
        matches!(self.vendor_pods, Some(Source::Unknown { .. }))
    }
}
