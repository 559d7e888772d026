//! `polydra-sim PROFILE DIR` and `polydra-sim load DIR DEVICE`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand};
use polydra_sim::{Load, PROFILES, Tree};

/// Builds a simulated accelerator host, for `polydra discover --host-root DIR` or a test cluster
#[derive(Parser)]
#[command(name = "polydra-sim", version)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Args {
    /// Name the profiles
    #[arg(long, env = "POLYDRA_LIST", exclusive = true)]
    list: bool,

    /// The hardware to simulate
    #[arg(required_unless_present = "list", value_parser = PossibleValuesParser::new(PROFILES.iter().map(|p| p.name)))]
    profile: Option<String>,

    /// A new or empty directory, or a simulated host to replace
    #[arg(required_unless_present = "list")]
    dir: Option<PathBuf>,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Replace a device's load, as far as its driver shows load. With no flag, it is idle
    Load(LoadArgs),
}

#[derive(clap::Args)]
struct LoadArgs {
    /// A simulated host
    dir: PathBuf,

    /// The device, as `polydra discover` names it
    device: String,

    /// From 0 to 1
    #[arg(long, env = "POLYDRA_UTILIZATION", default_value_t = 0.0)]
    utilization: f64,

    /// The memory that workloads use
    #[arg(long, env = "POLYDRA_MEMORY", value_name = "BYTES", default_value_t = 0)]
    memory: u64,

    /// The processes that use it
    #[arg(long, env = "POLYDRA_PROCESSES", value_name = "N", default_value_t = 0)]
    processes: u32,

    /// What it draws
    #[arg(long, env = "POLYDRA_POWER", value_name = "WATTS", default_value_t = Load::default().power_watts)]
    power: f64,

    /// How hot it is
    #[arg(long, env = "POLYDRA_TEMPERATURE", value_name = "CELSIUS", allow_negative_numbers = true, default_value_t = Load::default().temperature_celsius)]
    temperature: f64,
}

fn main() -> ExitCode {
    run(Args::parse()).map_or_else(
        |error| {
            eprintln!("polydra-sim: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(args: Args) -> Result<()> {
    match args {
        Args { command: Some(Command::Load(args)), .. } => {
            let load = Load {
                utilization: args.utilization,
                memory_bytes: args.memory,
                processes: args.processes,
                power_watts: args.power,
                temperature_celsius: args.temperature,
            };
            polydra_sim::set_load(&Tree::open(&args.dir), &args.device, &load)?;
        }
        Args { profile: Some(profile), dir: Some(dir), .. } => {
            if !polydra_sim::build(&profile, &dir)?.has_real_nodes() {
                eprintln!(
                    "note: without root, device nodes are plain files: enough for discovery, not for pods"
                );
            }
        }
        _ => {
            PROFILES.iter().for_each(|profile| println!("{:<12}{}", profile.name, profile.summary))
        }
    }
    Ok(())
}
