//! An AcceleratorNode as its readers need it.

use polydra_kubernetes::objects::Metadata;
use serde::Deserialize;

use super::node::NodeStatus;

/// The name and the status of an [`AcceleratorNode`](super::AcceleratorNode). It skips the object's
/// `managedFields`, which take more memory than the status does.
///
/// A reader that must survive one node's unreadable status gives `serde_json::Value` for `Status`,
/// and decodes each node by itself.
#[derive(Clone, Debug, Deserialize)]
pub struct NodeReport<Status = NodeStatus> {
    /// The object's metadata. Its name is that of the node.
    pub metadata: Metadata,
    /// `None` until the node's agent has reported.
    pub status: Option<Status>,
}
