//! What a user asks for. An unknown field is an error, because ignoring a limit would widen the
//! claim.

use anyhow::{Result, anyhow, ensure};
use polydra_api::classes::{Capabilities, Check, Variant};
use serde::{Deserialize, Serialize};

use crate::names::label;

/// The most devices that Kubernetes gives one claim.
pub const MAX_COUNT: u32 = 32;

/// A request for devices of a class, as a file has it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    pub accelerator_class: String,
    /// How many devices each pod gets.
    #[serde(default = "one")]
    pub count: u32,
    /// What the devices need beyond the class's own capabilities.
    #[serde(default)]
    pub capabilities: Capabilities,
    #[serde(default)]
    pub limits: Limits,
    /// `None` lets the plan choose.
    pub wiring: Option<Wiring>,
    /// Whether to ask for a large count by number, even where that can stall the scheduler.
    #[serde(default)]
    pub exact_count: bool,
}

fn one() -> u32 {
    1
}

/// Narrows the request to some hardware, such as for a checkpoint that is bound to it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub implementation: Option<String>,
    pub vendor: Option<String>,
    pub runtime: Option<String>,
    pub model: Option<String>,
    pub architecture: Option<String>,
    pub stack: Option<String>,
}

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

impl Limits {
    /// Each attribute that is limited, and its value.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("vendor", &self.vendor),
            ("runtime", &self.runtime),
            ("model", &self.model),
            ("architecture", &self.architecture),
            ("stack", &self.stack),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

impl Request {
    /// Refuses a request that no cluster could meet. An error names the field.
    pub fn validated(self) -> Result<Self> {
        let Self { count, capabilities, limits, .. } = &self;
        label(&self.accelerator_class).map_err(|error| anyhow!("acceleratorClass: {error}"))?;
        if let Some(name) = &limits.implementation {
            label(name).map_err(|error| anyhow!("limits.implementation: {error}"))?;
        }
        ensure!(
            (1..=MAX_COUNT).contains(count),
            "count: a claim has 1 to {MAX_COUNT} devices, all on one node; for more, run several \
             pods"
        );
        for (name, value) in limits.attributes() {
            ensure!((1..=64).contains(&value.len()), "limits.{name}: expected 1 to 64 bytes");
        }
        ensure!(
            !capabilities.allow_partitions && !capabilities.allow_shared,
            "capabilities: only the class can allow partitions or sharing; a claim can only \
             narrow it"
        );
        ensure!(
            !matches!(self.wiring, Some(Wiring::Group | Wiring::Either))
                || [1, 2, 4, 8].contains(count),
            "wiring: groups have 2, 4 or 8 devices, not {count}"
        );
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
