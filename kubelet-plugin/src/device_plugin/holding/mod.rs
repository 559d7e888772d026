//! Who holds devices through a device plugin, ours or a vendor's. That API has no release call, so
//! this asks four witnesses, each of which misses something, and writes the result in the ledger.
//!
//! ```text
//! the node's pods ──────────┐
//! PodResources ─────────────┤
//! the kubelet's checkpoint ─┼─► verdict ─► Survey ─► ledger
//! the runtime's containers ─┘
//! ```

mod answers;
mod kubelet;
mod nodes;
mod pods;
mod shares;
mod silence;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::Client;
use polydra_model::Host;
use polydra_proto::pod_resources::PodResources;
use polydra_slices::{Mirror, Outage};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, timeout};

pub use kubelet::Assignment;
pub use pods::PodFacts;
pub use verdict::Holding;

use crate::args::Args;
use crate::engine::runtime::{Runtime, containers};
use crate::state::serving::Role;
use crate::state::sources::Sources;
use answers::Answers;
use polydra_ledger::replicas;
use polydra_ledger::{HolderKind, Record};
use silence::{Gaps, Silences, Source};
use verdict::{Evidence, Known};

const DEADLINE: Duration = Duration::from_secs(3);
const BETWEEN_CALLS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    pub holdings: BTreeMap<String, Holding>,
    pub pods: Vec<PodFacts>,
    /// As in the kubelet's checkpoint.
    pub registered: BTreeMap<String, Vec<String>>,
    /// Why a witness is silent.
    pub gaps: Vec<String>,
}

impl Survey {
    pub fn assignments(&self) -> impl Iterator<Item = &(Assignment, BTreeSet<String>)> {
        self.holdings.values().flat_map(|holding| &holding.assignments)
    }

    /// Those that another plugin answered.
    pub fn foreign(&self) -> impl Iterator<Item = &(Assignment, BTreeSet<String>)> {
        self.assignments().filter(|(assignment, _)| assignment.ours.is_none())
    }

    /// The devices and replicas that no new pod may have, whatever the kubelet thinks.
    pub fn in_use(&self) -> BTreeSet<String> {
        self.holdings.values().flat_map(Holding::in_use).collect()
    }
}

pub struct Surveyor {
    sources: Sources,
    families: polydra_families::Families,
    ledger: Arc<polydra_ledger::Ledger>,
    runtime: Arc<Runtime>,
    host: Host,
    node_root: Host,
    pod_resources: PathBuf,
    device_plugin_dir: PathBuf,
    /// Watched from the first survey on, which a node that only ever had DRA never makes.
    pods: Mirror<PodFacts>,
    pods_wanted: Arc<Notify>,
    pods_outage: Outage,
    pub answers: Answers,
    /// [`Survey::in_use`] of the last survey that succeeded.
    last_in_use: watch::Sender<BTreeSet<String>>,
    asked_kubelet: Mutex<Option<Instant>>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    containers: containers::Containers,
    listed: Vec<PodResources>,
    /// By family.
    nodes: BTreeMap<&'static str, nodes::Lookup>,
    silences: Silences,
}

impl Surveyor {
    /// Also returns the task that watches the node's pods.
    pub fn start(
        args: &Args,
        client: Client,
        sources: Sources,
        families: polydra_families::Families,
        ledger: Arc<polydra_ledger::Ledger>,
        runtime: Arc<Runtime>,
    ) -> (Arc<Self>, impl Future<Output = Result<()>> + use<>) {
        let node = sources.node.borrow().owner.name.clone();
        let (pods, pods_outage, follow) = pods::follow(client, &node, families.clone());
        let pods_wanted = Arc::new(Notify::new());
        let surveyor = Self {
            sources,
            families,
            ledger,
            runtime,
            host: Host::new(&args.host_root),
            node_root: args.node_root(),
            pod_resources: args.kubelet_dir.join("pod-resources/kubelet.sock"),
            device_plugin_dir: args.device_plugin_dir.clone(),
            pods,
            pods_wanted: pods_wanted.clone(),
            pods_outage,
            answers: Answers::starting_now(),
            last_in_use: watch::Sender::default(),
            asked_kubelet: Mutex::default(),
            memory: Mutex::default(),
        };
        let task = async move {
            pods_wanted.notified().await;
            follow.await;
            Ok(())
        };
        (Arc::new(surveyor), task)
    }

    pub fn pods(&self) -> Mirror<PodFacts> {
        self.pods_wanted.notify_one();
        self.pods.clone()
    }

    pub fn is_pod_watch_down(&self) -> bool {
        self.pods_outage.borrow().is_some()
    }

    /// [`Survey::in_use`] as of now, or as of the last survey if none can be made. It changes
    /// nothing and makes no call to the kubelet, so it is safe while that waits for us.
    pub async fn in_use(&self) -> BTreeSet<String> {
        match self.look(None).await {
            Ok((survey, _)) => survey.in_use(),
            Err(_) => self.last_in_use.borrow().clone(),
        }
    }

