//! `polydra-sim PROFILE DIR`, `--smi FILE DIR`, `--replay FILE DIR` and `load DIR DEVICE`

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

    /// Build in DIR a host with the GPUs of FILE, the output of a real `nvidia-smi -q -x`
    #[arg(long, num_args = 2, value_names = ["FILE", "DIR"], exclusive = true)]
    smi: Vec<PathBuf>,

    /// Build in DIR the host on which `polydra capture` wrote FILE
    #[arg(long, num_args = 2, value_names = ["FILE", "DIR"], exclusive = true)]
    replay: Vec<PathBuf>,

    /// The hardware to simulate
    #[arg(required_unless_present_any = ["list", "smi", "replay"])]
    #[arg(value_parser = PossibleValuesParser::new(PROFILES.iter().map(|profile| profile.name)))]
    profile: Option<String>,

    /// A new or empty directory, or a simulated host to replace
    #[arg(required_unless_present_any = ["list", "smi", "replay"])]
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
    #[arg(long, env = "POLYDRA_POWER", value_name = "WATTS")]
    #[arg(default_value_t = Load::default().power_watts)]
    power: f64,

    /// How hot it is
    #[arg(
        long,
        env = "POLYDRA_TEMPERATURE",
        value_name = "CELSIUS",
        allow_negative_numbers = true
    )]
    #[arg(default_value_t = Load::default().temperature_celsius)]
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
    if let [file, dir] = args.smi.as_slice() {
        return polydra_sim::nvidia::smi::build(file, dir).map(|tree| warn_of_plain_nodes(&tree));
    }
    if let [file, dir] = args.replay.as_slice() {
        let tree = polydra_sim::replay::build(file, dir)?;
        warn_of_plain_nodes(&tree);
        let tree = Tree::open(&dir.canonicalize()?);
        let quoted = |path: PathBuf| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
        let (preload, flags) = (tree.preload(), polydra_sim::replay::flags_file(&tree));
        eprintln!("To discover it as it was captured:");
        println!(
            "xargs -d '\\n' -a {} env LD_PRELOAD={} polydra discover",
            quoted(flags),
            quoted(preload)
        );
        return Ok(());
    }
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
            warn_of_plain_nodes(&polydra_sim::build(&profile, &dir)?);
        }
        _ => {
            PROFILES.iter().for_each(|profile| println!("{:<12}{}", profile.name, profile.summary))
        }
    }
    Ok(())
}

fn warn_of_plain_nodes(tree: &Tree) {
    if !tree.has_real_nodes() {
        eprintln!(
            "note: without root, device nodes are plain files: enough for discovery, not for pods"
        );
    }
}
