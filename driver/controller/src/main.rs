//! `polydra-controller`, of which one instance leads. The scheduler and the kubelets need only what
//! it has already written, so pods start while it is down.
//!
//! ```text
//! slices, claims ─► fleet
//! AcceleratorClasses, fleet ─► classes ─► DeviceClasses, the canary policy, statuses
//! pods, claims ─► pods ─► images, records ─► each pod's image, events, log lines
//! ```

mod claim;
mod classes;
mod cluster;
mod election;
mod fleet;
mod images;
mod metrics;
mod pods;
mod probes;
mod records;
mod store;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, select_all};
use tokio::signal::unix::{SignalKind, signal};

use cluster::Cluster;
use election::Election;
use metrics::Metrics;

/// Polydra's cluster controller: generates the DeviceClasses of each AcceleratorClass
#[derive(Parser)]
#[command(name = "polydra-controller", version)]
struct Args {
    /// This instance's name in the leader election, which no other may have
    #[arg(long, env = "POLYDRA_IDENTITY", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    identity: String,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "POLYDRA_HTTP_PORT", value_name = "PORT")]
    http_port: Option<u16>,

    /// error, warn, info, debug or trace
    #[arg(long, env = "POLYDRA_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

/// A name, and work that never ends. If it does, the process exits.
type Task = (&'static str, LocalBoxFuture<'static, ()>);

/// What only the leader does.
fn leader_tasks(cluster: &Cluster, metrics: &Metrics) -> Vec<Task> {
    let mut tasks = classes::tasks(cluster);
    tasks.push(metrics.lead(cluster));
    let (fleet, metrics) = (cluster.fleet.clone(), metrics.clone());
    fleet.send_modify(fleet::Fleet::await_claims);
    let follow = pods::follow(cluster.clone(), move |event| {
        fleet.send_if_modified(|fleet| fleet.see_claim(event));
        metrics.see_claim(event);
    });
    tasks.push(("the watch of pods and claims", follow.boxed_local()));
    tasks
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
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = kube::Client::try_default().await.context("cannot reach the cluster")?;
    let mut election = Election::new(client.clone(), args.identity);
    let metrics = Metrics::default();
    let work = async {
        let (cluster, mut tasks) = Cluster::watch(client).await?;
        if let Some(port) = args.http_port {
            tasks.push(probes::listen(port, &cluster, metrics.clone()).await?);
        }
        tokio::select! {
            ended = supervise(tasks) => ended,
            reason = cluster.version_withdrawn() => Err(reason),
            ended = lead(&mut election, &cluster, &metrics) => ended,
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

async fn lead(election: &mut Election, cluster: &Cluster, metrics: &Metrics) -> Result<()> {
    loop {
        election.win().await;
        tracing::info!("leading");
        tokio::select! {
            biased;
            () = election.hold() => tracing::warn!("no longer leading"),
            ended = supervise(leader_tasks(cluster, metrics)) => return ended,
        }
    }
}

async fn supervise(tasks: Vec<Task>) -> Result<()> {
    let named = |(name, work): Task| Box::pin(async move { (work.await, name).1 });
    Err(anyhow!("{} ended", select_all(tasks.into_iter().map(named)).await.0))
}
