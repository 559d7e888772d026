//! This agent's own Node object.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use polydra_api::autoscaler::Autoscaler;
use polydra_api::node_status::MIGRATING_TAINT;
use polydra_config::NodeSoftware;
use polydra_model::Labels;
use polydra_slices::Owner;

use super::kubelet_gate::KubeletGate;

/// The annotation that lists the vendors' labels that the agent wrote, to tell them from those that
/// a vendor's own software wrote.
pub const VENDOR_LABELS_ANNOTATION: &str = "polydra.dev/vendor-labels";

/// What we use of a Node, so that its heartbeats wake nobody.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeFacts {
    pub owner: Owner,
    pub labels: Labels,
    /// The keys of those labels that we wrote in a vendor's name.
    pub vendor_labels: Vec<String>,
    /// The value of that taint, if the node has it.
    pub migrating_taint: Option<String>,
    pub taint_keys: BTreeSet<String>,
    /// The autoscaler that expects an extended resource here, if any.
    pub autoscaler: Option<Autoscaler>,
    /// Its extended resources.
    pub allocatable: BTreeMap<String, u64>,
    /// Those that have any capacity, which counts unhealthy IDs too.
    pub with_capacity: BTreeSet<String>,
    pub ip: Option<String>,
    pub os_image: String,
    pub kernel_version: String,
    pub kubelet_version: String,
    pub kubelet_port: Option<u16>,
    /// The kubelet itself says this, and not its Node.
    pub extended_resource_gate: KubeletGate,
    /// Such as `containerd://1.7.24`.
    pub runtime_version: String,
}

impl NodeFacts {
    pub fn software(&self) -> NodeSoftware<'_> {
        NodeSoftware {
            os: &self.os_image,
            kernel: &self.kernel_version,
            container_runtime: &self.runtime_version,
        }
    }
}

impl From<Node> for NodeFacts {
    fn from(node: Node) -> Self {
        let autoscaler = Autoscaler::expecting_resource(node.labels(), node.annotations());
        let status = node.status.unwrap_or_default();
        let info = status.node_info.unwrap_or_default();
        let internal =
            status.addresses.into_iter().flatten().find(|address| address.type_ == "InternalIP");
        let vendor_labels = vendor_label_keys(&node.metadata);
        let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        let extended =
            status.allocatable.into_iter().flatten().filter(|(name, _)| name.contains('/'));
        let capacities = status.capacity.into_iter().flatten();
        let with_capacity =
            capacities.filter(|(name, count)| name.contains('/') && whole_number(&count.0) > 0);
        Self {
            with_capacity: with_capacity.map(|(name, _)| name).collect(),
            vendor_labels,
            autoscaler,
            taint_keys: taints.iter().map(|taint| taint.key.clone()).collect(),
            migrating_taint: taints
                .into_iter()
                .find(|taint| taint.key == MIGRATING_TAINT)
                .map(|taint| taint.value.unwrap_or_default()),
            allocatable: extended.map(|(name, count)| (name, whole_number(&count.0))).collect(),
            owner: Owner { name: node.metadata.name.unwrap_or_default(), uid: node.metadata.uid },
            labels: node.metadata.labels.unwrap_or_default(),
            ip: internal.map(|address| address.address),
            os_image: info.os_image,
            kernel_version: info.kernel_version,
            kubelet_version: info.kubelet_version,
            kubelet_port: (status.daemon_endpoints)
                .and_then(|endpoints| endpoints.kubelet_endpoint?.port.try_into().ok()),
            extended_resource_gate: KubeletGate::NotAsked,
            runtime_version: info.container_runtime_version,
        }
    }
}

/// The API server writes 1000 as `1k`. Anything larger is at least not zero.
fn whole_number(quantity: &str) -> u64 {
    quantity.replace('k', "000").parse().unwrap_or(u64::MAX)
}

/// Returns the keys of the labels that the agent wrote in a vendor's name.
pub fn vendor_label_keys(node: &ObjectMeta) -> Vec<String> {
    let keys = node.annotations.as_ref().and_then(|all| all.get(VENDOR_LABELS_ANNOTATION));
    keys.iter().flat_map(|keys| keys.split_terminator(',')).map(str::to_owned).collect()
}
