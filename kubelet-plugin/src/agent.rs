//! Starts the agent's tasks in stages, and stops them all when one ends or a signal arrives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::Client;
use polydra_api::node_status::Repair;
use polydra_families::Families;
use polydra_kubernetes::ResourceApi;
use polydra_ledger::Ledger;
use polydra_model::Host;
use polydra_slices::Publisher;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::args::Args;
use crate::device_plugin::allocations::AllocationTracker;
use crate::device_plugin::{self, Allocator};
use crate::discovery::health::{HealthMonitor, Store};
use crate::discovery::rounds::Rounds;
use crate::discovery::scanner::Scanner;
use crate::discovery::{config, dra_api, node, wakeups};
use crate::dra::binding::{Binder, families_to_wait_for};
use crate::dra::{Plugin, Sockets, kubelet_gate, publish};
use crate::election::{self, predecessor, proof};
use crate::engine::cdi::Builder;
use crate::engine::failed_holders::FailedHolders;
use crate::engine::limits::{Limiter, Meter};
use crate::engine::runtime::Runtime;
use crate::engine::{Engine, EngineParts, partitions, reset};
use crate::migration::{self, Applier, Observer, Reconciler};
use crate::startup::{first_state, open_ledger, retry_transient};
use crate::state::checks::{Check, Checks};
use crate::state::claim_statuses::ClaimStatuses;
use crate::state::dra_api::DraApi;
use crate::state::events::Events;
use crate::state::inventory::Inventory;
use crate::state::leader::Leader;
use crate::state::node::NodeFacts;
use crate::state::serving::Serving;
use crate::state::sources::Sources;
use crate::state::tasks::{Tasks, blocking};
use crate::status;
use crate::status::http::{self, Probes, Token};
use crate::status::metrics::{self, Accounts, Exporter};
use crate::status::telemetry::Telemetry;
use crate::upgrade::UpgradeEvictor;

/// What the agent has before it reaches the cluster.
struct Local<'a> {
    args: &'a Args,
    host: Host,
    families: Families,
    checks: Arc<Checks>,
    ledger: Arc<Ledger>,
    probes: Arc<Probes>,
}

/// What the agent has once it has read its Node.
struct Cluster {
    client: Client,
    node: watch::Receiver<NodeFacts>,
    dra: DraApi,
    leader: Leader,
    events: Events,
    sockets: Sockets,
    serving: watch::Sender<Serving>,
}

/// Everything that the later stages hand to their tasks.
struct Agent<'a> {
    local: Local<'a>,
    cluster: Cluster,
    sources: Sources,
    inventory: watch::Sender<Inventory>,
    upgrading: watch::Sender<BTreeSet<&'static str>>,
    repairs: watch::Sender<BTreeMap<String, Repair>>,
    /// A change makes every family discover again.
    rescan: watch::Sender<()>,
    runtime: Arc<Runtime>,
}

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

/// Returns once the DRA plugin is serving, which on a node that does not need DRA is never.
async fn start(args: &Args, config: config::Source, tasks: &mut Tasks) -> Result<Plugin> {
    let node_name = args.node_name.as_deref().context("--node-name is required")?;
    let local = Local::start(args, tasks).await?;
    let cluster = local.join_cluster(node_name, tasks).await?;
    let agent = Agent::new(local, cluster, config, tasks);
    let builder = agent.read_ledger_and_install_hook().await?;
    agent.start_upgrades(tasks);
    agent.start_discovery(tasks);
    agent.start_status(tasks);
    let engine = agent.start_engine(builder, tasks);
    agent.start_mending(tasks);
    agent.start_device_plugins_and_migration(engine.clone(), tasks);
    agent.start_dra(engine, tasks).await
}

impl<'a> Local<'a> {
    /// The probes are served first, so that an agent that waits for the API server can say so.
    async fn start(args: &'a Args, tasks: &mut Tasks) -> Result<Self> {
        Sockets::check_kubelet_dir(args)?;
        let checks = Arc::new(Checks::default());
        let ledger = Arc::new(open_ledger(args)?);
        let announcing = ledger.clone();
        tasks.spawn(
            "ledger announcements",
            async move { announcing.keep_waking_subscribers().await },
        );
        let token = Token(args.token_file.clone());
        let probes = Arc::new(Probes::new(checks.clone(), ledger.clone(), token));
        if let Some(addresses) = args.http_address.clone() {
            tasks.spawn("HTTP server", http::listen(addresses.0, probes.clone()).await?);
        }
        let (host, families) = (Host::new(&args.host_root), Families::new(&args.families));
        Ok(Self { args, host, families, checks, ledger, probes })
    }

