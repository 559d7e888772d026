//! Reads the sources, and keeps the ledger in step with them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::Client;
use polydra_families::Families;
use polydra_ledger::{HolderKind, Ledger};
use polydra_model::Host;
use polydra_proto::pod_resources::PodResources;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, timeout};

use super::device_nodes::NodeLookup;
use super::kubelet::{self, Checkpoint};
use super::outages::{Failures, Outages, Source};
use super::pending::{AllocateCall, PendingResponses};
use super::pods::PodFacts;
use super::snapshot::Snapshot;
use super::verdict::{self, KnownDevice, Readings};
use crate::args::Args;
use crate::engine::runtime::Runtime;
use crate::engine::runtime::containers::Containers;
use crate::state::inventory::Inventory;
use crate::state::pods::{NodePods, follow_node_pods};
use crate::state::serving::Role;
use crate::state::sources::Sources;
use crate::state::tasks::blocking;

/// The longest wait for each source.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(3);
/// The least time between two calls of PodResources, unless the node is tainted for a migration.
const POD_RESOURCES_INTERVAL: Duration = Duration::from_secs(10);

/// Finds out which pods hold which devices through a device plugin.
pub struct AllocationTracker {
    sources: Sources,
    families: Families,
    ledger: Arc<Ledger>,
    runtime: Arc<Runtime>,
    host: Host,
    node_root: Host,
    pod_resources_socket: PathBuf,
    device_plugin_dir: PathBuf,
    /// The watch begins when it is first needed. On a node that only ever had DRA, that is never.
    pods: NodePods<PodFacts>,
    start_pod_watch: Arc<Notify>,
    pending: PendingResponses,
    /// The [`Snapshot::in_use`] of the last snapshot that could be taken.
    last_in_use: watch::Sender<BTreeSet<String>>,
    /// When PodResources last answered. It is `None` after a failure.
    pod_resources_answered: Mutex<Option<Instant>>,
    memory: Mutex<Memory>,
}

/// What is kept from one snapshot to the next.
#[derive(Default)]
struct Memory {
    containers: Containers,
    /// The result of the last call of PodResources.
    pod_resources: Vec<PodResources>,
    /// The device nodes of each family, by its name.
    device_nodes: BTreeMap<&'static str, NodeLookup>,
    outages: Outages,
}

/// A snapshot, and how far it can be trusted.
struct Outcome {
    snapshot: Snapshot,
    /// Whether an `Allocate` response that is missing from the snapshot is known to be unused, so
    /// that its record can be removed from the ledger.
    shows_every_response: bool,
}

impl AllocationTracker {
    /// Returns the tracker, and the task that watches the node's pods for it.
    pub fn start(
        args: &Args,
        client: Client,
        sources: Sources,
        families: Families,
        ledger: Arc<Ledger>,
        runtime: Arc<Runtime>,
    ) -> (Arc<Self>, impl Future<Output = Result<()>> + use<>) {
        let node = sources.node.borrow().owner.name.clone();
        let known_families = families.clone();
        let (pods, follow_pods) =
            follow_node_pods(client, &node, move |pod| PodFacts::of(pod, &known_families));
        let start_pod_watch = Arc::new(Notify::new());
        let tracker = Self {
            sources,
            families,
            ledger,
            runtime,
            host: Host::new(&args.host_root),
            node_root: args.node_root(),
            pod_resources_socket: args.kubelet_dir.join("pod-resources/kubelet.sock"),
            device_plugin_dir: args.device_plugin_dir.clone(),
            pods,
            start_pod_watch: start_pod_watch.clone(),
            pending: PendingResponses::starting_now(),
            last_in_use: watch::Sender::default(),
            pod_resources_answered: Mutex::default(),
            memory: Mutex::default(),
        };
        let task = async move {
            start_pod_watch.notified().await;
            follow_pods.await;
            Ok(())
        };
        (Arc::new(tracker), task)
    }

    /// Returns the node's pods, and starts their watch if it is not running yet.
    pub fn watch_pods(&self) -> NodePods<PodFacts> {
        self.start_pod_watch.notify_one();
        self.pods.clone()
    }

    /// Notes that an `Allocate` call is in flight, until the result is dropped.
    pub fn begin_allocate_call(&self) -> AllocateCall {
        self.pending.begin_call()
    }

    /// Returns [`Snapshot::in_use`] as of now, or as of the last snapshot if none can be taken.
    ///
    /// It leaves the ledger alone and makes no call to the kubelet, so it is safe to use while the
    /// kubelet waits for us.
    pub async fn in_use(&self) -> BTreeSet<String> {
        match self.take_snapshot(None).await {
            Ok(outcome) => outcome.snapshot.in_use(),
            Err(_) => self.last_in_use.borrow().clone(),
        }
    }

    /// Takes a snapshot, and brings the ledger's records of pods and responses up to date with it.
    pub async fn update_ledger(&self) -> Result<Snapshot> {
        let began = Instant::now();
        let Outcome { snapshot, shows_every_response } =
            self.take_snapshot(self.call_pod_resources().await).await?;
        let (records, pending) = (snapshot.records(), self.pending.clone());
        if shows_every_response {
            let arriving = snapshot.pods.iter().filter(|pod| pod.is_arriving());
            pending.forget_settled(began, &arriving.map(|pod| pod.uid.clone()).collect());
        }
        let must_keep = move |uid: &str| {
            HolderKind::of(uid) == HolderKind::AllocateResponse
                && (!shows_every_response || pending.contains(uid))
        };
        self.ledger.locked(move |locked| locked.observe(records, must_keep)).await?;
        Ok(snapshot)
    }

