//! What a container ran on. An agent writes [`Facts`] to the claim's device status. The controller
//! makes a [`Record`] of them, and puts its JSON in a log line and in the [`ANNOTATION`] of the
//! pod's [`REASON`] event. Readers ignore fields that they do not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const REASON: &str = "AllocationRecord";
pub const ANNOTATION: &str = "polydra.dev/record";

/// One container of one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    /// The pod's controller, such as `Job/train`.
    pub owner: String,
    pub container: String,
    /// RFC 3339.
    pub started_at: String,
    pub image: String,
    /// `sha256:…`, as the container runtime reports it.
    pub image_digest: String,
    pub node: String,
    #[serde(flatten)]
    pub software: Software,
    pub devices: Vec<DeviceRecord>,
    /// What could not be found out. Empty for a whole record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

/// A node's own software, named as in its `status.nodeInfo`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Software {
    pub os_image: String,
    pub kernel_version: String,
    pub container_runtime_version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceRecord {
    pub claim: String,
    pub request: String,
    pub device_class: String,
    /// These two are empty unless an AcceleratorClass generated the DeviceClass.
    pub class: String,
    pub implementation: String,
    pub admin_access: bool,
    pub pool: String,
    pub device: String,
    pub id: String,
    pub vendor: String,
    pub model: String,
    pub product: String,
    pub architecture: String,
    #[serde(rename = "memoryGiB")]
    pub memory_gib: u64,
    pub interconnect: String,
    pub partition: String,
    /// Other claims could run on it at the same time.
    pub shared: bool,
    /// What it had of a device that is shared by `memory` or `shares`, as a quantity.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub share: BTreeMap<String, String>,
    /// Tells it from the claim's other shares of that device.
    #[serde(rename = "shareID", skip_serializing_if = "String::is_empty")]
    pub share_id: String,
    /// As the vendor writes it.
    pub driver_version: String,
    pub firmware_version: String,
    pub runtime: String,
    pub stack: String,
}

/// The `data` of a device in a claim's status. A device of an AcceleratorNode reads as one too,
/// without the software.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Facts {
    pub product: String,
    /// As the vendor writes it.
    pub driver_version: String,
    pub firmware_version: String,
    #[serde(flatten)]
    pub software: Software,
    /// As in its ResourceSlice, with plain values.
    pub attributes: BTreeMap<String, Value>,
}

impl Facts {
    /// A string attribute; empty if there is none.
    pub fn text(&self, attribute: &str) -> &str {
        self.attributes.get(attribute).and_then(Value::as_str).unwrap_or_default()
    }
}

/// The hardware alone, with nothing of how it was asked for.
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
            driver_version: facts.driver_version.clone(),
            firmware_version: facts.firmware_version.clone(),
            runtime: text("runtime"),
            stack: text("stack"),
            ..Self::default()
        }
    }
}
