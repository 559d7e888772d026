//! One device as the commands show it, whoever serves it. Its JSON is a public contract.

use std::borrow::Cow;

use polydra_api::node_status::{Activity, Cordon, DeviceStatus, HealthState, HealthStatus, Repair};
use polydra_kubernetes::objects::{Attributes, Device as SliceEntry};
use polydra_model::Limits;
use serde::{Serialize, Serializer};

/// The number of bytes in a GiB.
pub const GIB: f64 = (1 << 30) as f64;
/// Sums of fractions are inexact, so a remainder below this counts as nothing.
const SLACK: f64 = 1e-6;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Device<'a> {
    pub node: &'a str,
    pub name: &'a str,
    /// How many devices this entry stands for. It is 1, except for a device plugin's resource that
    /// no agent tells apart into devices.
    #[serde(serialize_with = "serialize_count")]
    pub count: f64,
    /// How many of its `count` the scheduler may use.
    #[serde(serialize_with = "serialize_count")]
    pub allocatable: f64,
    pub family: &'a str,
    pub model: &'a str,
    #[serde(rename = "memoryGiB")]
    pub memory_gib: Option<u64>,
    pub health: HealthStatus,
    /// What it needs in order to work again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<&'a Repair>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cordon: Option<&'a Cordon>,
    pub api: Api,
    /// The DRA driver that offers it.
    pub driver: &'a str,
    /// The extended resource that it counts as.
    pub resource: &'a str,
    /// Whether another vendor's software serves it; `None` if that cannot be told.
    pub theirs: Option<bool>,
    pub excluded: bool,
    pub holders: Vec<Holder<'a>>,
    /// Whether it may have holders that the user cannot see.
    pub holders_hidden: bool,
    pub activity: Activity,
    pub software: Software<'a>,
    pub attributes: &'a Attributes,
    /// What slices publish of it: the device itself, its replicas or its partitions on demand.
    #[serde(skip)]
    pub slice_entries: Vec<&'a SliceEntry>,
    /// Whether its node or its agent has gone silent, so that what they last said may be untrue.
    #[serde(skip)]
    pub is_stale: bool,
}

/// The API through which pods get a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Api {
    #[serde(rename = "DRA")]
    Dra,
    DevicePlugin,
    None,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Software<'a> {
    pub product: &'a str,
    pub driver_version: &'a str,
    pub firmware_version: &'a str,
    pub os_image: &'a str,
    pub kernel_version: &'a str,
    pub container_runtime_version: &'a str,
    pub agent_version: &'a str,
}

/// A claim, or a pod that a device plugin admitted, that has some of a device.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder<'a> {
    pub namespace: &'a str,
    /// Empty for a pod that a device plugin admitted.
    pub claim: &'a str,
    pub pods: Vec<Cow<'a, str>>,
    /// How much it holds, in devices.
    #[serde(serialize_with = "serialize_count")]
    pub amount: f64,
    /// The profiles of its partitions on demand.
    pub parts: Vec<&'a str>,
    pub admin_access: bool,
    /// Whether the agent has prepared its claim; `None` where no agent says.
    pub prepared: Option<bool>,
    /// What holds its share to its size, as the agent says.
    #[serde(skip_serializing_if = "Limits::is_none")]
    pub limits: Limits,
    /// How much memory its containers may use. Only `top` reads it, and only of a limited share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
    /// How much of that they use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_used_bytes: Option<u64>,
    #[serde(skip)]
    pub uid: &'a str,
}

impl<'a> Device<'a> {
    /// A device of which nothing else is known.
    pub fn new(node: &'a str, name: &'a str) -> Self {
        Self {
            node,
            name,
            count: 1.0,
            allocatable: 0.0,
            family: "",
            model: "",
            memory_gib: None,
            health: health(HealthState::Unknown),
            repair: None,
            cordon: None,
            api: Api::None,
            driver: "",
            resource: "",
            theirs: None,
            excluded: false,
            holders: Vec::new(),
            holders_hidden: false,
            activity: Activity::default(),
            software: Software::default(),
            attributes: Attributes::NONE,
            slice_entries: Vec::new(),
            is_stale: false,
        }
    }