    /// Calls PodResources, or returns `None` if no call is due or safe.
    ///
    /// A call during an admission, by our plugin or another, can make the kubelet forget the
    /// devices that it has just picked, and pick them again for the next pod.
    async fn call_pod_resources(&self) -> Option<Result<Vec<PodResources>>> {
        let mut answered = self.pod_resources_answered.lock().await;
        let is_tainted = self.sources.node.borrow().migrating_taint.is_some();
        if !is_tainted && answered.is_some_and(|time| time.elapsed() <= POD_RESOURCES_INTERVAL) {
            return None;
        }
        let (root, socket) = (self.node_root.clone(), self.pod_resources_socket.clone());
        let socket = blocking(move || root.resolve(&socket).map(|path| root.path(path))).await;
        // This is checked last, to leave a pod the least time in which to arrive unseen.
        let may_be_admitting = (self.watch_pods().cache.borrow().as_ref())
            .is_none_or(|pods| pods.values().any(PodFacts::is_arriving));
        if may_be_admitting {
            return None;
        }
        let call = async { timeout(SOURCE_TIMEOUT, kubelet::pod_resources(&socket?)).await? };
        let listed = call.await.context("cannot ask the kubelet for its PodResources");
        *answered = listed.is_ok().then(Instant::now);
        Some(listed)
    }

    /// Reads the other sources, and passes all readings to the verdict. `pod_resources` is `None`
    /// if PodResources was not called.
    async fn take_snapshot(
        &self,
        pod_resources: Option<Result<Vec<PodResources>>>,
    ) -> Result<Outcome> {
        let skipped = pod_resources.is_none().then_some(Source::PodResources);
        let mut failures = Failures::default();
        // The pods are read before the checkpoint, so that it has every pod that counts as
        // admitted.
        let pods = self.read_pods(&mut failures).await?;
        let mut memory = self.memory.lock().await;

        let dir = self.device_plugin_dir.clone();
        let checkpoint = blocking(move || Checkpoint::read(&dir)).await;
        let has_checkpoint = checkpoint.is_ok();
        let checkpoint = failures.or_default(Source::Checkpoint, checkpoint);
        if let Some(listed) = pod_resources {
            memory.pod_resources = failures.or_default(Source::PodResources, listed);
        }
        // An old reply of PodResources is better than none only if nothing else knows the IDs.
        let uses_pod_resources = skipped.is_none() || !has_checkpoint;
        let sandboxes = async {
            let channel = self.runtime.connect().await?;
            anyhow::Ok(timeout(SOURCE_TIMEOUT, memory.containers.list(channel)).await??)
        };
        let sandboxes = sandboxes.await.context("cannot ask the runtime for its containers");
        let records = self.ledger.records().await?.into_values().collect();
        let mut readings = Readings {
            pods,
            pod_resources: if uses_pod_resources { memory.pod_resources.clone() } else { vec![] },
            assignments: checkpoint.assignments,
            registered: checkpoint.registered,
            sandboxes: failures.or_default(Source::Runtime, sandboxes),
            records,
            is_partial: false,
        };

        let inventory = self.sources.inventory.borrow().for_holders();
        let pod_uids = readings.pods_identified_by_device_nodes();
        for (name, found) in inventory.discoveries().filter(|_| !pod_uids.is_empty()) {
            let Some(family) = self.families.named(name) else { continue };
            let lookup = memory.device_nodes.entry(name).or_default();
            let refreshed = lookup.refresh(&self.host, family, &found.devices, &pod_uids).await;
            failures.or_default(Source::DeviceNodes(name), refreshed);
        }
        readings.is_partial = memory.outages.update(&failures, skipped, Instant::now());

        let snapshot = Snapshot {
            allocations: verdict::allocations(&readings, &self.known_devices(&inventory, &memory)),
            pods: readings.pods,
            registered: readings.registered,
            source_failures: failures.into_messages(),
        };
        self.last_in_use.send_replace(snapshot.in_use());
        Ok(Outcome { snapshot, shows_every_response: has_checkpoint && !readings.is_partial })
    }

    /// Fails only if the pods have never been listed. During an outage it returns the last ones.
    async fn read_pods(&self, failures: &mut Failures) -> Result<Vec<PodFacts>> {
        let NodePods { mut cache, outage } = self.watch_pods();
        if let Some(cause) = &*outage.borrow() {
            failures.record(Source::Pods, &anyhow!("cannot watch the node's pods: {cause}"));
        }
        let listed = timeout(SOURCE_TIMEOUT, cache.wait_for(Option::is_some)).await.ok();
        let pods = listed.and_then(|pods| Some(pods.ok()?.as_ref()?.values().cloned().collect()));
        pods.context("cannot list the node's pods")
    }

    fn known_devices<'a>(
        &'a self,
        inventory: &'a Inventory,
        memory: &'a Memory,
    ) -> Vec<KnownDevice<'a>> {
        let mut known = Vec::new();
        for (name, found) in inventory.discoveries() {
            let Some(family) = self.families.named(name) else { continue };
            let lookup = memory.device_nodes.get(name);
            let is_left_to_vendor = self.sources.serving.borrow().role(name) == Some(Role::Off);
            known.extend(found.devices.iter().map(|device| KnownDevice {
                vendor_plugin: family.vendor_plugin(),
                device,
                nodes: lookup.map_or(&[], |lookup| lookup.nodes_of(&device.name)),
                is_left_to_vendor,
            }));
        }
        known
    }
}
