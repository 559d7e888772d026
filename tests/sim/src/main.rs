//! `polydra-sim PROFILE DIR`

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use polydra_sim::PROFILES;

/// Builds a simulated accelerator host, for `polydra discover --host-root DIR` or a test cluster
#[derive(Parser)]
#[command(name = "polydra-sim", version)]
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
}

fn main() -> ExitCode {
    let Args { profile: Some(profile), dir: Some(dir), .. } = Args::parse() else {
        PROFILES.iter().for_each(|profile| println!("{:<12}{}", profile.name, profile.summary));
        return ExitCode::SUCCESS;
    };
    match polydra_sim::build(&profile, &dir) {
        Ok(tree) => {
            if !tree.has_real_nodes() {
                eprintln!(
                    "note: without root, device nodes are plain files: enough for discovery, not for pods"
                );
            }
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("polydra-sim: {error:#}");
            ExitCode::FAILURE
        }
    }
}
