//! The status of an `AcceleratorNode`. The chart's CRD has the same fields.

use std::collections::BTreeMap;

use polydra_model::{Reading, Reason, Share, Value};
use serde::{Deserialize, Serialize};

pub const KIND: &str = "AcceleratorNode";
/// Node labels that admins write. The second is followed by a family's name, and is on unless `false`.
pub const MODE_LABEL: &str = "polydra.dev/mode";
pub const TAKEOVER_LABEL: &str = "polydra.dev/takeover.";
/// The node taint. The agent removes it only if it has no value.
pub const MIGRATING_TAINT: &str = "polydra.dev/migrating";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub agent_version: &'static str,
    pub os_image: String,
    pub kernel_version: String,
    pub container_runtime_version: String,
    /// The API that its free devices are on, or are moving to.
    pub mode: Mode,
    /// Whether it has yet to act on its labels, or the scheduler's counts may be stale.
    pub migrating: bool,
    /// Whether the kubelet is known to prepare the claim that the scheduler makes for an extended
    /// resource, as it must if old manifests are to run in DRA mode.
    pub kubelet_prepares_extended_resources: bool,
    pub families: Vec<FamilyStatus>,
    pub summary: Summary,
    pub useful_when: UsefulWhen,
    pub devices: Vec<DeviceStatus>,
    pub nics: Vec<Nic>,
    pub problems: Vec<NodeProblem>,
    /// The number, from 1, of the `NodeConfig` document that the node took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_document: Option<usize>,
    /// Empty while the node may have devices that the agent cannot see.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmatched_rules: Vec<UnmatchedRule>,
}

/// A rule of the node's config that matches none of its devices. That is a mistake only if every
/// node with the same document lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct UnmatchedRule {
    /// Its path in the document, such as `exclude[0]`.
    pub rule: String,
    /// What it asks of a device, as it was written, such as `model: L4`.
    pub devices: String,
}

/// A network card on the PCI bus.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Nic {
    pub address: String,
    /// Of its RDMA device, or else of its interface.
    pub name: String,
    pub rdma: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pcie_root: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numa_node: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Dra,
    DevicePlugin,
}

impl Mode {
    /// As in the label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Dra => "dra",
            Self::DevicePlugin => "device-plugin",
        }
    }
}

/// Who serves a family that the node has devices of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FamilyStatus {
    pub name: String,
    pub state: FamilyState,
    /// Why it is not simply served.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Whether the agent has seen its takeover label.
    pub takeover: bool,
    /// Whether another driver has ever been seen, so that only the label makes us serve it.
    pub rival_seen: bool,
    /// The vendor's DaemonSets that select the node, as `namespace/name`.
    pub daemon_sets: Vec<String>,
    /// The vendor's DRA drivers that have slices or allocated claims here.
    pub dra_drivers: Vec<String>,
    /// What no wait will resolve, and so stops a takeover.
    pub refusals: Vec<String>,
    /// The extended resources that its devices count as.
    pub resources: Vec<String>,
    /// Why pods that ask for one of those cannot run here, by resource.
    pub unserved_resources: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FamilyState {
    Served,
    #[default]
    LeftToVendor,
    /// It has the label, and waits for what the message says.
    TakingOver,
    /// It has lost the label, and waits for its claims to end.
    HandingBack,
    /// Another plugin has registered for devices that we serve.
    Fenced,
}

/// What `kubectl get` shows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// Such as `8 h100, 1 l4`.
    pub models: String,
    pub installed: usize,
    pub free: usize,
    pub held: usize,
    pub unhealthy: usize,
    pub excluded: usize,
    pub problems: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    pub name: String,
    pub family: &'static str,
    pub product: String,
    pub firmware_version: String,
    /// As the vendor writes it.
    pub driver_version: String,
    pub attributes: BTreeMap<&'static str, Value>,
    pub health: DeviceHealth,
    pub excluded: bool,
    pub served_by: ServedBy,
    pub holders: Vec<Holder>,
    #[serde(skip_serializing_if = "Activity::is_unknown")]
    pub activity: Activity,
}

/// Whether a device is put to use. `None` is what its family cannot measure, or has not yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// A process, memory or work is on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<bool>,
    /// It works as [`UsefulWhen`] asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub useful: Option<bool>,
}

impl Activity {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

/// A device is useful while its mean utilization over this time is above this.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsefulWhen {
    /// From 0 to 1.
    pub utilization: f64,
    pub for_seconds: u64,
}

impl Default for UsefulWhen {
    fn default() -> Self {
        Self { utilization: 0.1, for_seconds: 300 }
    }
}

/// The Secret beside the agents, and its key, that holds the token for `/telemetry`. Where there is
/// no such Secret, none is needed.
pub const TOKEN_SECRET: (&str, &str) = ("polydra-telemetry", "token");
/// Carries that token through the API server's proxy, which keeps `Authorization` for itself.
pub const TOKEN_HEADER: &str = "x-polydra-token";

/// What an agent answers at `/telemetry`, given [`TOKEN_HEADER`]. A device with no recent reading
/// is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Telemetry {
    pub node: String,
    pub devices: Vec<DeviceTelemetry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceTelemetry {
    pub name: String,
    pub age_seconds: f64,
    #[serde(flatten)]
    pub reading: Reading,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DeviceHealth {
    pub state: HealthState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// With the vendor's codes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum HealthState {
    Healthy,
    Unhealthy,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum ServedBy {
    #[serde(rename = "DRA")]
    Dra,
    DevicePlugin,
    Vendor,
    #[default]
    None,
}

/// A claim that is prepared with a device, or a pod that a device plugin admitted with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub claim: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod: String,
    pub uid: String,
    pub admin_access: bool,
    /// The part on demand that it has, if not the device itself.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub part: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeProblem {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<&'static str>,
    #[serde(flatten)]
    pub problem: polydra_model::Problem,
}
