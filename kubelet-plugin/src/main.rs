//! `polydra-node`, the agent on every node.
//!
//! ```text
//! Node, config ─► inventory, health ─┬─► publish ─► ResourceSlices
//!                                    ├─► report ─► AcceleratorNode, labels, events
//!                                    ├─► kubelet::health ─► pod statuses
//! kubelet ─► kubelet::dra ───────────┼─► prepare ─► ledger ─► CDI specs
//! kubelet ─► device_plugin ──────────┘                ▲
//! pods, containers ─► holding ────────────────────────┘
//! inventory ─► telemetry ─► metrics ─► http
//! labels, rivals ─► serving ─► which of the two APIs offers each device
//! labels, pods ─► upgrade ─► evictions for a vendor's driver upgrade
//! ```
//!
//! Two instances may run at once during an update. They share the ledger under a file lock, and
//! one of them has the `lead`.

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
mod uninstall;
mod upgrade;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use args::{Args, Command};

fn main() -> ExitCode {
    if let Some(code) = polydra_families::run_as_child() {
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
            Some(Command::Release { claim_uid }) => agent::release(&args, claim_uid),
            Some(Command::CheckConfig) => startup::check_config(&args),
            Some(Command::BeforeUninstall(agents)) => uninstall::refuse_if_in_use(agents).await,
            Some(Command::AfterUninstall(agents)) => uninstall::clean_up(agents).await,
        }
    });
    // A thread stuck on a hung device must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
