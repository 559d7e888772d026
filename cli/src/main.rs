//! `polydra`, the command line.

mod accept;
mod catalog;
mod claim;
mod cluster;
mod convert;
mod discover;
mod explain;
mod files;
mod flags;
mod migrate;
mod output;
mod quota;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// One Kubernetes DRA driver for every accelerator
#[derive(Parser)]
#[command(name = "polydra", version)]
enum Command {
    /// Say why a pod or claim waits for devices, or what a running pod got
    Explain(explain::Args),
    /// Show what this host would publish; needs no cluster
    Discover(discover::Args),
    /// Rewrite manifests from vendors' extended resources to claims; needs no cluster
    Convert(convert::Args),
    /// Move nodes between a vendor's plugin, our device plugin and DRA, without a drain
    Migrate(migrate::Args),
    /// Turn a request for a class into a ResourceClaimTemplate and a pod fragment
    Claim(Box<claim::Args>),
    /// Run your own Job on a class's implementations, and compare it with a baseline
    Accept(accept::Args),
    /// Print a ResourceQuota, or Kueue's mappings, over all of a class's DeviceClasses
    Quota(quota::Args),
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn main() -> ExitCode {
    if let Some(code) = polydra_families::run_as_child() {
        return code;
    }
    let result = match Command::parse() {
        Command::Explain(args) => block_on(explain::run(&args)),
        Command::Discover(args) => discover::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Migrate(args) => migrate::run(&args),
        Command::Claim(args) => block_on(claim::run(&args)),
        Command::Accept(args) => block_on(accept::run(&args)),
        Command::Quota(args) => block_on(quota::run(&args)),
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
