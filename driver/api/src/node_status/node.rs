//! The resource itself, and the parts of its status that describe the whole node.

use kube::CustomResource;
use polydra_model::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::device::{DeviceStatus, UsefulWhen};
use super::family::FamilyStatus;
use super::open::Open;
use crate::schema;

/// An AcceleratorNode has no spec. It has the name of its Node, which owns it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "polydra.dev",
    version = "v1beta1",
    kind = "AcceleratorNode",
    shortname = "accnode",
    no_spec,
    status = "NodeStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "The accelerators of one node, as its agent last saw them.",
    printcolumn(name = "Devices", type_ = "string", json_path = ".status.summary.models"),
    printcolumn(name = "Free", type_ = "integer", json_path = ".status.summary.free"),
    printcolumn(name = "Held", type_ = "integer", json_path = ".status.summary.held"),
    printcolumn(name = "Unhealthy", type_ = "integer", json_path = ".status.summary.unhealthy"),
    printcolumn(name = "Excluded", type_ = "integer", json_path = ".status.summary.excluded"),
    printcolumn(name = "Problems", type_ = "integer", json_path = ".status.summary.problems"),
    printcolumn(name = "Mode", type_ = "string", json_path = ".status.mode"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Driver",
        type_ = "string",
        priority = 1,
        json_path = ".status.devices[0].driverVersion"
    ),
    printcolumn(
        name = "Kernel",
        type_ = "string",
        priority = 1,
        json_path = ".status.kernelVersion"
    ),
    printcolumn(
        name = "First-Problem",
        type_ = "string",
        priority = 1,
        json_path = ".status.problems[0].message"
    )
)]
pub struct NoSpec {}

impl AcceleratorNode {
    /// The name of the object, which is that of its Node.
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }
}

/// What the node's agent last reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::without_rust_details)]
pub struct NodeStatus {
    /// The release of the agent that wrote this.
    pub agent_version: String,
    /// The operating system, as the Node's own status names it.
    pub os_image: String,
    /// The kernel, as the Node's own status names it.
    pub kernel_version: String,
    /// The container runtime, as the Node's own status names it.
    pub container_runtime_version: String,
    /// The API that the node's free devices are on, or are moving to: dra or device-plugin.
    #[schemars(with = "String")]
    pub mode: Open<Mode>,
    /// Whether the agent has yet to act on the node's labels, or the scheduler's counts may be
    /// stale.
    pub migrating: bool,
    /// Whether the kubelet is known to have the feature gate DRAExtendedResource, which pods that
    /// ask for an extended resource need in DRA mode. The first release does not report it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet_prepares_extended_resources: Option<bool>,
    /// Who serves each family that the node has devices of.
    pub families: Vec<FamilyStatus>,
    /// The counts that kubectl get shows.
    pub summary: Summary,
    /// A device is useful while its mean utilization over this time is above this threshold.
    pub useful_when: UsefulWhen,
    /// Every device, including those that are excluded or broken.
    pub devices: Vec<DeviceStatus>,
    /// The network cards on the PCI bus, without virtual functions.
    pub nics: Vec<Nic>,
    /// What an admin should know about the node, its families or its devices.
    pub problems: Vec<NodeProblem>,
    /// The number, from 1, of the node config's document that applies to the node. It is absent if
    /// none does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_document: Option<usize>,
    /// The rules of that document that match none of the node's devices. The list is empty while
    /// the node may have devices that the agent cannot see.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmatched_rules: Vec<UnmatchedRule>,
}

/// The API through which a node offers its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    /// Dynamic Resource Allocation: ResourceSlices and claims.
    Dra,
    /// The kubelet's device-plugin API: extended resources.
    DevicePlugin,
}

impl Mode {
    /// The value of the node's mode label.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The counts that `kubectl get` shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    /// How many devices there are of each model, such as "8 h100, 1 l4".
    pub models: String,
    /// The number of devices.
    pub installed: usize,
    /// How many devices are offered, healthy, not cordoned and not held.
    pub free: usize,
    /// How many devices a claim or a pod holds. Admin access does not count.
    pub held: usize,
    /// How many devices are out of service.
    pub unhealthy: usize,
    /// How many devices the node config excludes.
    pub excluded: usize,
    /// The number of problems.
    pub problems: usize,
}

/// A network card on the PCI bus.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Nic {
    /// The card's PCI address.
    pub address: String,
    /// The name of the card's RDMA device, or else of its network interface.
    pub name: String,
    /// Whether the card has an RDMA device.
    pub rdma: bool,
    /// The PCIe root complex that the card is under, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcie_root: Option<String>,
    /// The card's NUMA node, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u16>,
}

/// Something that an admin should know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeProblem {
    /// The family that has the problem. It is empty for a problem of the whole node.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub family: String,
    /// The device that has the problem. It is empty for a problem of a family or of the node.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub device: String,
    /// What is wrong.
    pub message: String,
}

impl NodeProblem {
    /// A problem of `family`, or of the whole node if that is `None`.
    pub fn new(family: Option<&str>, problem: Problem) -> Self {
        Self {
            family: family.unwrap_or_default().to_owned(),
            device: problem.device.unwrap_or_default(),
            message: problem.message,
        }
    }
}

/// A rule of the node config that matches none of the node's devices. That is a mistake only if
/// every node with the same document lists it.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct UnmatchedRule {
    /// The rule's path in the document, such as `exclude[0]`.
    pub rule: String,
    /// What the rule asks of a device, as it was written, such as `model: L4`.
    pub devices: String,
}
