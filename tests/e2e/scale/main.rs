//! What `hack/scale` runs, in the network of its control plane.
//!
//! ```text
//! samples (real agents and scheduler) ─► copies ─► each part
//! ```

#![allow(clippy::indexing_slicing, reason = "indexing JSON gives null")]

mod agent;
mod api;
mod commands;
mod controller;
mod copies;
mod objects;
mod placement;
mod process;
mod restart;
mod samples;
mod scheduler;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use api::Api;

#[derive(Parser)]
#[command(name = "hack/scale", bin_name = "hack/scale")]
struct Args {
    /// The sizes of the fleet, rising; each a multiple of 5
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    nodes: Vec<usize>,
    /// What to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// How many timings each median is of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    #[arg(long, hide = true)]
    state: PathBuf,
    #[arg(long, hide = true)]
    programs: PathBuf,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Controller,
    Commands,
    Placement,
    Restart,
    Scheduler,
}

struct Run {
    api: Api,
    /// The control plane's folder.
    state: PathBuf,
    programs: PathBuf,
    rounds: u16,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { nodes, only, rounds, state, programs } = Args::parse();
    let is_whole =
        |size: &usize| (1..100_000).contains(size) && size.is_multiple_of(samples::ALL.len());
    ensure!(nodes.iter().all(is_whole), "--nodes: expected multiples of 5, below 100000");
    ensure!(nodes.is_sorted(), "--nodes: the fleet can only grow");
    let run = Run { api: Api::of_cluster().await?, state, programs, rounds };
    if run.api.count("/api/v1/nodes").await? == 0 {
        samples::make(&run).await?;
        controller::define_class(&run).await?;
    }
    for size in nodes {
        copies::grow(&run, size).await?;
        for part in
            Part::value_variants().iter().filter(|part| only.is_empty() || only.contains(part))
        {
            match part {
                Part::Controller => controller::measure(&run, size).await?,
                Part::Commands => commands::measure(&run, size).await?,
                Part::Placement => placement::measure(&run, size).await?,
                Part::Restart => restart::measure(&run).await?,
                Part::Scheduler => scheduler::measure(&run, size).await?,
            }
        }
    }
    Ok(())
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
