//! The allocation record, which says what hardware and software a container ran on.
//!
//! An agent writes [`Facts`] to the claim's device status. The controller makes a [`Record`] of
//! them, and puts its JSON in a log line and in the [`ANNOTATION`] of the pod's [`REASON`] event.
//! For a pod that a device plugin serves, the agent makes the record itself. Readers ignore fields
//! that they do not know.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use polydra_model::Limits;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::node_status::{DeviceStatus, NodeStatus};

/// The reason of the pod's event that carries a record.
pub const REASON: &str = "AllocationRecord";
/// The annotation of that event that holds the record as JSON.
pub const ANNOTATION: &str = "polydra.dev/record";

/// What one container of one pod ran on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// The pod's UID.
    pub pod_uid: String,
    /// The pod's controller, such as `Job/train`.
    pub owner: String,
    /// The container's name.
    pub container: String,
    /// When the container started, in the form of RFC 3339.
    pub started_at: String,
    /// The container's image.
    pub image: String,
    /// The image's `sha256:…`, as the container runtime reports it.
    pub image_digest: String,
    /// The node's name.
    pub node: String,
    /// Why the pod's job got this hardware. It is empty unless the controller placed the pod.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub placement: String,
    /// The node's software.
    #[serde(flatten)]
    pub software: Software,
    /// The devices that the container had.
    pub devices: Vec<DeviceRecord>,
    /// What could not be found out. It is empty for a complete record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

impl Record {
    /// The part of the record that a pod alone gives, or `None` if the container has not started.
    pub fn of_started(pod: &Pod, status: &ContainerStatus) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let mut containers = spec.init_containers.iter().flatten().chain(&spec.containers);
        let container = containers.find(|container| container.name == status.name)?;
        let started_in = |state: &Option<ContainerState>| {
            let ContainerState { running, terminated, .. } = state.as_ref()?;
            let running = running.as_ref().and_then(|running| running.started_at.as_ref());
            Some(running.or_else(|| terminated.as_ref()?.started_at.as_ref())?.0)
        };
        let started = started_in(&status.state).or_else(|| started_in(&status.last_state));
        // The kubelet says that a container which failed to start did so in 1970.
        let started = started.filter(|time| *time > Timestamp::UNIX_EPOCH)?;
        let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        Some(Self {
            namespace: pod.namespace().unwrap_or_default(),
            pod: pod.name_any(),
            pod_uid: pod.uid().unwrap_or_default(),
            owner: owner.map(|owner| format!("{}/{}", owner.kind, owner.name)).unwrap_or_default(),
            container: status.name.clone(),
            started_at: started.to_string(),
            image: container.image.clone().unwrap_or_default(),
            image_digest: status.image_id.rsplit('@').next().unwrap_or_default().into(),
            node: spec.node_name.clone().unwrap_or_default(),
            ..Self::default()
        })
    }
}

/// A node's own software, named as in its `status.nodeInfo`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Software {
    /// The operating system.
    pub os_image: String,
    /// The kernel's release.
    pub kernel_version: String,
    /// The container runtime and its version.
    pub container_runtime_version: String,
}

/// One device of a container, and how the container asked for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceRecord {
    /// The name of the ResourceClaim.
    pub claim: String,
    /// The name of the request in that claim.
    pub request: String,
    /// The DeviceClass that the request named.
    pub device_class: String,
    /// The AcceleratorClass that generated the DeviceClass. It is empty if none did.
    pub class: String,
    /// The implementation of that class that the device belongs to. It is empty if there is none.
    pub implementation: String,
    /// Whether the claim had admin access.
    pub admin_access: bool,
    /// The pool of the device's ResourceSlice, which is named after its node.
    pub pool: String,
    /// The device's name in that pool.
    pub device: String,
    /// The `id` attribute, which is the vendor's identifier of the device.
    pub id: String,
    /// The `vendor` attribute.
    pub vendor: String,
    /// The `model` attribute.
    pub model: String,
    /// The product's name, as the vendor writes it.
    pub product: String,
    /// The `architecture` attribute.
    pub architecture: String,
    /// The memory that the device is sold with, or 0 if that is not known.
    #[serde(rename = "memoryGiB")]
    pub memory_gib: u64,
    /// The `interconnect` attribute.
    pub interconnect: String,
    /// The partition's profile. It is empty for a whole device.
    pub partition: String,
    /// Whether other claims could run on the device at the same time.
    pub shared: bool,
    /// How much the claim had of a shared device: a quantity under `memory` or `shares`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub share: BTreeMap<String, String>,
    /// Tells this share from the claim's other shares of the same device.
    #[serde(rename = "shareID", skip_serializing_if = "String::is_empty")]
    pub share_id: String,
    /// What held that share to its size. It is `None` for a whole device, and if it is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// The driver's version, as the vendor writes it.
    pub driver_version: String,
    /// The firmware's version, as the vendor writes it.
    pub firmware_version: String,
    /// The `runtime` attribute.
    pub runtime: String,
    /// The validated stack that the device was in. It is empty if there is none.
    pub stack: String,
}

/// The `data` of a device in a claim's status, which the agent writes when it prepares the claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Facts {
    /// The product's name, as the vendor writes it.
    pub product: String,
    /// The driver's version, as the vendor writes it.
    pub driver_version: String,
    /// The firmware's version, as the vendor writes it.
    pub firmware_version: String,
    /// The node's software.
    #[serde(flatten)]
    pub software: Software,
    /// The attributes of the device's ResourceSlice entry, with plain values.
    pub attributes: BTreeMap<String, Value>,
    /// The limits that the claim's share was granted with. It is `None` for a whole device, and
    /// from an agent that is too old to set any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
}

impl Facts {
    /// The facts of a device as its node reports them now. They stand in for those of a claim that
    /// is gone, or that has no device status.
    pub fn of_reported(node: &NodeStatus, device: &DeviceStatus) -> Self {
        let attributes = device.attributes.iter();
        Self {
            product: device.product.clone(),
            driver_version: device.driver_version.clone(),
            firmware_version: device.firmware_version.clone(),
            software: Software {
                os_image: node.os_image.clone(),
                kernel_version: node.kernel_version.clone(),
                container_runtime_version: node.container_runtime_version.clone(),
            },
            attributes: attributes.map(|(name, value)| (name.into(), json!(value))).collect(),
            limits: None,
        }
    }

    /// A string attribute, or `""` if the device has no such string.
    pub fn text(&self, attribute: &str) -> &str {
        self.attributes.get(attribute).and_then(Value::as_str).unwrap_or_default()
    }
}

/// Fills in the hardware, and leaves empty the fields that say how it was asked for.
impl From<&Facts> for DeviceRecord {
    fn from(facts: &Facts) -> Self {
        let text = |attribute| facts.text(attribute).to_owned();
        Self {
            id: text("id"),
            vendor: text("vendor"),
            model: text("model"),
            product: facts.product.clone(),
            architecture: text("architecture"),
            memory_gib: facts.attributes.get("memoryGiB").and_then(Value::as_u64).unwrap_or(0),
            interconnect: text("interconnect"),
            partition: text("partition"),
            shared: facts.attributes.get("shared") == Some(&Value::Bool(true)),
            limits: facts.limits,
            driver_version: facts.driver_version.clone(),
            firmware_version: facts.firmware_version.clone(),
            runtime: text("runtime"),
            stack: text("stack"),
            ..Self::default()
        }
    }
}
