//! `polydra`, the command line.

mod discover;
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
}

fn main() -> ExitCode {
    if let Some(code) = polydra_families::run_as_child() {
        return code;
    }
    let Command::Discover(args) = Command::parse();
    match discover::run(&args) {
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
