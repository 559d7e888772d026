//! Our taint, the start-up taint, and the keys that a stopped plugin leaves in the node's status.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use polydra_api::node_status::MIGRATING_TAINT;
use polydra_model::describe;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::Serving;
use crate::device_plugin::holding::Survey;
use crate::state::node::NodeFacts;

/// For the scheduler to see our taint.
const TAINT_WAIT: Duration = Duration::from_secs(2);
/// At most, for the pods that it had bound to be admitted.
const ARRIVAL_WAIT: Duration = Duration::from_secs(15);
/// For the kubelet, which reports every 10 s, to say that an endpoint has closed.
const STATUS_WAIT: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_secs(10);

pub struct NodeEdits {
    client: Client,
    tainted_since: Option<Instant>,
    /// When each listed resource last had an endpoint, or this process first saw it.
    last_open: BTreeMap<String, Instant>,
    last_failure: Option<String>,
}

impl NodeEdits {
    pub fn new(client: Client) -> Self {
        Self { client, tainted_since: None, last_open: BTreeMap::new(), last_failure: None }
    }

    pub fn lately_listed(&mut self, serving: &Serving) -> BTreeSet<String> {
        self.last_open.retain(|resource, _| !serving.endpoints.contains(resource));
        let listed = serving.stored.listed.iter().filter(|resource| {
            self.last_open.entry((*resource).clone()).or_insert_with(Instant::now).elapsed()
                < STATUS_WAIT
        });
        listed.cloned().collect()
    }

    /// Whether no more pods will come that were scheduled on the present counts.
    pub fn is_fenced_off(&mut self, node: &NodeFacts, survey: Option<&Survey>) -> bool {
        self.tainted_since =
            node.migrating_taint.as_ref().map(|_| self.tainted_since.unwrap_or_else(Instant::now));
        let mut pods = survey.iter().flat_map(|survey| &survey.pods);
        let is_arriving = pods.any(|pod| pod.is_arriving());
        let wait = if is_arriving { ARRIVAL_WAIT } else { TAINT_WAIT };
        self.tainted_since.is_some_and(|since| since.elapsed() > wait)
    }

    /// Returns the failure, if any. The caller tries again at its next step.
    pub async fn apply(
        &mut self,
        node: &NodeFacts,
        taint: Option<bool>,
        startup_taint: Option<&str>,
        forgotten: &[String],
    ) -> Option<String> {
        let edits = async {
            if let (Some(is_wanted @ true), None) | (Some(is_wanted @ false), Some("")) =
                (taint, node.migrating_taint.as_deref())
            {
                set_taint(&self.client, &node.owner.name, is_wanted).await?;
            }
            if let Some(key) = startup_taint {
                let remove = |taints: &mut Vec<Taint>| taints.retain(|taint| taint.key != key);
                edit_taints(&self.client, &node.owner.name, key, remove).await?;
            }
            for resource in forgotten {
                remove_resource(&self.client, &node.owner.name, resource).await?;
            }
            Ok(())
        };
        let cause = match timeout(DEADLINE, edits).await {
            Ok(Ok(())) => None,
            // Someone else wrote the Node between our read and our write, which is no fault.
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => None,
            Ok(Err(kube::Error::Api(status))) => Some(status.message),
            Ok(Err(error)) => Some(describe(&error)),
            Err(_) => Some("the API server did not answer".into()),
        };
        let failure = cause.map(|cause| format!("cannot change the Node: {cause}"));
        if let Some(new) = failure.as_ref().filter(|_| failure != self.last_failure) {
            tracing::warn!("{new}");
        }
        self.last_failure.clone_from(&failure);
        failure
    }
}

/// A taint with a value is someone else's, which does as well as ours and is theirs to remove.
pub async fn set_taint(client: &Client, name: &str, is_wanted: bool) -> kube::Result<()> {
    let edit = |taints: &mut Vec<Taint>| {
        if !is_wanted {
            taints.retain(|taint| {
                taint.key != MIGRATING_TAINT || taint.value.as_ref().is_some_and(|v| !v.is_empty())
            });
        } else if !taints.iter().any(|taint| taint.key == MIGRATING_TAINT) {
            taints.push(Taint {
                key: MIGRATING_TAINT.into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
        }
    };
    edit_taints(client, name, MIGRATING_TAINT, edit).await
}

/// `edit` adds or removes the taint `key`.
async fn edit_taints(
    client: &Client,
    name: &str,
    key: &str,
    edit: impl FnOnce(&mut Vec<Taint>),
) -> kube::Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    let node = nodes.get(name).await?;
    let version = node.resource_version();
    let before = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    let mut taints = before.clone();
    edit(&mut taints);
    if taints != before {
        // The list is replaced whole, so only if nobody has changed it since.
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        nodes.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        tracing::info!(is_wanted = taints.len() > before.len(), "changed the taint {key}");
    }
    Ok(())
}

/// While the key is there, even at 0, a 1.34 scheduler does not look to DRA for that resource. On
/// every version the key also keeps the agent surveying the node's pods.
async fn remove_resource(client: &Client, name: &str, resource: &str) -> kube::Result<()> {
    let patch = json!({"status": {"capacity": {resource: null}, "allocatable": {resource: null}}});
    let nodes = Api::<Node>::all(client.clone());
    nodes.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    tracing::info!(resource, "removed from the node's status");
    Ok(())
}
