//! Whether our agent or the vendor's own driver serves a family on a node.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who serves a family that the node has devices of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FamilyStatus {
    /// The family's name.
    pub name: String,
    /// Served, LeftToVendor, TakingOver, HandingBack or Fenced.
    #[schemars(with = "String")]
    pub state: FamilyState,
    /// Why the family is not simply served.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Whether the agent has seen the family's takeover label on the node.
    pub takeover: bool,
    /// Whether the agent has ever seen another driver for the family. If so, it serves the family
    /// only while the node has the takeover label.
    pub rival_seen: bool,
    /// The vendor's DaemonSets that select the node, as namespace/name.
    pub daemon_sets: Vec<String>,
    /// The vendor's DRA drivers that have slices or allocated claims on the node.
    pub dra_drivers: Vec<String>,
    /// What in the vendor's set-up stops a takeover, and will not go away by itself.
    pub refusals: Vec<String>,
    /// The extended resources that the family's devices count as.
    pub resources: Vec<String>,
    /// For each of those resources that pods cannot get on this node, the reason.
    pub unserved_resources: BTreeMap<String, String>,
}

/// How far a family has moved between its vendor's driver and our agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FamilyState {
    /// Our agent offers the family's devices.
    Served,
    /// The vendor's driver offers them, and our agent only reports them.
    #[default]
    LeftToVendor,
    /// The node has the takeover label, and the agent waits for what the message says.
    TakingOver,
    /// The node has lost the takeover label, and the agent waits for its claims to end.
    HandingBack,
    /// Another plugin has registered for devices that our agent serves.
    Fenced,
    /// A newer agent wrote a state that this release does not know. No agent writes this value.
    #[serde(other)]
    Unknown,
}
