//! The labels that the agent puts on its Node.
//!
//! There are two kinds. Polydra's labels give each family's device count, the node's fabric and
//! topology, and whether it needs the supervisor's pod. Vendor labels repeat what a vendor's
//! feature discovery would write, so that workloads that select on them keep working. The chart's
//! admission policy lists the same keys.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use polydra_model::service::{self, Service};
use polydra_model::{DRIVER, Host, Journal, Labels, channels};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::retry::RETRY_INTERVAL;
use super::supervisor_pod::{self, SupervisorPod};
use crate::state::leader::Leader;
use crate::state::node::{
    NodeFacts, PEER_FABRIC_LABEL, PEER_INDEX_LABEL, VENDOR_LABELS_ANNOTATION,
};
use crate::state::serving::Role;
use crate::state::sources::Sources;
use crate::state::tasks::blocking;

/// Keeps the Node's labels current, once this agent is the leader.
pub async fn keep(
    client: Client,
    mut sources: Sources,
    host: Host,
    journal: Journal,
    leader: Leader,
) -> Result<()> {
    leader.elected().await;
    sources.decided().await?;
    let mut supervisor = SupervisorPod::default();
    loop {
        let node = sources.node.borrow().clone();
        let (mut wanted, progress) = (wanted(&sources, &node), new_progress(&sources, &node));
        if has_channel_daemon(&node, &journal).await {
            wanted.insert(service::LABEL.into(), "true".into());
        }
        let wants_supervisor = wanted.contains_key(service::LABEL);
        let is_missed = wants_supervisor && lacks_supervisor(host.clone()).await;
        if supervisor.is_due_for_replacement(is_missed, Instant::now()) {
            wanted.remove(service::LABEL);
        }
        let written = async {
            set(&client, &node, &wanted).await?;
            let patch = (!progress.is_empty()).then(|| json!({"metadata": {"labels": progress}}));
            apply(&client, &node, patch).await
        };
        if let Err(error) = written.await {
            tracing::warn!(%error, "cannot label the Node");
            sleep(RETRY_INTERVAL).await;
            continue;
        }
        tokio::select! {
            changed = sources.changed() => changed?,
            () = sleep(supervisor_pod::INTERVAL), if wants_supervisor => {}
        }
    }
}

/// The Node gets its label as a peer before the daemon is asked for, and loses it after the daemon
/// has ended. The daemon's file counts too, so that the loss of the label does not end the daemon.
async fn has_channel_daemon(node: &NodeFacts, journal: &Journal) -> bool {
    let file = Service::file(journal, channels::SERVICE);
    node.labels.contains_key(PEER_FABRIC_LABEL)
        || (node.labels.contains_key(service::LABEL)
            && blocking(move || file.path().exists()).await)
}

/// A supervisor whose lock cannot be tested is taken to be running.
async fn lacks_supervisor(host: Host) -> bool {
    blocking(move || service::unless_supervised(&host, || ()) == Ok(Some(()))).await
}

/// Removes every label that an agent has put on this Node.
pub async fn remove_all(client: &Client, node: &NodeFacts) -> kube::Result<()> {
    let as_peer =
        json!({"metadata": {"labels": {PEER_FABRIC_LABEL: null, PEER_INDEX_LABEL: null}}});
    apply(client, node, node.labels.contains_key(PEER_FABRIC_LABEL).then_some(as_peer)).await?;
    set(client, node, &Labels::new()).await
}

async fn set(client: &Client, node: &NodeFacts, wanted: &Labels) -> kube::Result<()> {
    apply(client, node, merge_patch(&node.labels, &node.vendor_labels, wanted)).await
}

