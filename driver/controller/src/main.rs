//! `polydra-controller`, of which one instance leads. The scheduler and the kubelets need only what
//! it has already written, so pods start while it is down.
//!
//! ```text
//! slices, claims ─► fleet
//! AcceleratorClasses, fleet ─► classes ─► DeviceClasses, the canary policy, statuses
//! pods, claims ─► pods ─► images, records ─► each pod's image, events, log lines
//! DeviceClasses, fleet, pods ─► extended ─► the classes' resource names, events
//! the telemetry Secret ─► token ─► its token
//! ```

mod claim;
mod classes;
mod cluster;
mod election;
mod extended;
mod fleet;
mod images;
mod metrics;
#[cfg(test)]
mod mock;
mod once;
mod pods;
mod probes;
mod records;
mod store;
mod token;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, select_all};
use kube::runtime::watcher::Config;
use tokio::signal::unix::{SignalKind, signal};

use classes::DeviceClass;
use cluster::Cluster;
use election::Election;
use extended::Waiting;
use metrics::Metrics;
use store::store;

/// Polydra's cluster controller: generates the DeviceClasses of each AcceleratorClass
#[derive(Parser)]
#[command(name = "polydra-controller", version)]
struct Args {
    /// This instance's name in the leader election, which no other may have
    #[arg(long, env = "POLYDRA_IDENTITY", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new(), required_unless_present = "once")]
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

/// A name, and work that never ends. If it does, the process exits.
type Task = (&'static str, LocalBoxFuture<'static, ()>);

/// What only the leader does.
fn leader_tasks(cluster: &Cluster, metrics: &Metrics) -> Vec<Task> {
    let api = cluster.all("DeviceClass");
    let (device_classes, follow_classes) = store(api.clone(), Config::default(), DeviceClass::read);
    let waiting = Waiting::default();
    let name = extended::names::run(api, device_classes.clone());
    let tell = waiting.clone().run(cluster.clone(), device_classes.clone());
    let mut tasks = classes::tasks(cluster, device_classes);
    tasks.push(("the watch of DeviceClasses", follow_classes.boxed_local()));
    tasks.push(("naming extended resources", name.boxed_local()));
    tasks.push(("telling waiting pods", tell.boxed_local()));
    tasks.push(metrics.lead(cluster));
    let (fleet, metrics) = (cluster.fleet.clone(), metrics.clone());
    fleet.send_modify(fleet::Fleet::await_claims);
    let follow = pods::follow(
        cluster.clone(),
        move |event| waiting.see(event),
        move |event| {
            fleet.send_if_modified(|fleet| fleet.see_claim(event));
            metrics.see_claim(event);
        },
    );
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
    let client = kube::Client::try_default().await.context("cannot reach the cluster")?;
    let Some(identity) = args.identity.filter(|_| !args.once) else {
        return once::run(client, args.make_token).await;
    };
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut election = Election::new(client.clone(), identity);
    let metrics = Metrics::default();
    let work = async {
        let (cluster, mut tasks) = Cluster::watch(client).await?;
        if args.make_token {
            tasks.push(("the telemetry token", token::run(cluster.client.clone()).boxed_local()));
        }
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
