//! `polydra-controller`, the part of Polydra that looks at the whole cluster.
//!
//! Several instances may run, and one of them leads. The scheduler and the kubelets need only what
//! the controller has already written, so while it is down only the pods that it must place or give
//! an image wait, and those that need a partition and whose scheduler does not nominate them.
//!
//! Every instance watches AcceleratorClasses and our ResourceSlices ([`cluster`]). The [`leader`]
//! also watches DeviceClasses, ResourceClaims and Pods, and it alone writes, but for the token:
//!
//! ```text
//! ResourceSlices, ResourceClaims ─► fleet
//! AcceleratorClasses, fleet ─► classes ─► DeviceClasses, the canary policy, the classes' statuses
//! DeviceClasses, fleet, Pods ─► extended ─► the DeviceClasses' resource names, events
//! gated Pods, their owners, Nodes, fleet ─► placement ─► each pod's claims, its gate, events
//! Pods, ResourceClaims, fleet ─► images ─► each pod's images, events
//! Pods, ResourceClaims ─► records ─► events, lines on standard output
//! ResourceClaims ─► nominations ─► the nominated node of a pod that waits for a partition
//! the telemetry Secret ─► token ─► the token in that Secret
//! ```
//!
//! Everything runs on one thread, as [`tasks`] that never end. If one does, the process exits.

mod claims;
mod classes;
mod cluster;
mod device_class;
mod election;
mod extended;
mod fleet;
mod images;
mod leader;
mod metrics;
mod nominations;
mod once;
mod placement;
mod pods;
mod probes;
mod records;
mod tasks;
#[cfg(test)]
mod testing;
mod token;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use tokio::signal::unix::{SignalKind, signal};

use cluster::Cluster;
use election::Election;
use metrics::Metrics;
use tasks::{Task, supervise};

/// Polydra's cluster controller: generates the DeviceClasses of each AcceleratorClass
#[derive(Parser)]
#[command(name = "polydra-controller", version)]
struct Args {
    /// This instance's name in the leader election, which no other may have
    #[arg(
        long,
        env = "POLYDRA_IDENTITY",
        value_name = "NAME",
        value_parser = NonEmptyStringValueParser::new(),
        required_unless_present = "once"
    )]
    identity: Option<String>,

    /// Make the token in the Secret polydra-telemetry, if it has none
    #[arg(long, env = "POLYDRA_MAKE_TOKEN")]
    make_token: bool,

    /// Only see to that token and the extended-resource DeviceClasses, and then exit
    #[arg(long, env = "POLYDRA_ONCE")]
    once: bool,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "POLYDRA_HTTP_PORT", value_name = "PORT")]
    http_port: Option<u16>,

    /// error, warn, info, debug or trace
    #[arg(long, env = "POLYDRA_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

fn main() -> ExitCode {
    let args = Args::parse();
    tracing_subscriber::fmt()
        .with_max_level(args.log_level)
        .with_target(false)
        .with_writer(std::io::stderr)
        .init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.context("cannot start").and_then(|runtime| runtime.block_on(run(args))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("polydra-controller: {}", polydra_model::describe(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<()> {
    let client = kube::Client::try_default().await.context("cannot reach the cluster")?;
    let Some(identity) = args.identity.filter(|_| !args.once) else {
        return Ok(once::run(client, args.make_token).await?);
    };
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut election = Election::new(client.clone(), identity);
    let metrics = Metrics::default();
    let work = async {
        let (cluster, mut tasks) = Cluster::watch(client).await?;
        if args.make_token {
            tasks.push(Task::new("the telemetry token", token::run(cluster.client())));
        }
        if let Some(port) = args.http_port {
            tasks.push(probes::listen(port, &cluster, metrics.clone()).await?);
        }
        tokio::select! {
            ended = supervise(tasks) => Err(ended.into()),
            withdrawn = cluster.version_withdrawn() => Err(withdrawn.into()),
            ended = leader::run(&mut election, &cluster, &metrics) => Err(ended.into()),
        }
    };
    let outcome = tokio::select! {
        ended = work => ended,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    election.resign().await;
    outcome
}
