//! What a user asks for. An unknown field is an error, since ignoring a limit would widen the claim.

use anyhow::{Result, anyhow, ensure};
use polydra_api::classes::{Capabilities, Check, Variant};
use serde::{Deserialize, Serialize};

use crate::catalog::label;

/// The most devices that Kubernetes gives one claim.
pub const MAX_COUNT: u32 = 32;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    pub accelerator_class: String,
    #[serde(default = "one")]
    pub count: u32,
    #[serde(default)]
    pub capabilities: Capabilities,
    #[serde(default)]
    pub limits: Limits,
    pub wiring: Option<Wiring>,
    #[serde(default)]
    pub exact_count: bool,
}

fn one() -> u32 {
    1
}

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

    /// A runtime is asked for by selector, so that the claim counts against the class's own quota.
    pub fn variant(&self) -> Variant<'_> {
        self.limits.implementation.as_deref().map_or(Variant::Whole, Variant::Implementation)
    }

    /// What it adds to its class.
    pub fn checks(&self) -> Vec<Check> {
        let limits = self.limits.attributes().map(|(name, value)| Check::Is(name, value.into()));
        self.capabilities.checks().into_iter().chain(limits).collect()
    }
}
