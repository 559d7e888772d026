//! Starts the agent's tasks, and ends with the first of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use polydra_families::Families;
use polydra_model::Host;
use polydra_slices::ResourceApi;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::args::Args;
use crate::device_plugin::holding::Surveyor;
use crate::device_plugin::{self, Allocator};
use crate::discovery::health::{HealthMonitor, Store};
use crate::discovery::rounds::Rounds;
use crate::discovery::scanner::Scanner;
use crate::discovery::{config, dra_api, node, wakeups};
use crate::dra::publish;
use crate::dra::{Plugin, Sockets};
use crate::election::{self, predecessor};
use crate::engine::cdi::Builder;
use crate::engine::hardware::{self, Arranger};
use crate::engine::prepare::Preparer;
use crate::engine::runtime::Runtime;
use crate::migration::Conductor;
use crate::startup::{first_state, open_ledger, patiently};
use crate::state::checks::{Check, Checks};
use crate::state::claim_statuses::ClaimStatuses;
use crate::state::dra_api::DraApi;
use crate::state::events::Events;
use crate::state::inventory::Inventory;
use crate::state::serving::Serving;
use crate::state::sources::Sources;
use crate::state::tasks::Tasks;
use crate::status;
use crate::status::http;
use crate::status::http::Token;
use crate::status::metrics::{self, Exporter};
use crate::status::telemetry::Telemetry;
use crate::upgrade::UpgradeEvictor;

