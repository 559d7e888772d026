//! What the agents report in their AcceleratorNodes.

use std::collections::BTreeMap;
use std::mem::take;

use polydra_api::node_status::{NodeReport, NodeStatus};

/// The status of each AcceleratorNode, by the name of its node.
pub type Reports = BTreeMap<String, NodeStatus>;

/// Keeps only the statuses. Each attribute gets the type that it has in a slice, so that a selector
/// gives the same answer on both.
pub fn reports_by_node(nodes: Vec<NodeReport>) -> Reports {
    let entry = |node: NodeReport| {
        let mut status = node.status.unwrap_or_default();
        for device in &mut status.devices {
            device.attributes = take(&mut device.attributes).typed();
        }
        (node.metadata.name, status)
    };
    nodes.into_iter().map(entry).collect()
}
