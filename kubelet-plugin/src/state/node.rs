//! This agent's Node.
//!
//! It is read as the full Node type, which the agent has anyway for editing taints. The slim type
//! is for commands that read thousands of Nodes, and lacks the kubelet's address.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use polydra_api::autoscaler::Autoscaler;
use polydra_api::classes::record::{Facts, Software};
use polydra_api::node_status::{
    Cordon, MIGRATING_TAINT, REBOOT_CONDITION, REPLACEMENT_CONDITION, ResetRequest,
};
use polydra_config::NodeSoftware;
use polydra_families::conversion::is_rdma_resource;
use polydra_kubernetes::Owner;
use polydra_model::{Device, Labels, Quantity, physical_name};
use serde_json::json;

use super::kubelet_gate::KubeletGate;

/// The annotation that lists the vendors' labels that the agent wrote, to tell them from those that
/// a vendor's own software wrote.
pub const VENDOR_LABELS_ANNOTATION: &str = "polydra.dev/vendor-labels";

/// The label with the node's fabric, while our daemon for channels runs on the node.
pub const PEER_FABRIC_LABEL: &str = "polydra.dev/peer-fabric";
/// The label with that daemon's index among its peers.
pub const PEER_INDEX_LABEL: &str = "polydra.dev/peer-index";

/// The parts of the Node that the agent uses. A heartbeat changes none of them, and so wakes no
/// task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeFacts {
    /// The Node's name and UID.
    pub owner: Owner,
    pub labels: Labels,
    /// The keys of the labels that the agent wrote in a vendor's name.
    pub vendor_labels: Vec<String>,
    /// The value of the migration taint, or `None` if the node does not have that taint.
    pub migrating_taint: Option<String>,
    /// The keys of all the node's taints.
    pub taint_keys: BTreeSet<String>,
    /// The admins' cordons, by device.
    pub cordons: Cordons,
    /// The admins' requests for resets, by whole device. Some may have been answered.
    pub reset_requests: BTreeMap<String, ResetRequest>,
    /// The message of each condition that the agent has given the Node, by the condition's type.
    pub conditions: BTreeMap<String, String>,
    /// The autoscaler that expects this node to have an extended resource, if any does.
    pub autoscaler: Option<Autoscaler>,
    /// The allocatable count of each extended resource.
    pub allocatable: BTreeMap<String, u64>,
    /// The extended resources with a capacity above zero. Capacity includes unhealthy device IDs.
    pub with_capacity: BTreeSet<String>,
    /// The node's first internal address.
    pub ip: Option<String>,
    pub os_image: String,
    pub kernel_version: String,
    pub kubelet_version: String,
    pub kubelet_port: Option<u16>,
    /// The kubelet's feature gate. This comes from the kubelet itself, and not from the Node.
    pub extended_resource_gate: KubeletGate,
    /// The container runtime and its version, such as `containerd://1.7.24`.
    pub runtime_version: String,
}

/// A node's cordons, by the name of a device or a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cordons(BTreeMap<String, Cordon>);

impl Cordons {
    /// Returns the cordon of the device, or else that of its whole device.
    pub fn of(&self, device: &str) -> Option<&Cordon> {
        self.0.get(device).or_else(|| self.0.get(physical_name(device)))
    }

    /// Returns a cordon of this whole device or of any of its partitions.
    pub fn within(&self, whole: &str) -> Option<&Cordon> {
        self.0.iter().find(|(name, _)| physical_name(name) == whole).map(|(_, cordon)| cordon)
    }
}

/// Whether a condition of this type is one that the agent writes.
pub fn is_our_condition(name: &str) -> bool {
    [REBOOT_CONDITION, REPLACEMENT_CONDITION].contains(&name)
}

impl NodeFacts {
    /// Returns an extended resource under which a device plugin seems to offer RDMA NICs.
    pub fn rdma_resource(&self) -> Option<&String> {
        self.with_capacity.iter().find(|resource| is_rdma_resource(resource))
    }

    /// Returns what an allocation record says of one of the node's devices.
    pub fn facts_of(&self, device: &Device) -> Facts {
        let attributes = device.attributes().into_iter();
        Facts {
            product: device.product.clone(),
            driver_version: device.driver_version.clone(),
            firmware_version: device.firmware.clone(),
            software: Software {
                os_image: self.os_image.clone(),
                kernel_version: self.kernel_version.clone(),
                container_runtime_version: self.runtime_version.clone(),
            },
            attributes: attributes.map(|(name, value)| (name.into(), json!(value))).collect(),
            limits: None,
        }
    }

    /// Returns the versions that the node config's rules can match on.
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
        let cordons = Cordons(Cordon::all_in(node.annotations()));
        let reset_requests = ResetRequest::all_in(node.annotations());
        let status = node.status.unwrap_or_default();
        let conditions = (status.conditions.into_iter().flatten())
            .filter(|condition| is_our_condition(&condition.type_))
            .map(|condition| (condition.type_, condition.message.unwrap_or_default()));
        let info = status.node_info.unwrap_or_default();
        let internal =
            status.addresses.into_iter().flatten().find(|address| address.type_ == "InternalIP");
        let vendor_labels = vendor_label_keys(&node.metadata);
        let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        let extended =
            status.allocatable.into_iter().flatten().filter(|(name, _)| name.contains('/'));
        let capacities = status.capacity.into_iter().flatten();
        let with_capacity =
            capacities.filter(|(name, count)| name.contains('/') && count_of(&count.0) > 0);
        Self {
            with_capacity: with_capacity.map(|(name, _)| name).collect(),
            vendor_labels,
            autoscaler,
            cordons,
            reset_requests,
            conditions: conditions.collect(),
            taint_keys: taints.iter().map(|taint| taint.key.clone()).collect(),
            migrating_taint: taints
                .into_iter()
                .find(|taint| taint.key == MIGRATING_TAINT)
                .map(|taint| taint.value.unwrap_or_default()),
            allocatable: extended.map(|(name, count)| (name, count_of(&count.0))).collect(),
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

/// Reads the count of an extended resource, which the API server may write as `1k`.
///
/// The API server allows only whole numbers here. Anything else is unknown, which must not pass for
/// zero, so it reads as the largest count.
fn count_of(quantity: &str) -> u64 {
    quantity.parse::<Quantity>().ok().and_then(|count| count.to_u64()).unwrap_or(u64::MAX)
}

/// Returns the keys of the labels that the agent wrote in a vendor's name.
fn vendor_label_keys(node: &ObjectMeta) -> Vec<String> {
    let keys = node.annotations.as_ref().and_then(|all| all.get(VENDOR_LABELS_ANNOTATION));
    keys.iter().flat_map(|keys| keys.split_terminator(',')).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extended_resources_are_counted_in_any_notation() {
        let resources = json!({"cpu": "500m", "a/none": "0", "a/many": "2k", "a/more": "1M"});
        let status = json!({"allocatable": resources, "capacity": resources});
        let node: Node = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
        let facts = NodeFacts::from(node);
        let expected = json!({"a/none": 0, "a/many": 2000, "a/more": 1_000_000});
        assert_eq!(json!(facts.allocatable), expected);
        assert_eq!(Vec::from_iter(facts.with_capacity), ["a/many", "a/more"]);
    }
}
