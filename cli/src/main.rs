//! `polydra`, the command line.

mod cluster;
mod convert;
mod discover;
mod migrate;
mod output;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// One Kubernetes DRA driver for every accelerator
#[derive(Parser)]
#[command(name = "polydra", version)]
enum Command {
    /// Show what this host would publish; needs no cluster
    Discover(discover::Args),
    /// Rewrite manifests from vendors' extended resources to claims; needs no cluster
    Convert(convert::Args),
    /// Move nodes between a vendor's plugin, our device plugin and DRA, without a drain
    Migrate(migrate::Args),
}

fn main() -> ExitCode {
    if let Some(code) = polydra_families::run_as_child() {
        return code;
    }
    let result = match Command::parse() {
        Command::Discover(args) => discover::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Migrate(args) => migrate::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("polydra: {error:#}");
            ExitCode::FAILURE
        }
    }
}
