//! What the agents report in their AcceleratorNodes.

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::{Result, bail};
use kube::Client;
use polydra_api::node_status::{NodeReport, NodeStatus};

use super::access::Access;
use super::collection::{Collection, POLYDRA_API};

/// The status of each AcceleratorNode, by the name of its node.
pub type Reports = BTreeMap<String, NodeStatus>;

/// What one node's agent reports, for a command that cannot do without it.
pub async fn status_of(client: &Client, node: &str) -> Result<NodeStatus> {
    match Collection::new(POLYDRA_API, "acceleratornodes").get::<NodeReport>(client, node).await? {
        Access::Read(report) => Ok(report.status.unwrap_or_default()),
        Access::Forbidden => bail!("you may not read acceleratornodes"),
        Access::Missing => bail!("node {node} has no AcceleratorNode; see polydra doctor"),
    }
}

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
