//! `polydra`, the command line.
//!
//! Each command is a module with an `Args` and a `run`. `discover`, `verify` and `capture` look at
//! this host, `convert` only at files, and the others at a cluster. The remaining modules are what
//! several commands share, and they import no command.

mod accept;
mod capture;
mod catalog;
mod cel;
mod claim;
mod classes;
mod cluster;
mod completion;
mod convert;
mod discover;
mod explain;
mod files;
mod flags;
mod fleet;
mod invocation;
mod json;
mod maintenance;
mod manifest;
mod migrate;
mod node_group;
mod quota;
mod signals;
mod terminal;
mod verify;
mod yaml;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Listing a large cluster makes millions of small allocations on several threads, where glibc's
/// allocator spends much of the time in growing its heaps.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One Kubernetes DRA driver for every accelerator
#[derive(Parser)]
#[command(name = "polydra", version)]
enum Command {
    /// List every device, with its health and its holders
    Devices(fleet::devices::Args),
    /// Count the devices that are installed, allocatable, requested, active and useful
    Usage(fleet::usage::Args),
    /// Show each device's utilization, memory, power and temperature
    Top(fleet::top::Args),
    /// Draw a node's NUMA nodes, PCIe roots, islands and NICs
    Topology(fleet::topology::Args),
    /// Check the cluster and the install, and say how to fix what is wrong
    Doctor(fleet::doctor::Args),
    /// Say why a pod or claim waits for devices, or what a running pod got
    Explain(explain::Args),
    /// Keep new pods off one device
    Cordon(maintenance::cordon::Args),
    /// Let new pods have a cordoned device again
    Uncordon(maintenance::Flags),
    /// Cordon one device, and evict the pods that hold it
    Drain(maintenance::drain::Args),
    /// Reset one free device, and wait until it is back in service
    Reset(maintenance::reset::Args),
    /// Show what this host would publish; needs no cluster
    Discover(discover::Args),
    /// Prove that each free device of this host works in a container; needs no cluster
    Verify(verify::Args),
    /// Write what discovery reads on this host into one file, for a bug report
    Capture(capture::Args),
    /// Rewrite manifests from vendors' extended resources to claims; needs no cluster
    Convert(convert::Args),
    /// Move nodes between a vendor's plugin, our device plugin and DRA, without a drain
    Migrate(migrate::Args),
    /// Turn a request for a class into a ResourceClaimTemplate and a pod fragment
    Claim(Box<claim::Args>),
    /// List each class's implementations, with their stages, room, prices and last results
    Classes(classes::list::Args),
    /// Print an AcceleratorClass for the models that the cluster has
    NewClass(classes::new::Args),
    /// Run your own Job on a class's implementations, and judge it against a baseline
    Accept(accept::Args),
    /// Make an implementation validated, if a run on its hardware has passed
    Promote(classes::stage::PromoteArgs),
    /// Retire an implementation, so that no new claim gets it
    Rollback(classes::stage::RollbackArgs),
    /// Print a ResourceQuota for a class, or Kueue's configuration for several
    Quota(quota::Args),
    /// Print what an autoscaler needs to grow a group of nodes from zero
    NodeGroup(node_group::Args),
    /// Print a shell's completion script
    Completion(completion::Args),
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn run() -> anyhow::Result<()> {
    let (root, arguments) = (Command::command(), std::env::args_os().skip(1).collect());
    if invocation::is_called(invocation::COMPLETER) {
        return completion::answer_kubectl(root, arguments);
    }
    let name =
        if invocation::is_called(invocation::PLUGIN) { "kubectl polydra" } else { "polydra" };
    let arguments = [name.into()].into_iter().chain(invocation::command_first(arguments));
    match Command::from_arg_matches(&root.bin_name(name).get_matches_from(arguments))? {
        Command::Devices(args) => block_on(fleet::devices::run(&args)),
        Command::Usage(args) => block_on(fleet::usage::run(&args)),
        Command::Top(args) => block_on(fleet::top::run(&args)),
        Command::Topology(args) => block_on(fleet::topology::run(&args)),
        Command::Doctor(args) => block_on(fleet::doctor::run(&args)),
        Command::Explain(args) => block_on(explain::run(&args)),
        Command::Cordon(args) => block_on(maintenance::cordon::run(&args)),
        Command::Uncordon(args) => block_on(maintenance::cordon::undo(&args)),
        Command::Drain(args) => block_on(maintenance::drain::run(&args)),
        Command::Reset(args) => block_on(maintenance::reset::run(&args)),
        Command::Discover(args) => discover::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Capture(args) => capture::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Migrate(args) => block_on(migrate::run(&args)),
        Command::Claim(args) => block_on(claim::run(&args)),
        Command::Classes(args) => block_on(classes::list::run(&args)),
        Command::NewClass(args) => block_on(classes::new::run(&args)),
        Command::Accept(args) => block_on(accept::run(&args)),
        Command::Promote(args) => block_on(classes::stage::promote(&args)),
        Command::Rollback(args) => block_on(classes::stage::rollback(&args)),
        Command::Quota(args) => block_on(quota::run(&args)),
        Command::NodeGroup(args) => block_on(node_group::run(&args)),
        Command::Completion(args) => completion::run(&args, Command::command()),
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn main() -> ExitCode {
    if let Some(code) = polydra_families::run_as_child().or_else(verify::run_as_child) {
        return code;
    }
    #[allow(unsafe_code)]
    // SAFETY: No thread has been started yet.
    unsafe {
        cluster::drop_unreadable_exemptions();
    }
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of standard output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // The error may quote text from the cluster, which anyone may have written.
            for line in format!("polydra: {error:#}").lines() {
                terminal::tell(&terminal::safe(line));
            }
            ExitCode::FAILURE
        }
    }
}
