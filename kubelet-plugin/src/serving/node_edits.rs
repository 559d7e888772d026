//! Our taint, and the keys that a stopped plugin leaves in the node's status.

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use polydra_api::node_status::MIGRATING_TAINT;
use serde_json::json;

/// A taint with a value is someone else's, which does as well as ours and is theirs to remove.
pub async fn set_taint(client: &Client, name: &str, is_wanted: bool) -> kube::Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    let node = nodes.get(name).await?;
    let version = node.resource_version();
    let before = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    let mut taints = before.clone();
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
    if taints != before {
        // The list is replaced whole, so only if nobody has changed it since.
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        nodes.patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        tracing::info!(is_wanted, "changed the taint {MIGRATING_TAINT}");
    }
    Ok(())
}

/// While the key is there, even at 0, the scheduler does not look to DRA for that resource.
pub async fn remove_resource(client: &Client, name: &str, resource: &str) -> kube::Result<()> {
    let patch = json!({"status": {"capacity": {resource: null}, "allocatable": {resource: null}}});
    let nodes = Api::<Node>::all(client.clone());
    nodes.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    tracing::info!(resource, "removed from the node's status");
    Ok(())
}
