//! One node of the inventory.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::NodeSelector;
use polydra_api::node_status::Mode;
use polydra_kubernetes::objects::Node;
use polydra_kubernetes::selector::{Match, NodeLabels};

pub struct NodeState {
    pub object: Node,
    /// The IDs of the devices that it can use.
    pub(super) devices: Vec<usize>,
    /// What is wrong with one of its pools, which fails any request for all devices.
    pub pool_error: Option<String>,
    pub agent: AgentState,
}

/// What a node's agent reports. It is empty without an agent, or if the user may not read that.
#[derive(Default)]
pub struct AgentState {
    pub mode: Option<Mode>,
    pub is_migrating: bool,
    /// By extended resource, how many devices the agent could serve through either API.
    pub servable: HashMap<String, usize>,
}

impl NodeState {
    pub(super) fn new(object: Node) -> Self {
        Self { object, devices: Vec::new(), pool_error: None, agent: AgentState::default() }
    }

    pub fn name(&self) -> &str {
        &self.object.metadata.name
    }

    pub fn labels(&self) -> NodeLabels<'_> {
        NodeLabels { name: self.name(), labels: &self.object.metadata.labels }
    }
}

/// Whether the selector allows the node. An operator that we do not know allows none.
pub fn allows(selector: &NodeSelector, node: &NodeState) -> bool {
    node.labels().matches(selector) == Match::Yes
}
