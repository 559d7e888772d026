//! The input of `decide`: the node as it is now, with every timer already evaluated.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::node_status::Mode;

use super::evidence::Evidence;
use super::refusals::TakeoverRefusal;

/// Everything that one decision rests on, other than the stored state.
#[derive(Clone, Debug)]
pub struct View {
    pub wanted_mode: Mode,
    /// The families that the node has devices of, or has had.
    pub families: Vec<FamilyView>,
    /// Whether the first discovery of every family has ended.
    pub is_complete: bool,
    /// Whether the scheduler has had time to see our taint, and the kubelet to admit the pods that
    /// were bound before that.
    pub is_taint_effective: bool,
    /// Why it is not certain which pods hold devices through a plugin, if it is not.
    pub doubt: Option<Doubt>,
    /// The allocatable count of each extended resource in the Node's status.
    pub allocatable: BTreeMap<String, u64>,
    /// The resources of which the Node's status counts any ID, healthy or not.
    pub with_capacity: BTreeSet<String>,
    /// How many healthy IDs each of our endpoints lists.
    pub healthy: BTreeMap<String, u64>,
    /// The resources for which the Node's status may still show the count of our endpoint.
    pub lately_listed: BTreeSet<String>,
    /// The resources whose endpoint has registered since a vendor's plugin last could have.
    pub registered: BTreeSet<String>,
}

/// Why the holders of devices through a device plugin are not certain.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("the node's pods have not been looked at yet")]
    NoSnapshot,
    /// A source of the last snapshot could not be read, for the reason in the message.
    #[error("{0}")]
    SourceFailed(String),
}

/// One family on this node.
#[derive(Clone, Debug, Default)]
pub struct FamilyView {
    pub name: &'static str,
    pub has_takeover_label: bool,
    pub evidence: Evidence,
    /// Whether the last pass found the vendor here while Polydra serves the family.
    pub had_conflict: bool,
    /// The vendor's DRA drivers that have claims allocated here. It is `None` unless the cluster's
    /// claims have been listed since a takeover asked for that.
    pub claiming_drivers: Option<BTreeSet<String>>,
    pub refusals: Vec<TakeoverRefusal>,
    pub devices: Vec<DeviceView>,
    /// Whether the ledger has a claim on any of the family's devices, present or not.
    pub has_claims: bool,
    /// Whether a daemon of ours runs for the family's holders, or has yet to be cleaned up after.
    pub has_services: bool,
    /// Every resource of the family or its vendor that we, the kubelet or the Node's status know.
    pub resources: BTreeSet<String>,
    /// The resources of which the kubelet has assigned an ID.
    pub assigned: BTreeSet<String>,
}

/// One device on this node.
#[derive(Clone, Debug, Default)]
pub struct DeviceView {
    pub name: String,
    /// The extended resource that it counts as.
    pub resource: Option<String>,
    /// Whether a claim has it: one that is prepared, or one that was allocated at the last list.
    pub is_claimed: bool,
    /// Whether it is held through a device plugin.
    pub is_admitted: bool,
    /// Whether it has been withdrawn from its stored API for long enough, and nobody took it.
    pub is_released: bool,
    /// Whether it has vanished, and is listed only so that its stored API can be forgotten.
    pub is_gone: bool,
}

impl View {
    /// Returns whether the Node's status shows as many of the resource as we list as healthy.
    pub fn count_is_current(&self, resource: &str) -> bool {
        self.allocatable.get(resource).unwrap_or(&0) == self.healthy.get(resource).unwrap_or(&0)
    }

    /// Returns whether the scheduler may still send pods here for the resource.
    pub fn is_allocatable(&self, resource: &str) -> bool {
        self.allocatable.get(resource).is_some_and(|count| *count > 0)
    }
}