    /// Reads the Node and the cluster's DRA API, keeps both current, and enters the election.
    async fn join_cluster(&self, node_name: &str, tasks: &mut Tasks) -> Result<Cluster> {
        let args = self.args;
        let client = Client::try_default()
            .await
            .map(metrics::timing_slice_writes)
            .context("cannot find the cluster; run in a pod or set KUBECONFIG")?;
        let facts = retry_transient(|| node::get_registered(client.clone(), node_name))
            .await
            .context("cannot read the Node that --node-name names")?;
        let discovered = retry_transient(|| dra_api::discover(client.clone(), &facts)).await?;
        let stored = first_state(args, &facts, &discovered.dra, &self.ledger).await?;
        let serving = watch::Sender::new(Serving::provisional(stored));
        tracing::info!(
            node = node_name,
            mode = serving.borrow().mode().as_str(),
            api = discovered.dra.as_ref().ok().map(|dra| dra.api.version().name()),
            version = env!("CARGO_PKG_VERSION"),
            "starting"
        );
        let sockets = Sockets::choose(args, &facts.kubelet_version)?;

        let (facts, watch_node) = node::follow(client.clone(), facts);
        let node = facts.subscribe();
        tasks.spawn("Node watch", watch_node);
        tasks.spawn("kubelet feature gate", kubelet_gate::follow(args, facts));
        let (dra, discover_api) = dra_api::follow(client.clone(), node.clone(), discovered);
        tasks.spawn("DRA API discovery", discover_api);

        let leader = self.enter_election(&client, node_name, tasks);
        let clean_up = sockets.clone().remove_abandoned_when_elected(leader.clone());
        tasks.spawn("socket cleanup", clean_up);
        let (events, queue) = Events::channel();
        let write_events =
            status::write_events(client.clone(), queue, node.clone(), leader.clone());
        tasks.spawn("events", write_events);
        Ok(Cluster { client, node, dra, leader, events, sockets, serving })
    }

    fn enter_election(&self, client: &Client, node_name: &str, tasks: &mut Tasks) -> Leader {
        let is_eligible = predecessor::wait_to_replace(
            client.clone(),
            node_name.to_owned(),
            self.args.pod_name.clone(),
            self.checks.clone(),
        );
        let (leader, compete) = election::compete(&self.args.plugin_dir(), is_eligible);
        tasks.spawn("leader election", compete);
        if let Some(pod) = self.args.pod_name.clone() {
            let mark = proof::mark_when_ready(client.clone(), pod, self.checks.clone());
            tasks.spawn("pod condition", mark);
        }
        leader
    }
}

impl<'a> Agent<'a> {
    /// Starts to follow the config, and makes the channels that the tasks share.
    fn new(local: Local<'a>, cluster: Cluster, config: config::Source, tasks: &mut Tasks) -> Self {
        let (config, reload) = config.follow(
            cluster.node.clone(),
            local.families.clone(),
            cluster.leader.clone(),
            cluster.events.clone(),
            local.checks.clone(),
        );
        tasks.spawn("config reload", reload);
        let inventory = watch::Sender::new(Inventory::new(&local.families));
        let upgrading = watch::Sender::new(BTreeSet::new());
        let repairs = watch::Sender::new(BTreeMap::new());
        let sources = Sources {
            node: cluster.node.clone(),
            config,
            inventory: inventory.subscribe(),
            holders: local.ledger.holders(),
            has_claims: local.ledger.has_claims(),
            serving: cluster.serving.subscribe(),
            upgrading: upgrading.subscribe(),
            repairs: repairs.subscribe(),
        };
        let runtime = Arc::new(Runtime::new(local.args, cluster.node.clone()));
        Self {
            local,
            cluster,
            sources,
            inventory,
            upgrading,
            repairs,
            rescan: watch::Sender::new(()),
            runtime,
        }
    }

    /// This comes before the tasks that offer devices, because what is held decides what is
    /// offered, and because an agent whose hook is damaged must not offer anything.
    async fn read_ledger_and_install_hook(&self) -> Result<Builder> {
        let Local { args, host, families, ledger, .. } = &self.local;
        let (host, families, ledger) = (host.clone(), families.clone(), ledger.clone());
        let (runtime_root, plugin_dir) = (args.cdi_host_root.clone(), args.plugin_dir());
        blocking(move || {
            // A ledger that cannot be read shows in its readiness check.
            drop(ledger.lock());
            Builder::new(host, families, runtime_root, &plugin_dir)
        })
        .await
    }

    fn start_upgrades(&self, tasks: &mut Tasks) {
        let evictor = UpgradeEvictor {
            client: self.cluster.client.clone(),
            host: self.local.host.clone(),
            families: self.local.families.clone(),
            sources: self.sources.clone(),
            rules: self.local.args.eviction_rules.clone(),
            leader: self.cluster.leader.clone(),
            events: self.cluster.events.clone(),
            upgrading: self.upgrading.clone(),
        };
        tasks.spawn("driver upgrades", evictor.run());
    }

