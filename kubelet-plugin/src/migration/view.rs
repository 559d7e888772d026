//! Everything that one decision rests on.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::node_status::Mode;

use super::rivals::Signs;

#[derive(Clone, Debug)]
pub struct View {
    pub wanted_mode: Mode,
    /// The families that the node has devices of, or has had.
    pub families: Vec<FamilyView>,
    /// Whether every family has been looked for.
    pub is_complete: bool,
    /// Whether the scheduler has had time to see our taint, and the pods that it bound before that
    /// have been admitted.
    pub is_fenced_off: bool,
    /// Why the holders of the plugin's devices are not known for sure, if they are not.
    pub doubt: Option<String>,
    /// From the node's status.
    pub allocatable: BTreeMap<String, u64>,
    /// The resources of which that status shows any ID, healthy or not.
    pub with_capacity: BTreeSet<String>,
    /// How many healthy IDs each of our endpoints lists.
    pub healthy: BTreeMap<String, u64>,
    /// The resources for which the node's status may still show the count of our endpoint.
    pub lately_listed: BTreeSet<String>,
    /// The resources whose endpoint has registered since any rival last could have.
    pub registered: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct FamilyView {
    pub name: &'static str,
    pub has_takeover_label: bool,
    pub signs: Signs,
    /// Whether the last decision was that a rival is here while we serve.
    pub was_fenced: bool,
    /// The vendor's DRA drivers with claims allocated here. `None` unless that was just asked.
    pub claiming_drivers: Option<BTreeSet<String>>,
    pub refusals: Vec<String>,
    pub devices: Vec<DeviceView>,
    /// Whether the ledger has a claim on any of its devices, present or not.
    pub has_claims: bool,
    /// Every resource of its own or its vendor's that we, the kubelet or the node's status know.
    pub resources: BTreeSet<String>,
    /// Those of which the kubelet has assigned an ID.
    pub assigned: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct DeviceView {
    pub name: String,
    pub resource: Option<String>,
    /// By a claim that is prepared, or was allocated when last asked.
    pub is_claimed: bool,
    /// Through a device plugin.
    pub is_admitted: bool,
    /// Whether it has been withdrawn from its side for long enough, and nobody took it.
    pub is_released: bool,
    /// Whether it has vanished, and is here only to be released from its stored side.
    pub is_gone: bool,
}

impl View {
    pub fn count_is_current(&self, resource: &str) -> bool {
        self.allocatable.get(resource).unwrap_or(&0) == self.healthy.get(resource).unwrap_or(&0)
    }
}
