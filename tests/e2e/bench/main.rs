//! What `hack/bench` runs, in the cluster's network. The agent and the floor are processes of the
//! same node, with the same identity, disk and path to the API server.

mod claims;
mod floor;
mod footprint;
mod latency;
mod plugin;
mod pods;
mod report;
mod start;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use claims::Claims;
use report::Report;

#[derive(Parser)]
#[command(name = "hack/bench")]
struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// How many claims the churn prepares and releases
    #[arg(long, default_value_t = 10_000)]
    claims: usize,
    /// Only check the arguments
    #[arg(long, hide = true)]
    check: bool,
    /// Be the floor's plugin, with its sockets and files here
    #[arg(long, hide = true)]
    floor: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Start,
    Prepare,
    Ledger,
    Pods,
    Limits,
    Rest,
    Churn,
    Image,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    if args.check {
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(dir) = args.floor {
        return floor::serve(&dir).await.map(|()| ExitCode::SUCCESS);
    }
    plugin::take_over_node()?;
    let (claims, mut report) = (Claims::new().await?, Report::default());
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Start => start::measure(&claims, &mut report).await,
            Part::Prepare => latency::against_the_floor(&claims, &mut report).await,
            Part::Ledger => latency::with_a_full_ledger(&claims, &mut report).await,
            Part::Pods => pods::measure(&mut report).await,
            Part::Limits => pods::measure_limits(&mut report).await,
            Part::Rest => footprint::at_rest(&mut report).await,
            Part::Churn => footprint::after_churn(&claims, args.claims, &mut report).await,
            Part::Image => footprint::image(&mut report),
        }?;
    }
    Ok(report.finish())
}
