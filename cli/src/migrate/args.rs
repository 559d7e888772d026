//! The command line, and the goal that it sets.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use polydra_api::node_status::Mode;
use polydra_families::Families;
use polydra_model::VendorStack;

use crate::cluster;

#[derive(clap::Args)]
pub struct Args {
    /// Who is to serve the devices
    #[arg(long, env = "POLYDRA_TO", value_name = "TARGET")]
    pub to: Target,

    /// The nodes to migrate [default: all that have accelerators]
    #[arg(value_name = "NODE")]
    pub nodes: Vec<String>,

    /// Only the nodes that match this label selector
    #[arg(short = 'l', long, env = "POLYDRA_SELECTOR")]
    pub selector: Option<String>,

    /// Take over or hand back only this family. The mode is always the whole node's
    #[arg(long, env = "POLYDRA_FAMILY")]
    family: Option<String>,

    /// How many nodes to work on at once
    #[arg(long, env = "POLYDRA_PARALLEL", value_name = "N", default_value = "3")]
    pub parallel: NonZeroUsize,

    /// Print the plan and change nothing
    #[arg(long, env = "POLYDRA_DRY_RUN")]
    pub dry_run: bool,

    /// Do not ask before changing anything
    #[arg(short, long, env = "POLYDRA_YES")]
    pub yes: bool,

    /// Migrate a node even if its workloads could not schedule there again
    #[arg(long, env = "POLYDRA_FORCE")]
    force: bool,

    /// How long each node may take, such as 90s or 1h30m
    #[arg(long, env = "POLYDRA_TIMEOUT", value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub timeout: Duration,

    /// The kubelets' nodeStatusUpdateFrequency, by which a node's counts may lag
    #[arg(long, env = "POLYDRA_STATUS_PERIOD", value_name = "DURATION", default_value = "10s", value_parser = duration)]
    status_period: Duration,

    /// Output format
    #[arg(short, long, env = "POLYDRA_OUTPUT", value_name = "FORMAT", default_value = "table")]
    pub output: Format,

    #[command(flatten)]
    pub cluster: cluster::Flags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    Dra,
    DevicePlugin,
    Vendor,
}

impl Target {
    /// The way back to a vendor's plugin leads through our own.
    pub fn mode(self) -> Mode {
        if self == Self::Dra { Mode::Dra } else { Mode::DevicePlugin }
    }
}

pub struct Goal {
    pub to: Target,
    pub family: Option<String>,
    pub force: bool,
    /// How far a node's counts may lag.
    pub period: Duration,
    /// By family.
    pub stacks: BTreeMap<&'static str, &'static VendorStack>,
}

impl Goal {
    pub fn new(args: &Args) -> Result<Self> {
        let families = Families::new(&polydra_families::Flags::default());
        if let Some(name) = &args.family {
            let known: Vec<_> = families.iter().map(|family| family.name()).collect();
            let expected = known.join(", ");
            ensure!(known.contains(&name.as_str()), "--family {name}: expected one of {expected}");
        }
        let stacks = families.iter().filter_map(|f| Some((f.name(), f.vendor_stack()?))).collect();
        let (family, period) = (args.family.clone(), args.status_period);
        Ok(Self { to: args.to, family, force: args.force, period, stacks })
    }

    pub fn covers(&self, family: &str) -> bool {
        self.family.as_ref().is_none_or(|only| only == family)
    }

    pub fn stack(&self, family: &str) -> Option<&'static VendorStack> {
        self.stacks.get(family).copied()
    }
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a duration above zero, such as 90s, 10m or 1h30m";
    let (mut total, mut rest) = (Duration::ZERO, text);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic).ok_or(EXPECTED)?);
        let (unit, tail) = tail.split_at(tail.find(char::is_numeric).unwrap_or(tail.len()));
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
        let (_, millis) = units.into_iter().find(|(name, _)| *name == unit).ok_or(EXPECTED)?;
        let number: u32 = number.parse().map_err(|_| EXPECTED)?;
        total = total.saturating_add(Duration::from_millis(millis) * number);
        rest = tail;
    }
    if total.is_zero() { Err(EXPECTED) } else { Ok(total) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_written_as_for_kubectl() {
        assert_eq!(duration("1h30m5s"), Ok(Duration::from_secs(5405)));
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        for text in ["", "10", "s", "0s", "-1s", "1d", "1m30", "99999999999h", "1é"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
