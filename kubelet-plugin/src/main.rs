//! `polydra-node`, the agent that runs on every node.
//!
//! The agent finds the node's accelerators, offers them to Kubernetes, and gives them to the
//! containers that Kubernetes chooses. It serves both of the kubelet's APIs for that: Dynamic
//! Resource Allocation (DRA), and the older device plugins.
//!
//! ```text
//!          hardware, the Node, the config            the node's pods, vendors' plugins
//!                        │                                           │
//!                    discovery                                   migration
//!                        │ devices, health                           │ each device's API
//!                        ▼                                           ▼
//!             ┌────────────────────────────── state ─────────────────────────────┐
//!             │                               │                                  │
//!             ▼                               ▼                                  ▼
//! kubelet ─► dra ─► ResourceSlices      device_plugin ◄─ kubelet     status ─► AcceleratorNode,
//!             │                               │                        labels, events, metrics
//!             └──────────► engine ◄───────────┘
//!                            │
//!                            ├─► the ledger: who holds each device, which feeds back into state
//!                            ├─► partitions and settings of the hardware
//!                            └─► CDI specs ─► the container runtime ─► polydra-hook
//! ```
//!
//! Each module imports only from those before it in this list:
//!
//! | Module | Its job |
//! |---|---|
//! | `polydra_ledger` (a crate) | Stores who holds each device |
//! | [`args`] | Defines the command line |
//! | [`state`] | Holds the plain values that tasks share |
//! | [`election`] | Chooses the leader when two agents run on the node during an update |
//! | [`discovery`] | Watches the hardware, its health, the Node and the config |
//! | [`engine`] | Grants, releases and repairs |
//! | [`dra`] | Publishes ResourceSlices, and answers the kubelet's DRA calls |
//! | [`device_plugin`] | Answers the kubelet's device-plugin calls, and tracks what pods got |
//! | [`migration`] | Decides which API serves each device, and moves devices between them |
//! | [`upgrade`] | Evicts pods when a vendor's operator replaces a kernel driver |
//! | [`status`] | Reports all this to the cluster and over HTTP |
//! | [`startup`], [`uninstall`] | Do the work before the tasks start, and the one-off commands |
//! | [`supervisor`] | Runs, in a pod of its own, the daemons that must outlive the agent |
//! | [`agent`] | Starts and supervises the tasks |
//!
//! All tasks share one thread, so blocking work goes through [`state::tasks::blocking`]. If any
//! task ends, the agent exits.

mod agent;
mod args;
mod device_plugin;
mod discovery;
mod dra;
mod election;
mod engine;
mod migration;
mod startup;
mod state;
mod status;
mod supervisor;
mod uninstall;
mod upgrade;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use args::{Args, Command};

fn main() -> ExitCode {
    if let Some(code) = polydra_families::run_as_child().or_else(engine::run_as_child) {
        return code;
    }
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_max_level(args.log_level)
        .with_target(false)
        .with_writer(std::io::stderr)
        .init();
    match run(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("polydra-node: {}", polydra_model::describe(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start")?;
    let outcome = runtime.block_on(async {
        match &args.command {
            None => agent::run(args).await,
            Some(Command::Release { claim_uid }) => startup::release(&args, claim_uid),
            Some(Command::CheckConfig) => startup::check_config(&args),
            Some(Command::Supervise) => supervisor::run(&args).await,
            Some(Command::BeforeUninstall(agents)) => uninstall::refuse_if_in_use(agents).await,
            Some(Command::AfterUninstall(agents)) => uninstall::clean_up(agents).await,
        }
    });
    // A thread stuck on a hung device must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
