//! What a user asks for. An unknown field is an error, because ignoring a limit would widen the
//! claim.

use polydra_kubernetes::names::{NotALabel, label};
use serde::{Deserialize, Serialize};

use crate::classes::{Capabilities, Check, Variant};

/// The most devices that Kubernetes gives one claim.
pub const MAX_COUNT: u32 = 32;
/// The largest count that every scheduler rules a node out for quickly. Before Kubernetes 1.36, it
/// tries a node's free devices in every order before it concludes that they are too few.
pub const QUICK_COUNT: u32 = 8;

/// A request for devices of a class, as a file or a pod's annotation has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    /// The name of the AcceleratorClass.
    pub accelerator_class: String,
    /// How many devices each pod gets.
    #[serde(default = "one")]
    pub count: u32,
    /// What the devices need beyond the class's own capabilities.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capabilities: Capabilities,
    /// The hardware that the devices must be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// How the devices must be connected. `None` lets Polydra choose.
    #[serde(skip_serializing_if = "is_default")]
    pub wiring: Option<Wiring>,
    /// Whether to ask for a large count by number, even where that can stall the scheduler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exact_count: bool,
}

fn one() -> u32 {
    1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Narrows the request to some hardware, such as for a checkpoint that is bound to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// The name of one of the class's implementations, which may be a canary.
    #[serde(skip_serializing_if = "is_default")]
    pub implementation: Option<String>,
    /// The `vendor` attribute.
    #[serde(skip_serializing_if = "is_default")]
    pub vendor: Option<String>,
    /// The `runtime` attribute.
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: Option<String>,
    /// The `model` attribute.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// The `architecture` attribute.
    #[serde(skip_serializing_if = "is_default")]
    pub architecture: Option<String>,
    /// The `stack` attribute.
    #[serde(skip_serializing_if = "is_default")]
    pub stack: Option<String>,
    /// The `partition` attribute.
    #[serde(skip_serializing_if = "is_default")]
    pub partition: Option<String>,
}

/// How the devices of one claim are connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wiring {
    /// Any devices of one fast link, on hosts whose runtime accepts any
    Island,
    /// One of the runtime's own groups of 2, 4 or 8
    Group,
    /// A group, or else an island; needs firstAvailable, which Kueue refuses
    Either,
    /// Devices of one model that may have only PCIe between them
    None,
}

/// Why no cluster could meet a request. Each message starts with the field's name.
#[derive(Debug, thiserror::Error)]
pub enum InvalidRequest {
    /// The named field is no DNS label.
    #[error("{0}: {1}")]
    Name(&'static str, NotALabel),
    /// The count is 0, or above [`MAX_COUNT`].
    #[error(
        "count: a claim has 1 to {MAX_COUNT} devices, all on one node; for more, run several pods"
    )]
    Count,
    /// No attribute can have the value of this limit.
    #[error("limits.{0}: expected 1 to 64 bytes")]
    Limit(&'static str),
    /// The request tries to widen its class.
    #[error(
        "capabilities: only the class can allow partitions or sharing; a claim can only narrow it"
    )]
    Widens,
    /// No group has this many devices.
    #[error("wiring: groups have 2, 4 or 8 devices, not {0}")]
    NoSuchGroup(u32),
}

impl Limits {
    /// Each attribute that is limited, and its value.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("vendor", &self.vendor),
            ("runtime", &self.runtime),
            ("model", &self.model),
            ("architecture", &self.architecture),
            ("stack", &self.stack),
            ("partition", &self.partition),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

impl Request {
    /// Refuses a request that no cluster could meet.
    pub fn validated(self) -> Result<Self, InvalidRequest> {
        let Self { count, capabilities, limits, .. } = &self;
        label(&self.accelerator_class)
            .map_err(|error| InvalidRequest::Name("acceleratorClass", error))?;
        if let Some(name) = &limits.implementation {
            label(name).map_err(|error| InvalidRequest::Name("limits.implementation", error))?;
        }
        if !(1..=MAX_COUNT).contains(count) {
            return Err(InvalidRequest::Count);
        }
        let is_odd = |(_, value): &(_, &str)| !(1..=64).contains(&value.len());
        if let Some((name, _)) = limits.attributes().find(is_odd) {
            return Err(InvalidRequest::Limit(name));
        }
        if capabilities.allow_partitions || capabilities.allow_shared {
            return Err(InvalidRequest::Widens);
        }
        let is_for_group = matches!(self.wiring, Some(Wiring::Group | Wiring::Either));
        if is_for_group && ![1, 2, 4, 8].contains(count) {
            return Err(InvalidRequest::NoSuchGroup(*count));
        }
        Ok(self)
    }

    /// The DeviceClass to ask for. It is never that of a runtime: a selector asks for the runtime,
    /// so that the claim counts against the class's own quota.
    pub fn variant(&self) -> Variant<'_> {
        self.limits.implementation.as_deref().map_or(Variant::Whole, Variant::Implementation)
    }

    /// The conditions that the request adds to those of its class.
    pub fn checks(&self) -> Vec<Check> {
        let limits = self.limits.attributes().map(|(name, value)| Check::Is(name, value.into()));
        self.capabilities.checks().into_iter().chain(limits).collect()
    }
}