    fn start_discovery(&self, tasks: &mut Tasks) {
        let Local { args, host, families, .. } = &self.local;
        let Cluster { leader, events, .. } = &self.cluster;
        tasks.spawn("uevents", wakeups::uevents(self.rescan.clone()));
        let scanner = Scanner {
            inventory: self.inventory.clone(),
            journal: partitions::journal(&args.plugin_dir()),
            sources: self.sources.clone(),
            rescan: self.rescan.clone(),
            rounds: Arc::new(Rounds::new(host, Duration::from_secs(args.discovery_interval))),
            deadline: args.families.discovery_deadline(),
        };
        let recovery_delay = Duration::from_secs(args.recovery_delay);
        for family in families.iter() {
            let store = Store::new(&args.plugin_dir(), family.name(), host.clone());
            let health = HealthMonitor::new(recovery_delay, store, leader.clone(), events.clone());
            let scan = scanner.clone().scan(family.clone(), health);
            tasks.spawn(&format!("{} discovery", family.name()), scan);
        }
    }

    fn start_status(&self, tasks: &mut Tasks) {
        let Local { args, host, families, checks, probes, .. } = &self.local;
        let (Cluster { client, dra, leader, .. }, sources) = (&self.cluster, &self.sources);
        let (telemetry, sample) = Telemetry::start(
            host.clone(),
            families.clone(),
            sources.clone(),
            Meter::new(&args.plugin_dir()),
            args.useful_when(),
            leader.clone(),
        );
        tasks.spawn("telemetry", sample);
        let accounts = Accounts::new(&args.plugin_dir(), host.clone(), dra.clone());
        let (exporter, account) = Exporter::start(
            client.clone(),
            sources.clone(),
            telemetry.clone(),
            leader.clone(),
            accounts,
        );
        tasks.spawn("metrics", account);
        probes.export(exporter);

        let keep_labels = status::labels::keep(
            client.clone(),
            sources.clone(),
            host.clone(),
            partitions::journal(&args.plugin_dir()),
            leader.clone(),
        );
        tasks.spawn("Node labels", keep_labels);
        let keep_status = status::keep_accelerator_node(
            client.clone(),
            sources.clone(),
            checks.clone(),
            telemetry,
            host.clone(),
            leader.clone(),
        );
        tasks.spawn("AcceleratorNode", keep_status);
    }

    fn start_engine(&self, builder: Builder, tasks: &mut Tasks) -> Arc<Engine> {
        let Local { args, host, families, checks, ledger, .. } = &self.local;
        let (Cluster { dra, leader, .. }, sources) = (&self.cluster, &self.sources);
        let (claim_statuses, queue) = ClaimStatuses::channel();
        let write_statuses = status::write_claim_statuses(queue, dra.clone(), sources.clone());
        tasks.spawn("claim status", write_statuses);

        let partitions = partitions::Reconciler::new(
            host.clone(),
            families.clone(),
            sources.clone(),
            ledger.clone(),
            self.rescan.clone(),
            &args.plugin_dir(),
        );
        let reconcile =
            partitions.clone().keep_reconciled(dra.clone(), self.inventory.clone(), leader.clone());
        tasks.spawn("partitions", reconcile);
        let withholding = partitions::Withholding::default();
        tasks.spawn("withholding", withholding.clone().keep_reported(self.inventory.clone()));

        let (inventory, dir) = (sources.inventory.clone(), args.plugin_dir());
        let (host, runtime) = (host.clone(), self.runtime.clone());
        let limiter =
            Limiter::new(host, families.clone(), inventory, leader.clone(), runtime, &dir);
        tasks.spawn("limit requests", limiter.clone().answer_hooks());
        tasks.spawn("limit upkeep", limiter.clone().keep_up());

        let parts = EngineParts {
            dra: dra.clone(),
            sources: sources.clone(),
            ledger: ledger.clone(),
            builder,
            partitions,
            withholding,
            limiter,
            runtime: self.runtime.clone(),
            checks: checks.clone(),
            claim_statuses,
        };
        let engine = Arc::new(Engine::new(args, parts));
        tasks.spawn("runtime check", engine.clone().keep_checked());
        let repair = engine.clone().keep_repaired(self.inventory.clone(), leader.clone());
        tasks.spawn("CDI repair", repair);
        tasks.spawn("channel daemon", engine.clone().keep_channel_daemon(leader.clone()));
        engine
    }