    /// A device as our agent describes it, in its node's status or in a claim's.
    pub fn reported(node: &'a str, name: &'a str, status: &'a DeviceStatus) -> Self {
        let mut device = Self {
            family: &status.family,
            theirs: Some(false),
            excluded: status.excluded,
            repair: status.repair.as_ref(),
            cordon: status.cordon.as_ref(),
            activity: status.activity,
            software: Software {
                product: &status.product,
                driver_version: &status.driver_version,
                firmware_version: &status.firmware_version,
                ..Software::default()
            },
            ..Self::new(node, name).with_attributes(&status.attributes)
        };
        if !status.health.state.as_str().is_empty() {
            device.health = status.health.clone();
        }
        device
    }

    /// Takes the model, the memory and the resource from attributes of our own schema.
    pub fn with_attributes(self, attributes: &'a Attributes) -> Self {
        Self {
            model: attributes.text("model"),
            memory_gib: attributes.number("memoryGiB").filter(|gib| *gib > 0),
            resource: attributes.text("resourceName"),
            attributes,
            ..self
        }
    }

    /// What is enforced on every share of it. A slice says less than the node's status does while a
    /// holder from before the limit is left.
    pub fn enforced(&self) -> &'a str {
        self.slice_entries
            .first()
            .map_or(self.attributes, |entry| &entry.attributes)
            .text("enforced")
    }

    pub fn is_unhealthy(&self) -> bool {
        self.health.state == HealthState::Unhealthy
    }

    /// Whether a fault or a cordon keeps new pods off it.
    pub fn is_withheld(&self) -> bool {
        self.is_unhealthy() || self.cordon.is_some()
    }

    /// Forgets the activity and the good health that were last reported, which say nothing of the
    /// present.
    pub fn mark_stale(&mut self, reason: &str) {
        (self.activity, self.is_stale) = (Activity::default(), true);
        if !self.is_unhealthy() {
            self.health = HealthStatus { message: reason.into(), ..health(HealthState::Unknown) };
        }
    }

    /// A claim or pod that has several shares or partitions of the device is one holder.
    pub fn add_holder(&mut self, holder: Holder<'a>) {
        match self.holders.iter_mut().find(|known| known.uid == holder.uid) {
            Some(known) => {
                known.amount += holder.amount;
                known.admin_access &= holder.admin_access;
                known.parts.extend(holder.parts);
            }
            None => self.holders.push(holder),
        }
    }

    /// How much of it is held, by one namespace or by all.
    pub fn held(&self, namespace: Option<&str>) -> f64 {
        let holders = self.holders.iter();
        let counted =
            holders.filter(|holder| namespace.is_none_or(|name| holder.namespace == name));
        counted.fold(0.0, |sum, holder| sum + holder.amount)
    }

    /// How much of it has no holder that we know of.
    pub fn unheld(&self) -> f64 {
        Some(self.count - self.held(None)).filter(|rest| *rest > SLACK).unwrap_or(0.0)
    }

    /// How much of it is known to be free for a new pod.
    pub fn free(&self) -> f64 {
        let rest = self.allocatable - self.held(None);
        if rest > SLACK && !self.holders_hidden { rest } else { 0.0 }
    }
}

/// A health without a reason or a message.
pub fn health(state: HealthState) -> HealthStatus {
    HealthStatus { state: state.into(), ..HealthStatus::default() }
}

/// A number of devices that is written as [`serialize_count`] does.
#[derive(Clone, Copy, Serialize)]
pub struct DeviceCount(#[serde(serialize_with = "serialize_count")] pub f64);

/// Writes a number of devices without the noise of adding fractions, and as an integer if whole.
pub fn serialize_count<S: Serializer>(devices: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    match (devices * 1e4).round() / 1e4 {
        whole if whole.fract() == 0.0 => serializer.serialize_u64(whole as u64),
        rounded => serializer.serialize_f64(rounded),
    }
}
