//! Starts the agent's tasks, and ends with the first of them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use polydra_families::Families;
use polydra_model::Host;
use polydra_slices::{ApiError, ResourceApi};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};

use crate::args::Args;
use crate::cdi::{Builder, SpecDir};
use crate::checks::{Check, Checks};
use crate::health::{Judge, Store};
use crate::inventory::{self, Inventory, Rounds, Scanner};
use crate::kubelet::{Checkpoint, Plugin, Sockets};
use crate::lead::Lead;
use crate::ledger::Ledger;
use crate::prepare::Preparer;
use crate::report::{self, Notices};
use crate::runtime::Runtime;
use crate::sources::Sources;
use crate::{config, http, node, publish};

pub type Tasks = JoinSet<Result<()>>;

pub async fn run(args: Args) -> Result<()> {
    let config = config::Source::open(args.config.clone(), &args.plugin_dir())?;
    ensure!(
        args.host_root.is_dir(),
        "--host-root {}: expected a directory",
        args.host_root.display()
    );
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut tasks = Tasks::new();
    let mut plugin = None;
    let work = async {
        plugin = Some(start(&args, config, &mut tasks).await?);
        first_failure(&mut tasks).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // Publishing stops first, or it would restore the slices that the kubelet wipes when we leave.
    tasks.shutdown().await;
    if let Some(plugin) = plugin {
        plugin.stop().await;
    }
    outcome
}

/// The tasks run for ever, so any end is a failure.
async fn first_failure(tasks: &mut Tasks) -> Result<()> {
    tasks.join_next().await.transpose()?.transpose()?;
    Err(anyhow!("a task ended unexpectedly"))
}

async fn start(args: &Args, config: config::Source, tasks: &mut Tasks) -> Result<Plugin> {
    let node_name = args.node_name.clone().context("--node-name is required")?;
    Sockets::check_kubelet_dir(args)?;
    let checks = Arc::new(Checks::default());
    let ledger = Arc::new(open_ledger(args)?);
    let probes = Arc::new(http::Probes::new(checks.clone(), ledger.clone()));
    if let Some(addresses) = args.http_address.clone() {
        tasks.spawn(http::listen(addresses.0, probes.clone()).await?);
    }

    let client = kube::Client::try_default()
        .await
        .context("cannot find the cluster; run in a pod or set KUBECONFIG")?;
    let api = patiently(|| ResourceApi::discover(client.clone())).await?;
    let facts = patiently(|| node::get(client.clone(), &node_name))
        .await
        .context("cannot read the Node that --node-name names")?;
    tracing::info!(node = node_name, mode = ?args.mode, api = api.version(), version = env!("CARGO_PKG_VERSION"), "starting");
    let sockets = Sockets::choose(args, &facts.kubelet_version)?;
    let (node, follow) = node::follow(client.clone(), facts);
    tasks.spawn(follow);
    let (lead, seek) = Lead::seek(&args.plugin_dir());
    tasks.spawn(seek);
    let (notices, record) = Notices::start(client.clone(), node.clone(), lead.clone());
    tasks.spawn(record);

    let (host, families) = (Host::new(&args.host_root), Families::new(&args.families));
    let (config, reload) =
        config.follow(node.clone(), families.clone(), lead.clone(), notices.clone());
    tasks.spawn(reload);
    // What is held decides what is offered. A ledger that will not open shows in its check.
    let (holders, unread) = (ledger.holders(), ledger.clone());
    spawn_blocking(move || drop(unread.lock())).await?;
    let inventory = watch::Sender::new(Inventory::new(&families));
    let sources = Sources { node: node.clone(), config, inventory: inventory.subscribe(), holders };

    let scanner = Scanner {
        inventory,
        sources: sources.clone(),
        uevents: inventory::uevents(),
        rounds: Arc::new(Rounds::new(&host, Duration::from_secs(args.discovery_interval))),
        deadline: args.families.discovery_deadline(),
    };
    for family in families.iter() {
        let store = Store::new(&args.plugin_dir(), family.name(), host.clone());
        let judge = Judge::new(
            Duration::from_secs(args.recovery_delay),
            store,
            lead.clone(),
            notices.clone(),
        );
        tasks.spawn(scanner.clone().scan(family.clone(), judge));
    }
    let (offers, keep_offering) = publish::offers(sources.clone());
    tasks.spawn(keep_offering);
    tasks.spawn(report::labels::keep(client.clone(), sources.clone(), lead.clone()));
    tasks.spawn(report::keep_accelerator_node(
        client,
        sources.clone(),
        checks.clone(),
        lead.clone(),
    ));

    let preparer = Arc::new(Preparer {
        api: api.clone(),
        sources,
        builder: Arc::new(Builder::new(
            host,
            families,
            args.cdi_host_root.clone(),
            &args.plugin_dir(),
        )?),
        ledger,
        runtime: Runtime::new(args, node),
        checks: checks.clone(),
        hung: Default::default(),
    });
    tasks.spawn(preparer.clone().keep_checked());
    tasks.spawn(preparer.clone().keep_repaired(lead.clone()));
    tasks.spawn(publish::run(api, offers, lead.clone(), checks.clone()));

    // The kubelet calls the newest instance, so beside another this one registers only if it works.
    tokio::select! {
        () = lead.gained() => {}
        () = checks.passing(&[Check::Slices, Check::Runtime, Check::Ledger]) => {}
        failure = first_failure(tasks) => failure?,
    }
    probes.watch_sockets(sockets.clone());
    Plugin::start(sockets, preparer, checks, tasks)
}

pub fn release(args: &Args, claim_uid: &str) -> Result<()> {
    Sockets::check_kubelet_dir(args)?;
    ensure!(
        open_ledger(args)?.lock()?.release(claim_uid)?,
        "this node holds nothing for claim UID {claim_uid}"
    );
    println!("released {claim_uid}");
    Ok(())
}

fn open_ledger(args: &Args) -> Result<Ledger> {
    let dir = args.plugin_dir();
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(Ledger::new(
        dir,
        SpecDir::new(args.cdi_dir.clone()),
        Checkpoint::new(args.node_root(), &args.kubelet_dir),
    ))
}

/// Outlasts an API server that is down, rather than crash-looping with it.
async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, ApiError> {
    loop {
        match attempt().await {
            Err(error) if error.is_transient() => {
                tracing::warn!(%error, "waiting for the API server")
            }
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}
