//! Reads what `plan` needs to know. Nothing here decides, and nothing here keeps a timer.

mod disks;
mod vendor_plugins;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use kube::Client;
use polydra_api::node_status::Mode;
use polydra_families::Families;
use polydra_model::describe;
use tokio::sync::watch;
use tokio::time::Instant;

use super::plan::{ClaimList, Facts, Source, VendorReading, VendorRequest};
use crate::args::Args;
use crate::device_plugin::Registrations;
use crate::device_plugin::allocations::{AllocationTracker, PodFacts, Snapshot};
use crate::engine::runtime::Runtime;
use crate::engine::withdrawal::list_allocated;
use crate::state::checks::{Check, Checks};
use crate::state::dra_api::{self, DraApi};
use crate::state::node::NodeFacts;
use crate::state::pods::NodePods;
use crate::state::sources::Sources;
use crate::state::tasks::blocking;
use vendor_plugins::VendorPluginDetector;

/// The other parts of the agent that the observer reads from.
pub struct Inputs {
    pub sources: Sources,
    pub dra: DraApi,
    pub runtime: Arc<Runtime>,
    pub checks: Arc<Checks>,
    pub tracker: Arc<AllocationTracker>,
    pub registrations: watch::Receiver<Registrations>,
}

/// The reconciler's view of the node and the cluster.
pub struct Observer {
    inputs: Inputs,
    detector: VendorPluginDetector,
    /// The directories in which an `Allocate` response is recorded.
    response_dirs: [PathBuf; 2],
    /// `None` until `plan` asks for the node's pods.
    pods: Option<NodePods<PodFacts>>,
}

impl Observer {
    pub fn new(args: &Args, client: Client, families: Families, inputs: Inputs) -> Self {
        Self {
            inputs,
            detector: VendorPluginDetector::new(args, client, families),
            response_dirs: [args.plugin_dir(), args.cdi_dir.clone()],
            pods: None,
        }
    }

    /// Reads the facts with which a pass begins. None of them costs a request to the API server.
    pub(super) async fn facts(&self, is_leader: bool) -> Facts {
        let Inputs { sources, runtime, .. } = &self.inputs;
        let (node, dra) = (sources.node.borrow().clone(), self.inputs.dra.borrow().clone());
        let (mut pools, mut cdi_problem, mut disk_problem) = (None, None, None);
        // A standby needs none of these, and waiting for them could delay its taking the lead.
        if is_leader {
            pools = dra_api::pools(&dra).await;
            cdi_problem = runtime.check().await.err().map(|problem| problem.to_string());
            if sources.serving.borrow().mode() == Mode::DevicePlugin {
                let dirs = self.response_dirs.clone();
                disk_problem =
                    blocking(move || dirs.iter().find_map(|dir| disks::problem(dir))).await;
            }
        }
        let classes = dra.as_ref().ok().and_then(|dra| dra.classes.borrow().clone());
        let availability = sources.availability();
        Facts {
            is_leader,
            node,
            inventory: availability.inventory.for_holders(),
            dra_problem: dra.err().map(|problem| problem.to_string()),
            cdi_problem,
            disk_problem,
            pools: Source::once_listed(pools),
            classes: Source::once_listed(classes.map(|classes| classes.into_values().collect())),
            availability,
            vendor_pods: self.vendor_pods(),
            registrations: self.inputs.registrations.borrow().clone(),
            failing_check: self.failing_check(),
        }
    }

    /// Updates the facts that must be newer than each step of a pass. Above all, the holders must
    /// be read after a snapshot has updated the ledger.
    pub(super) fn refresh(&self, facts: &mut Facts) {
        facts.availability = self.inputs.sources.availability();
        facts.vendor_pods = self.vendor_pods();
        facts.registrations = self.inputs.registrations.borrow().clone();
        facts.failing_check = self.failing_check();
    }

    /// Waits until the Node, the inventory, the ledger or a pod has changed.
    pub(super) async fn changed(&mut self) -> Result<()> {
        let sources = &mut self.inputs.sources;
        let pods_changed = async { self.pods.as_mut()?.cache.changed().await.ok() };
        tokio::select! {
            changed = sources.node.changed() => changed?,
            changed = sources.inventory.changed() => changed?,
            changed = sources.holders.changed() => changed?,
            Some(()) = pods_changed => {}
        }
        Ok(())
    }

    pub(super) fn watch_pods(&mut self) {
        self.pods.get_or_insert_with(|| self.inputs.tracker.watch_pods());
    }

    pub(super) async fn detect_vendors(
        &mut self,
        request: VendorRequest,
        node: &NodeFacts,
    ) -> VendorReading {
        self.detector.detect(request, node).await
    }

    /// Finds out which pods hold devices through a device plugin, and updates the ledger to match.
    pub(super) async fn take_snapshot(&mut self) -> Source<Arc<Snapshot>> {
        self.watch_pods();
        match self.inputs.tracker.update_ledger().await {
            Ok(snapshot) => Source::Known(Arc::new(snapshot)),
            Err(error) => Source::unknown(describe(error.as_ref())),
        }
    }

    /// Lists the claims of the whole cluster, for the devices that are allocated on this node.
    pub(super) async fn list_claims(&self, node: &NodeFacts) -> Source<ClaimList> {
        let (dra, began) = (self.inputs.dra.borrow().clone().ok(), Instant::now());
        match list_allocated(dra.as_ref(), &node.owner.name).await {
            Ok(allocated) => Source::Known(ClaimList { began, allocated }),
            Err(error) => {
                tracing::warn!("cannot list the claims: {error}");
                Source::unknown(error.to_string())
            }
        }
    }

    fn vendor_pods(&self) -> Option<Source<Vec<PodFacts>>> {
        let NodePods { cache, outage } = self.pods.as_ref()?;
        let of_vendors = cache.borrow().as_ref().map(|pods| {
            pods.values().filter(|pod| !pod.vendor_families.is_empty()).cloned().collect()
        });
        Some(match outage.borrow().clone() {
            Some(cause) => Source::Unknown { cause, last_known: of_vendors },
            None => Source::once_listed(of_vendors),
        })
    }

    fn failing_check(&self) -> Option<Check> {
        let mut checks = self.inputs.checks.all().into_iter();
        checks.find(|(_, outcome)| !outcome.is_passing()).map(|(check, _)| check)
    }
}
