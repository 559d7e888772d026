//! Nodes.

use super::metadata::{Condition, HasMetadata, Metadata, readiness};
use super::quantities::Quantities;
use super::taint::Taint;
use crate::slim;

slim! {
    /// A Node, without its list of images, which is most of its size.
    struct Node {
        /// The node's metadata.
        metadata: Metadata,
        /// What keeps pods off the node.
        spec: NodeSpec,
        /// What its kubelet reports.
        status: NodeStatus,
    }

    /// A Node's `spec`.
    struct NodeSpec {
        /// Whether the node is cordoned.
        unschedulable: bool,
        /// The node's taints.
        taints: Vec<Taint>,
    }

    /// A Node's `status`.
    struct NodeStatus {
        /// How much the node has of each resource, healthy or not.
        capacity: Quantities,
        /// How much of each resource pods may have in all.
        allocatable: Quantities,
        /// The node's conditions.
        conditions: Vec<Condition>,
        /// The node's software.
        node_info: NodeInfo,
    }

    /// The versions of a node's software.
    struct NodeInfo {
        /// Such as `v1.34.3-eks-4f2d`.
        kubelet_version: String,
        /// Such as `Ubuntu 24.04.1 LTS`.
        os_image: String,
        /// As `uname -r` prints it.
        kernel_version: String,
        /// Such as `containerd://2.1.4`.
        container_runtime_version: String,
    }
}

impl HasMetadata for Node {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Node {
    /// Whether its `Ready` condition is false or unknown. A node without one is not down.
    pub fn is_down(&self) -> bool {
        readiness(&self.status.conditions) == Some(false)
    }
}
