//! The command line of `polydra migrate`.

use std::num::NonZeroUsize;
use std::time::Duration;

use polydra_api::node_status::Mode;

use crate::cluster;
use crate::flags::{TableOrJson, duration};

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
    pub family: Option<String>,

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
    pub force: bool,

    /// How long each node may take, such as 90s or 1h30m
    #[arg(long, env = "POLYDRA_TIMEOUT", value_name = "DURATION", default_value = "10m")]
    #[arg(value_parser = duration)]
    pub timeout: Duration,

    /// The kubelets' nodeStatusUpdateFrequency, by which a node's counts may lag
    #[arg(long, env = "POLYDRA_STATUS_PERIOD", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = duration)]
    pub status_period: Duration,

    /// Output format
    #[arg(short, long, env = "POLYDRA_OUTPUT", value_name = "FORMAT", default_value = "table")]
    pub output: TableOrJson,

    #[command(flatten)]
    pub cluster: cluster::Flags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    Dra,
    DevicePlugin,
    Vendor,
}

impl Target {
    /// The mode that the node must be in. The way back to a vendor's plugin leads through our own.
    pub fn mode(self) -> Mode {
        if self == Self::Dra { Mode::Dra } else { Mode::DevicePlugin }
    }
}
