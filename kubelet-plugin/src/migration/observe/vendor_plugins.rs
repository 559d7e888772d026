//! Looks for the DaemonSets, sockets and prepared claims of vendors' own drivers.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use polydra_families::Families;
use polydra_kubernetes::ApiError;
use polydra_kubernetes::selector::{Match, NodeLabels};
use polydra_model::host::entry_names;
use tokio::time::timeout;

use crate::args::Args;
use crate::device_plugin::allocations::vendor_families;
use crate::engine::checkpoint::DraCheckpoint;
use crate::migration::plan::{SocketId, Source, VendorDaemonSet, VendorReading, VendorRequest};
use crate::state::node::NodeFacts;
use crate::state::sockets::is_listening;
use crate::state::tasks::blocking;

const LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads those signs of a vendor's device plugin or DRA driver that no watch delivers.
pub struct VendorPluginDetector {
    client: Client,
    families: Families,
    socket_dir: PathBuf,
    checkpoint: Arc<DraCheckpoint>,
    /// Whether the last read of the checkpoint failed, so that a lasting failure is logged once.
    is_checkpoint_failing: bool,
}

impl VendorPluginDetector {
    pub fn new(args: &Args, client: Client, families: Families) -> Self {
        Self {
            client,
            families,
            socket_dir: args.device_plugin_dir.clone(),
            checkpoint: Arc::new(DraCheckpoint::new(args.node_root(), &args.kubelet_dir)),
            is_checkpoint_failing: false,
        }
    }

    /// Reads what is requested, and then the sockets.
    pub async fn detect(&mut self, request: VendorRequest, node: &NodeFacts) -> VendorReading {
        let mut reading = VendorReading::default();
        if request.reads_checkpoint {
            reading.prepared_drivers = Some(self.prepared_drivers().await);
        }
        if request.lists_daemon_sets {
            reading.daemon_sets = Some(match self.daemon_sets(node).await {
                Ok(daemon_sets) => Source::Known(daemon_sets),
                Err(error) => Source::unknown(error.to_string()),
            });
        }
        let (dir, families) = (self.socket_dir.clone(), self.families.clone());
        reading.sockets = blocking(move || live_sockets(&dir, &families)).await;
        reading
    }

    /// Returns the DRA drivers that have a claim prepared here.
    ///
    /// The checkpoint's format is private to the kubelet, so a file that cannot be read counts as
    /// empty. A takeover does not rest on it: that also waits for a list of the cluster's claims.
    async fn prepared_drivers(&mut self) -> BTreeSet<String> {
        let checkpoint = self.checkpoint.clone();
        let drivers = blocking(move || checkpoint.drivers()).await;
        let was_failing = std::mem::replace(&mut self.is_checkpoint_failing, drivers.is_err());
        if let (Err(error), false) = (&drivers, was_failing) {
            tracing::warn!(%error, "cannot tell which drivers have claims prepared");
        }
        drivers.unwrap_or_default()
    }

    /// Returns the vendors' DaemonSets that select the node.
    ///
    /// They are listed and never watched, because the status of each changes with every node of the
    /// cluster. The node's taints do not count: they evict no DaemonSet's pod, and ours will go.
    async fn daemon_sets(&self, node: &NodeFacts) -> Result<Vec<VendorDaemonSet>, ApiError> {
        let (api, params) = (Api::<DaemonSet>::all(self.client.clone()), ListParams::default());
        let listed = timeout(LIST_TIMEOUT, api.list(&params.match_any())).await;
        let node = NodeLabels { name: &node.owner.name, labels: &node.labels };
        let mut found = Vec::new();
        for daemon_set in listed.map_err(|_| ApiError::Unreachable("timed out".into()))?? {
            let namespace = daemon_set.namespace().unwrap_or_default();
            let name = format!("{namespace}/{}", daemon_set.name_any());
            // Once we have tainted its node, a pod that goes on running counts as misscheduled.
            let has_pods = daemon_set.status.is_some_and(|status| {
                status.current_number_scheduled > 0 || status.number_misscheduled > 0
            });
            // A selector that we do not understand may well bring the plugin here.
            let spec = daemon_set.spec.template.spec;
            let Some(spec) = spec.filter(|spec| node.matches_pod(spec) != Match::No) else {
                continue;
            };
            for family in vendor_families(&spec, &self.families) {
                found.push(VendorDaemonSet { family, name: name.clone(), has_pods });
            }
        }
        Ok(found)
    }
}

/// Returns the vendors' sockets on which something listens, by file name. It blocks.
fn live_sockets(dir: &Path, families: &Families) -> BTreeMap<String, SocketId> {
    let is_of_vendor = |name: &String| {
        let mut stacks = families.iter().filter_map(|family| family.vendor_stack());
        stacks.any(|stack| stack.has_socket(name))
    };
    let if_live = |name: String| {
        let path = dir.join(&name);
        let file = path.metadata().ok().filter(|_| is_listening(&path) == Some(true))?;
        Some((name, SocketId { ctime: file.ctime(), ctime_nsec: file.ctime_nsec() }))
    };
    entry_names(dir).into_iter().filter(is_of_vendor).filter_map(if_live).collect()
}
