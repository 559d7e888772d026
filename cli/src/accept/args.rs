//! The command line of `polydra accept`.

use std::path::PathBuf;
use std::time::Duration;

use polydra_api::placement::{MAX_COUNT, Wiring};
use polydra_kubernetes::names::label;

use crate::cluster;
use crate::flags::{TableOrJson, duration};

#[derive(clap::Args)]
pub struct Args {
    /// The AcceleratorClass
    #[arg(value_name = "CLASS", value_parser = label)]
    pub class: String,

    /// The Job to run, without a claim; - is standard input [default: run nothing, and show stored
    /// runs]
    #[arg(short, long, env = "POLYDRA_JOB", value_name = "FILE")]
    pub job: Option<PathBuf>,

    /// Only these implementations [default: all that are not retired]
    #[arg(short, long, env = "POLYDRA_IMPLEMENTATION", value_name = "NAME", value_delimiter = ',')]
    pub implementation: Vec<String>,

    /// How many devices each pod gets
    #[arg(long, env = "POLYDRA_COUNT", value_name = "N", default_value = "1", requires = "job",
        value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_COUNT)))]
    pub count: u32,

    /// How several devices must be connected [default: island, or group where only that can work]
    #[arg(long, env = "POLYDRA_WIRING", requires = "job")]
    pub wiring: Option<Wiring>,

    /// Ask for more than eight by number, although that can stall the scheduler
    #[arg(long, env = "POLYDRA_EXACT_COUNT", requires = "job")]
    pub exact_count: bool,

    /// The container that gets the devices and reports the figures [default: the only one]
    #[arg(long, env = "POLYDRA_CONTAINER", value_name = "NAME", requires = "job")]
    pub container: Option<String>,

    /// Where to run; one of a canary's namespaces [default: the Job's, or the context's]
    #[arg(short, long, env = "POLYDRA_NAMESPACE", value_parser = label)]
    pub namespace: Option<String>,

    /// An implementation, or a stored run [default: the first validated implementation]
    #[arg(long, env = "POLYDRA_BASELINE", value_name = "NAME")]
    pub baseline: Option<String>,

    /// Use no baseline
    #[arg(long, env = "POLYDRA_NO_BASELINE", conflicts_with = "baseline")]
    pub no_baseline: bool,

    /// How long each run may take, waiting included, such as 90s or 1h30m
    #[arg(long, env = "POLYDRA_TIMEOUT", value_name = "DURATION", default_value = "1h")]
    #[arg(value_parser = duration)]
    pub timeout: Duration,

    /// Output format
    #[arg(short, long, env = "POLYDRA_OUTPUT", value_name = "FORMAT", default_value = "table")]
    pub output: TableOrJson,

    #[command(flatten)]
    pub cluster: cluster::Flags,
}