    fn start_mending(&self, tasks: &mut Tasks) {
        let Local { args, families, ledger, .. } = &self.local;
        let (Cluster { client, dra, leader, events, .. }, sources) = (&self.cluster, &self.sources);
        let failed_holders = FailedHolders {
            client: client.clone(),
            dra: dra.clone(),
            sources: sources.clone(),
            leader: leader.clone(),
        };
        tasks.spawn("pods of failed devices", failed_holders.run());
        let (node, repairs) = (sources.node.clone(), sources.repairs.clone());
        tasks.spawn("Node conditions", status::keep_conditions(client.clone(), node, repairs));
        let procedure = reset::Procedure::new(
            args,
            families.clone(),
            sources.clone(),
            ledger.clone(),
            events.clone(),
            self.rescan.clone(),
        );
        tasks.spawn("resets", reset::keep_mended(procedure, self.repairs.clone(), leader.clone()));
    }

    fn start_device_plugins_and_migration(&self, engine: Arc<Engine>, tasks: &mut Tasks) {
        let Local { args, families, checks, ledger, .. } = &self.local;
        let Cluster { client, dra, leader, events, serving, .. } = &self.cluster;
        let (sources, runtime) = (&self.sources, &self.runtime);
        let (tracker, watch_pods) = AllocationTracker::start(
            args,
            client.clone(),
            sources.clone(),
            families.clone(),
            ledger.clone(),
            runtime.clone(),
        );
        tasks.spawn("pod watch", watch_pods);
        let registrations = watch::Sender::default();
        let inputs = migration::Inputs {
            sources: sources.clone(),
            dra: dra.clone(),
            runtime: runtime.clone(),
            checks: checks.clone(),
            tracker: tracker.clone(),
            registrations: registrations.subscribe(),
        };
        let observer = Observer::new(args, client.clone(), families.clone(), inputs);
        let applier =
            Applier::new(args, client.clone(), engine.clone(), serving.clone(), events.clone());
        let reconciler = Reconciler::new(args, families.clone(), observer, applier);
        tasks.spawn("migration", reconciler.run(leader.clone()));
        let allocator = Arc::new(Allocator {
            engine,
            runtime: runtime.clone(),
            runtime_root: args.cdi_host_root.clone(),
            sources: sources.clone(),
            families: families.clone(),
            tracker,
        });
        let dir = args.device_plugin_dir.clone();
        let records = device_plugin::record_pods(
            client.clone(),
            dir.clone(),
            sources.clone(),
            leader.clone(),
        );
        tasks.spawn("allocation records", records);
        let run =
            device_plugin::run(dir, sources.clone(), allocator, checks.clone(), registrations);
        tasks.spawn("device plugins", run);
    }

    /// Waits until the node needs DRA and the cluster has it. Then it publishes the devices, and
    /// registers with the kubelet.
    async fn start_dra(self, engine: Arc<Engine>, tasks: &mut Tasks) -> Result<Plugin> {
        let (Local { args, families, checks, probes, .. }, sources) = (self.local, self.sources);
        let Cluster { client, dra, leader, sockets, .. } = self.cluster;
        // A node that has only a device plugin must be ready whatever its kubelet thinks of DRA.
        let dra_checks = [Check::Registration, Check::Slices];
        if !sources.needs_dra() || dra.borrow().is_err() {
            dra_checks.into_iter().for_each(|check| checks.pass(check));
        }
        let api = tokio::select! {
            api = dra_needed_and_served(sources.clone(), dra) => api?,
            failure = tasks.first_failure() => match failure? {},
        };
        dra_checks.into_iter().for_each(|check| checks.unset(check));
        let awaited = args.binding_conditions.then(|| families_to_wait_for(&families));
        let publisher =
            Publisher::new(api.clone()).with_binding_conditions(awaited.unwrap_or_default());
        let node = sources.node.borrow().owner.name.clone();
        let binder = Binder { client, api, node, engine: engine.clone() };
        tasks.spawn("binding", binder.run(publisher.has_used_binding_conditions(), leader.clone()));
        let publish = publish::run(publisher, sources.clone(), self.inventory, checks.clone());
        tasks.spawn("ResourceSlices", publish);

        // The kubelet calls the instance that registered last. So while another agent is the
        // leader, this one registers only after it has shown that it works.
        tokio::select! {
            () = leader.elected() => {}
            () = checks.passing(&Check::BEFORE_SERVING) => {}
            failure = tasks.first_failure() => match failure? {},
        }
        tasks.spawn("hook requests", engine.clone().answer_hooks());
        let plugin = Plugin::start(sockets.clone(), engine, sources, checks, tasks).await?;
        probes.watch_sockets(sockets);
        Ok(plugin)
    }
}

async fn dra_needed_and_served(mut sources: Sources, mut dra: DraApi) -> Result<ResourceApi> {
    while !sources.needs_dra() {
        sources.changed().await?;
    }
    let served = dra.wait_for(Result::is_ok).await?.clone();
    Ok(served?.api)
}