    /// Also brings the ledger up to date.
    pub async fn survey(&self) -> Result<Survey> {
        let began = Instant::now();
        let (survey, knows_answers) = self.look(self.ask_kubelet().await).await?;

        let pods = survey.holdings.iter().filter(|(_, holding)| !holding.devices.is_empty());
        let pods = pods.map(|(uid, own)| {
            let whole = Record::of_pod(uid, &own.namespace, &own.name, &own.devices);
            replicas::with_shares(whole, &own.shares)
        });
        let answers = (survey.assignments()).filter_map(|(own, _)| {
            Some(replicas::response_record(own.ours.as_ref()?, &own.shares))
        });
        let wanted: Vec<_> = pods.chain(answers).collect();
        let answers = self.answers.clone();
        if knows_answers {
            let arriving = survey.pods.iter().filter(|pod| pod.is_arriving());
            answers.settle(began, &arriving.map(|pod| pod.uid.clone()).collect());
        }
        let is_expected = move |uid: &str| {
            HolderKind::of(uid) == HolderKind::AllocateResponse
                && (!knows_answers || answers.is_pending(uid))
        };
        self.ledger.locked(move |locked| locked.observe(wanted, is_expected)).await?;
        Ok(survey)
    }

    /// `None` if this is not the time. A call during an admission, ours or another plugin's, can
    /// make the kubelet forget the devices that it has just picked and pick them again.
    async fn ask_kubelet(&self) -> Option<Result<Vec<PodResources>>> {
        let mut asked = self.asked_kubelet.lock().await;
        let is_tainted = self.sources.node.borrow().migrating_taint.is_some();
        let is_due = is_tainted || asked.is_none_or(|time| time.elapsed() > BETWEEN_CALLS);
        let is_arriving = self
            .pods()
            .borrow()
            .as_ref()
            .is_none_or(|pods| pods.values().any(PodFacts::is_arriving));
        if is_arriving || !is_due {
            return None;
        }
        let listed = async {
            let socket = self.node_root.path(self.node_root.resolve(&self.pod_resources)?);
            timeout(DEADLINE, kubelet::pod_resources(&socket)).await?
        };
        let listed = listed.await.context("cannot ask the kubelet for its PodResources");
        *asked = listed.is_ok().then(Instant::now);
        Some(listed)
    }

    /// Also whether an answer that it did not see is known to be over.
    async fn look(&self, listed: Option<Result<Vec<PodResources>>>) -> Result<(Survey, bool)> {
        let is_full = listed.is_some();
        let (outage, mut mirror) = (self.pods_outage.borrow().clone(), self.pods());
        let pods = timeout(DEADLINE, mirror.wait_for(Option::is_some))
            .await
            .ok()
            .and_then(|pods| Some(pods.ok()?.as_ref()?.values().cloned().collect::<Vec<_>>()));
        let pods = pods.context("cannot list the node's pods")?;
        let mut memory = self.memory.lock().await;
        let mut gaps = Gaps::default();
        let watched = outage.map(|cause| anyhow!("cannot watch the node's pods: {cause}"));
        gaps.or_default(Source::Pods, watched.map_or(Ok(()), Err));

        let checkpoint = kubelet::Checkpoint::read(&self.device_plugin_dir);
        let has_checkpoint = checkpoint.is_ok();
        let checkpoint = gaps.or_default(Source::Checkpoint, checkpoint);
        if let Some(listed) = listed {
            memory.listed = gaps.or_default(Source::PodResources, listed);
        }
        // An old answer is better than none only where nothing else knows the IDs.
        let listed = if is_full || !has_checkpoint { memory.listed.clone() } else { Vec::new() };
        let sandboxes = async {
            let channel = self.runtime.connect().await?;
            anyhow::Ok(timeout(DEADLINE, memory.containers.list(channel)).await??)
        };
        let sandboxes = sandboxes.await.context("cannot ask the runtime for its containers");
        let sandboxes = gaps.or_default(Source::Runtime, sandboxes);
        let earlier = self.ledger.records().await?;

        let mut evidence = Evidence {
            pods,
            listed,
            assignments: checkpoint.assignments,
            registered: checkpoint.registered,
            sandboxes,
            earlier: earlier.into_values().collect(),
            is_partial: false,
        };
        let inventory = self.sources.inventory.borrow().for_holders();
        let (families, by_nodes) = (&self.families, evidence.pods_told_by_nodes());
        for (name, found) in inventory.discoveries().filter(|_| !by_nodes.is_empty()) {
            let Some(family) = families.named(name) else { continue };
            let lookup = memory.nodes.entry(name).or_default();
            let refreshed = lookup.refresh(&self.host, family, &found.devices, &by_nodes).await;
            gaps.or_default(Source::Nodes(name), refreshed);
        }
        let unasked = (!is_full).then_some(Source::PodResources);
        evidence.is_partial = memory.silences.note(&gaps, unasked);

        let mut known = Vec::new();
        for (family, found) in inventory.discoveries() {
            let Some(family) = families.named(family) else { continue };
            let role = self.sources.serving.borrow().role(family.name());
            known.extend(found.devices.iter().map(|device| Known {
                family: family.as_ref(),
                device,
                nodes: memory.nodes.get(family.name()).map_or(&[], |nodes| nodes.of(&device.name)),
                is_vendors: role == Some(Role::Off),
            }));
        }
        let holdings = verdict::holdings(&evidence, &known);
        let gaps = gaps.into_causes();
        let survey =
            Survey { holdings, pods: evidence.pods, registered: evidence.registered, gaps };
        self.last_in_use.send_replace(survey.in_use());
        Ok((survey, has_checkpoint && !evidence.is_partial))
    }
}
