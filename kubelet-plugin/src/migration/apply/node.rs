//! Edits the Node: the migration taint, the start-up taint, and the keys that a stopped device
//! plugin leaves in the Node's status.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use polydra_api::node_status::MIGRATING_TAINT;
use polydra_model::describe;
use serde_json::json;
use tokio::time::timeout;

use crate::migration::plan::{NodeEdits, TaintChange};

/// The longest wait for all edits of one pass.
const EDITS_TIMEOUT: Duration = Duration::from_secs(10);

/// Applies [`NodeEdits`], and logs each new failure once.
pub struct NodeEditor {
    client: Client,
    last_failure: Option<String>,
}

impl NodeEditor {
    pub fn new(client: Client) -> Self {
        Self { client, last_failure: None }
    }

    /// Stops at the first edit that fails, and returns a message for the node's problems.
    pub async fn apply(&mut self, edits: &NodeEdits) -> Option<String> {
        let cause = match timeout(EDITS_TIMEOUT, self.try_apply(edits)).await {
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

    async fn try_apply(&self, edits: &NodeEdits) -> kube::Result<()> {
        let (client, node) = (&self.client, &edits.node_name);
        if let Some(change) = edits.migration_taint {
            change_migration_taint(client, node, change).await?;
        }
        if let Some(key) = &edits.startup_taint_to_remove {
            edit_taints(client, node, key, |taints| taints.retain(|taint| taint.key != *key))
                .await?;
        }
        for resource in &edits.resources_to_remove {
            remove_resource(client, node, resource).await?;
        }
        Ok(())
    }
}

/// Adds or removes the migration taint.
///
/// Our taint has no value. One with the same key and a value is someone else's: it does as well as
/// ours, and it is theirs to remove.
pub async fn change_migration_taint(
    client: &Client,
    node: &str,
    change: TaintChange,
) -> kube::Result<()> {
    let has_our_key = |taint: &Taint| taint.key == MIGRATING_TAINT;
    let has_value = |taint: &Taint| taint.value.as_ref().is_some_and(|value| !value.is_empty());
    let edit = |taints: &mut Vec<Taint>| match change {
        TaintChange::Remove => taints.retain(|taint| !has_our_key(taint) || has_value(taint)),
        TaintChange::Add if taints.iter().any(has_our_key) => {}
        TaintChange::Add => taints.push(Taint {
            key: MIGRATING_TAINT.into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        }),
    };
    edit_taints(client, node, MIGRATING_TAINT, edit).await
}

/// Lets `edit` add or remove the taint with this key, and writes the taints if they have changed.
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
        // A merge patch replaces the whole list, so it must fail if the Node has changed since.
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        nodes.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        tracing::info!(is_wanted = taints.len() > before.len(), "changed the taint {key}");
    }
    Ok(())
}

/// Removes an extended resource from the Node's status.
///
/// While its key is there, even with a count of zero, a 1.34 scheduler does not use DRA for that
/// resource. On every version the key also keeps the agent taking snapshots of the node's pods.
async fn remove_resource(client: &Client, name: &str, resource: &str) -> kube::Result<()> {
    let patch = json!({"status": {"capacity": {resource: null}, "allocatable": {resource: null}}});
    let nodes = Api::<Node>::all(client.clone());
    nodes.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    tracing::info!(resource, "removed from the node's status");
    Ok(())
}
