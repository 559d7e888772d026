//! One device in a node's status: what it is, its health, its holders and its activity.

use polydra_kubernetes::objects::Attributes;
use polydra_model::{Limits, Reason, Share, Unit};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};
use strum::IntoStaticStr;

use super::open::Open;
use super::repair::{Cordon, Repair};
use crate::schema;

/// One device of the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("required" = ["name"]))]
pub struct DeviceStatus {
    /// The device's name, as in its ResourceSlice.
    pub name: String,
    /// The family that found the device.
    pub family: String,
    /// The product's name, as the vendor writes it.
    pub product: String,
    /// The firmware's version, as the vendor writes it.
    pub firmware_version: String,
    /// The driver's version, as the vendor writes it.
    pub driver_version: String,
    /// The attributes of the device's ResourceSlice entry, with plain values. There are none if the
    /// device could not be read.
    #[schemars(schema_with = "schema::free_form_object")]
    pub attributes: Attributes,
    /// Whether the device is in service.
    pub health: HealthStatus,
    /// What the whole device needs in order to work again, and how its last reset went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// Who has cordoned the device or its whole device, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cordon: Option<Cordon>,
    /// Whether the node config excludes the device.
    pub excluded: bool,
    /// Who offers the device: DRA, DevicePlugin, Vendor or None.
    #[schemars(with = "String")]
    pub served_by: Open<ServedBy>,
    /// The claims that are prepared with the device, and the pods that a device plugin admitted
    /// with it.
    pub holders: Vec<Holder>,
    /// Whether the device is put to use. What is not known is absent.
    #[serde(skip_serializing_if = "Activity::is_unknown")]
    pub activity: Activity,
}

impl DeviceStatus {
    /// Whether a new pod could have the device if nothing held it.
    pub fn is_allocatable(&self) -> bool {
        self.served_by != ServedBy::None
            && self.health.state == HealthState::Healthy
            && self.cordon.is_none()
    }
}

/// Who offers a device to pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
pub enum ServedBy {
    /// Our agent, in a ResourceSlice.
    #[serde(rename = "DRA")]
    #[strum(serialize = "DRA")]
    Dra,
    /// Our agent, as an extended resource.
    DevicePlugin,
    /// The vendor's own driver.
    Vendor,
    /// Nobody, for example because the device is excluded.
    #[default]
    None,
}

/// Whether a device is in service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
pub enum HealthState {
    /// It was read, and it has no fault.
    Healthy,
    /// It has a fault.
    Unhealthy,
    /// It could not be read, or has not been read yet.
    #[default]
    Unknown,
}

/// An agent's verdict on a device's health. [`HealthStatus`] is its form in the API.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceHealth {
    /// Whether the device is in service.
    pub state: HealthState,
    /// The value of the device's taint. It is `None` unless the device is unhealthy.
    pub reason: Option<Reason>,
    /// The cause, with the vendor's codes.
    pub message: String,
}

/// A device's health, as any release of the agent may have written it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HealthStatus {
    /// Healthy, Unhealthy or Unknown.
    #[schemars(with = "String")]
    pub state: Open<HealthState>,
    /// The value of the device's taint, if it is unhealthy.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, with the vendor's codes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl From<DeviceHealth> for HealthStatus {
    fn from(health: DeviceHealth) -> Self {
        Self {
            state: health.state.into(),
            reason: health.reason.map_or("", |reason| reason.as_str()).to_owned(),
            message: health.message,
        }
    }
}

/// A claim that is prepared with a device, or a pod that a device plugin admitted with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Holder {
    /// The namespace of the claim or the pod. It is empty while the holder is not known by name.
    pub namespace: String,
    /// The claim's name. It is empty for a pod that a device plugin admitted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub claim: String,
    /// The DeviceClass through which a claim has the device, where the agent knows it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub device_class: String,
    /// The pod's name, where the agent knows it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// The UID of the claim or the pod.
    pub uid: String,
    /// Whether the claim has admin access, which leaves the device free for others.
    pub admin_access: bool,
    /// The on-demand partition that the holder has, if it does not have the device itself.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub part: String,
    /// How much the holder has of a shared device.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "share_in_any_unit")]
    #[schemars(schema_with = "share_schema")]
    pub share: Option<Share>,
}

/// A share, as any release of the agent may have written it.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct ReportedShare {
    /// What the amounts count: shares, or memory in bytes.
    #[schemars(with = "String")]
    unit: Open<Unit>,
    /// How much the holder has.
    amount: u64,
    /// How much the device had when the share was granted.
    total: u64,
    /// The number of the replica, if the device is offered as replicas and not as capacity.
    replica: Option<u32>,
    /// What holds the share to its size. It is absent if nothing does.
    #[schemars(with = "Option<ReportedLimits>")]
    limits: Limits,
}

/// The schema of [`Limits`].
#[derive(Default, Serialize, JsonSchema)]
#[serde(default)]
struct ReportedLimits {
    /// The limit on memory: enforced or none.
    memory: String,
    /// The limit on compute: perProcess, advisory or none.
    compute: String,
}

/// Reads an unknown unit as plain shares, which keeps the holder's fraction of the device.
fn share_in_any_unit<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Share>, D::Error> {
    let reported = Option::<ReportedShare>::deserialize(reader)?;
    Ok(reported.map(|ReportedShare { unit, amount, total, replica, limits }| Share {
        unit: unit.known().unwrap_or(Unit::Shares),
        amount,
        total,
        replica,
        limits,
    }))
}

fn share_schema(generator: &mut SchemaGenerator) -> Schema {
    ReportedShare::json_schema(generator)
}

/// Whether a device is put to use. A field is `None` if the device's family cannot measure it, or
/// has not measured it yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Activity {
    /// Whether the device has a process, memory in use or work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<bool>,
    /// Whether the device is as busy as the node's usefulWhen asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub useful: Option<bool>,
}

impl Activity {
    /// Whether nothing has been measured.
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

/// A device is useful while its mean utilization over a time is above a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UsefulWhen {
    /// The threshold, from 0 to 1.
    pub utilization: f64,
    /// The time over which the mean is taken.
    pub for_seconds: u64,
}

impl Default for UsefulWhen {
    fn default() -> Self {
        Self { utilization: 0.1, for_seconds: 300 }
    }
}