async fn apply(client: &Client, node: &NodeFacts, patch: Option<Value>) -> kube::Result<()> {
    if let Some(patch) = patch {
        Api::<Node>::all(client.clone())
            .patch_metadata(&node.owner.name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
    }
    Ok(())
}

/// Returns the patch that makes the agent's labels equal `wanted`, or `None` if they already do.
///
/// `written_vendor_keys` are the keys of the vendor labels in `current` that the agent wrote.
fn merge_patch(current: &Labels, written_vendor_keys: &[String], wanted: &Labels) -> Option<Value> {
    let changes: BTreeMap<_, _> = (current.keys().filter(|key| is_polydra_label(key)))
        .chain(written_vendor_keys)
        .chain(wanted.keys())
        .filter(|key| current.get(*key) != wanted.get(*key))
        .map(|key| (key, wanted.get(key)))
        .collect();
    let vendor_keys: Vec<_> = wanted.keys().filter(|key| !is_polydra_label(key)).cloned().collect();
    if changes.is_empty() && vendor_keys == written_vendor_keys {
        return None;
    }
    let vendor_keys = Some(vendor_keys.join(",")).filter(|keys| !keys.is_empty());
    let annotations = json!({VENDOR_LABELS_ANNOTATION: vendor_keys});
    Some(json!({"metadata": {"labels": changes, "annotations": annotations}}))
}

/// Whether the agent writes this key in Polydra's name. Other keys of that domain are the admin's.
fn is_polydra_label(key: &str) -> bool {
    key == service::LABEL
        || key.split_once('/').is_some_and(|(domain, name)| {
            domain == DRIVER
                && (name.starts_with("count.") || name == "fabric" || name == "topology")
        })
}

/// Returns all labels that the agent should have on the Node.
///
/// Unhealthy devices are counted, so that a fault does not move a node out of a selector.
fn wanted(sources: &Sources, node: &NodeFacts) -> Labels {
    let (inventory, config) = (sources.inventory.borrow(), sources.config.borrow());
    let mut labels = wanted_vendor_labels(sources, node);
    let (mut fabrics, mut topologies) = (BTreeSet::new(), BTreeSet::new());
    for (family, found) in inventory.discoveries() {
        let devices: Vec<_> =
            found.devices.iter().filter(|device| !config.excludes(device)).collect();
        if !devices.is_empty() {
            labels.insert(format!("{DRIVER}/count.{family}"), devices.len().to_string());
            fabrics.extend(devices.iter().filter_map(|device| device.fabric.clone()));
            topologies.extend(found.topology.clone());
        }
    }
    // Removing this label ends the daemons, so a family that is out of reach does not remove it.
    if inventory.discoveries().any(|(_, found)| found.may_need_services || found.has_services)
        || (inventory.is_in_doubt() && node.labels.contains_key(service::LABEL))
    {
        labels.insert(service::LABEL.into(), "true".into());
    }
    // A node with devices in two fabrics, or two topologies, cannot promise a pod either of them.
    for (name, values) in [("fabric", fabrics), ("topology", topologies)] {
        if let [value] = &Vec::from_iter(values)[..] {
            labels.insert(format!("{DRIVER}/{name}"), value.clone());
        }
    }
    labels
}

/// Returns the vendor labels that the agent should have. It never replaces one that others wrote.
///
/// The labels stay as they are while a family is out of reach, and after it is handed back to its
/// vendor, so that workloads which select on them can still be scheduled. A hand-back removes only
/// the labels that describe how Polydra served the family.
fn wanted_vendor_labels(sources: &Sources, node: &NodeFacts) -> Labels {
    let (inventory, serving) = (sources.inventory.borrow(), sources.serving.borrow());
    let mut labels = node.labels.clone();
    labels.retain(|key, _| node.vendor_labels.contains(key) && inventory.is_in_doubt());
    for (family, found) in inventory.discoveries() {
        for (key, value) in &found.vendor_labels {
            let current = node.labels.get(key);
            let is_ours = node.vendor_labels.contains(key);
            let value = match serving.role(family) {
                Some(Role::Serving) => Some(value).filter(|_| is_ours || current.is_none()),
                Some(Role::Off) if found.serving_labels.contains(&key.as_str()) => None,
                _ => current.filter(|_| is_ours),
            };
            labels.extend(value.map(|value| (key.clone(), value.clone())));
        }
    }
    labels
}

/// Returns the [progress labels](polydra_model::Discovery::progress_labels) that the Node lacks.
fn new_progress(sources: &Sources, node: &NodeFacts) -> Labels {
    let (inventory, serving) = (sources.inventory.borrow(), sources.serving.borrow());
    (inventory.discoveries())
        .filter(|(family, _)| serving.role(family) == Some(Role::Serving))
        .flat_map(|(_, found)| found.progress_labels.clone())
        .filter(|(key, value)| node.labels.get(key) != Some(value))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_changes_only_the_labels_that_the_agent_wrote() {
        let labels = |labels: &Value| serde_json::from_value::<Labels>(labels.clone()).unwrap();
        let current = labels(&json!({
            "polydra.dev/count.a": "2",
            "polydra.dev/mode": "dra",
            "vendor/ours": "1",
            "vendor/theirs": "1",
        }));
        let patch = |labels, vendor_keys: Option<&str>| {
            let annotations = json!({VENDOR_LABELS_ANNOTATION: vendor_keys});
            Some(json!({"metadata": {"labels": labels, "annotations": annotations}}))
        };
        for (wanted, expected) in [
            (json!({"polydra.dev/count.a": "2", "vendor/ours": "1"}), None),
            (json!({}), patch(json!({"polydra.dev/count.a": null, "vendor/ours": null}), None)),
            (
                json!({"polydra.dev/count.a": "2", "vendor/new": "1", "vendor/ours": "1"}),
                patch(json!({"vendor/new": "1"}), Some("vendor/new,vendor/ours")),
            ),
        ] {
            let written = ["vendor/ours".to_owned()];
            assert_eq!(merge_patch(&current, &written, &labels(&wanted)), expected, "{wanted}");
        }
    }
}