pub async fn run(args: Args) -> Result<()> {
    let config = config::Source::open(args.config.clone(), &args.plugin_dir());
    ensure!(
        args.host_root.is_dir(),
        "--host-root {}: expected a directory",
        args.host_root.display()
    );
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut tasks = Tasks::default();
    let mut plugin = None;
    let work = async {
        plugin = Some(start(&args, config, &mut tasks).await?);
        match tasks.first_failure().await? {}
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

async fn start(args: &Args, config: config::Source, tasks: &mut Tasks) -> Result<Plugin> {
    let node_name = args.node_name.clone().context("--node-name is required")?;
    Sockets::check_kubelet_dir(args)?;
    let checks = Arc::new(Checks::default());
    let ledger = Arc::new(open_ledger(args)?);
    tasks.spawn("ledger announcements", {
        let ledger = ledger.clone();
        async move { ledger.keep_waking_subscribers().await }
    });
    let token = Token(args.token_file.clone());
    let probes = Arc::new(http::Probes::new(checks.clone(), ledger.clone(), token));
    if let Some(addresses) = args.http_address.clone() {
        tasks.spawn("HTTP server", http::listen(addresses.0, probes.clone()).await?);
    }

    let client = kube::Client::try_default()
        .await
        .map(metrics::timing_slice_writes)
        .context("cannot find the cluster; run in a pod or set KUBECONFIG")?;

    let facts = patiently(|| node::get_registered(client.clone(), &node_name))
        .await
        .context("cannot read the Node that --node-name names")?;
    let discovered = patiently(|| dra_api::discover(client.clone(), &facts)).await?;
    let dra = &discovered.dra;
    let serving =
        watch::Sender::new(Serving::provisional(first_state(args, &facts, dra, &ledger).await?));
    let api = dra.as_ref().ok().map(|dra| dra.api.version().name());
    tracing::info!(
        node = node_name,
        mode = serving.borrow().mode().as_str(),
        api,
        version = env!("CARGO_PKG_VERSION"),
        "starting"
    );
    let sockets = Sockets::choose(args, &facts.kubelet_version)?;
    let (facts, follow) = node::follow(client.clone(), facts);
    let node = facts.subscribe();
    tasks.spawn("Node watch", follow);
    tasks.spawn("kubelet feature gate", crate::dra::kubelet_gate::follow(args, facts));
    let (mut dra, follow) = dra_api::follow(client.clone(), node.clone(), discovered);
    tasks.spawn("DRA API discovery", follow);
    let is_eligible = predecessor::wait_to_replace(
        client.clone(),
        node_name.clone(),
        args.pod_name.clone(),
        checks.clone(),
    );
    let (leader, seek) = election::compete(&args.plugin_dir(), is_eligible);
    tasks.spawn("leader election", seek);
    tasks.spawn("socket cleanup", sockets.clone().sweep_on_leading(leader.clone()));
    let (events, queue) = Events::channel();
    tasks
        .spawn("events", status::write_events(client.clone(), queue, node.clone(), leader.clone()));

    let (host, families) = (Host::new(&args.host_root), Families::new(&args.families));
    let (config, reload) = config.follow(
        node.clone(),
        families.clone(),
        leader.clone(),
        events.clone(),
        checks.clone(),
    );
    tasks.spawn("config reload", reload);
    // What is held decides what is offered. A ledger that will not open shows in its check.
    let (holders, unread) = (ledger.holders(), ledger.clone());
    spawn_blocking(move || drop(unread.lock())).await?;
    let inventory = watch::Sender::new(Inventory::new(&families));
    let upgrading = watch::Sender::new(BTreeSet::new());
    let sources = Sources {
        node: node.clone(),
        config,
        inventory: inventory.subscribe(),
        holders,
        has_claims: ledger.has_claims(),
        serving: serving.subscribe(),
        upgrading: upgrading.subscribe(),
    };
    let evictor = UpgradeEvictor {
        client: client.clone(),
        host: host.clone(),
        families: families.clone(),
        sources: sources.clone(),
        rules: args.eviction_rules.clone(),
        leader: leader.clone(),
        events: events.clone(),
        upgrading,
    };
    tasks.spawn("driver upgrades", evictor.run());

    let (uevents, listen) = wakeups::uevents();
    tasks.spawn("uevents", listen);
    let scanner = Scanner {
        inventory: inventory.clone(),
        journal: hardware::notebook(&args.plugin_dir()),
        sources: sources.clone(),
        uevents,
        rounds: Arc::new(Rounds::new(&host, Duration::from_secs(args.discovery_interval))),
        deadline: args.families.discovery_deadline(),
    };
    for family in families.iter() {
        let store = Store::new(&args.plugin_dir(), family.name(), host.clone());
        let health = HealthMonitor::new(
            Duration::from_secs(args.recovery_delay),
            store,
            leader.clone(),
            events.clone(),
        );
        tasks.spawn(
            &format!("{} discovery", family.name()),
            scanner.clone().scan(family.clone(), health),
        );
    }

    let (telemetry, sample) = Telemetry::start(
        host.clone(),
        families.clone(),
        sources.clone(),
        args.useful_when(),
        leader.clone(),
    );
    tasks.spawn("telemetry", sample);
    let (exporter, account) =
        Exporter::start(client.clone(), sources.clone(), telemetry.clone(), leader.clone());
    tasks.spawn("metrics", account);
    probes.export(exporter);

    tasks.spawn(
        "Node labels",
        status::labels::keep(client.clone(), sources.clone(), leader.clone()),
    );
    tasks.spawn(
        "AcceleratorNode",
        status::keep_accelerator_node(
            client.clone(),
            sources.clone(),
            checks.clone(),
            telemetry,
            host.clone(),
            leader.clone(),
        ),
    );

    let (statuses, queue) = ClaimStatuses::channel();
    tasks.spawn("claim status", status::write_claim_statuses(queue, dra.clone(), sources.clone()));
    let builder =
        Arc::new(Builder::new(host, families, args.cdi_host_root.clone(), &args.plugin_dir())?);
    let arranger =
        Arranger::new(sources.clone(), builder.clone(), ledger.clone(), &args.plugin_dir());
    tasks
        .spawn("partitions", arranger.clone().keep(dra.clone(), inventory.clone(), leader.clone()));
    let preparer = Arc::new(Preparer {
        dra: dra.clone(),
        sources: sources.clone(),
        builder,
        ledger,
        specs: crate::engine::cdi::SpecDir::new(args.cdi_dir.clone()),
        arranger,
        runtime: Runtime::new(args, node),
        checks: checks.clone(),
        statuses,
        device_metadata: args.device_metadata,
        hung: Default::default(),
    });
    tasks.spawn("runtime check", preparer.clone().keep_checked());
    tasks.spawn("CDI repair", preparer.clone().keep_repaired(inventory.clone(), leader.clone()));
    let (surveyor, watch_pods) = Surveyor::start(args, client.clone(), preparer.clone());
    tasks.spawn("pod watch", watch_pods);
    let (registers, registered) = watch::channel(device_plugin::Registered::new());
    let conductor = Conductor::new(
        args,
        client,
        (preparer.clone(), surveyor.clone()),
        serving,
        registered,
        events,
    );
    tasks.spawn("migration", conductor.run(leader.clone()));
    let allocator = Arc::new(Allocator { preparer: preparer.clone(), surveyor });
    tasks.spawn(
        "device plugins",
        device_plugin::run(args.device_plugin_dir.clone(), allocator, checks.clone(), registers),
    );

    // A node that has only a device plugin must be ready whatever its kubelet thinks of DRA.
    let dra_checks = [Check::Registration, Check::Slices];
    if !sources.needs_dra() || dra.borrow().is_err() {
        dra_checks.into_iter().for_each(|check| checks.pass(check));
    }
    let api = tokio::select! {
        api = dra_is_needed(sources.clone(), &mut dra) => api?,
        failure = tasks.first_failure() => return failure.map(|never| match never {}),
    };
    dra_checks.into_iter().for_each(|check| checks.unset(check));
    tasks.spawn("ResourceSlices", publish::run(api, sources, inventory, checks.clone()));

    // The kubelet calls the newest instance, so beside another this one registers only if it works.
    tokio::select! {
        () = leader.elected() => {}
        () = checks.passing(&Check::BEFORE_SERVING) => {}
        failure = tasks.first_failure() => match failure? {},
    }
    tasks.spawn("hook requests", preparer.clone().answer_hooks());
    probes.watch_sockets(sockets.clone());
    Plugin::start(sockets, preparer, checks, tasks)
}

async fn dra_is_needed(mut sources: Sources, dra: &mut DraApi) -> Result<ResourceApi> {
    while !sources.needs_dra() {
        sources.changed().await?;
    }
    let dra = dra.wait_for(Result::is_ok).await?.clone();
    Ok(dra.map_err(|cause| anyhow!(cause))?.api)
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
