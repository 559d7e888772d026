//! The labels that the agent puts on its Node. The admission policy knows their keys too.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use polydra_model::{DRIVER, Labels};
use serde_json::json;
use tokio::time::sleep;

use super::RETRY;
use crate::state::leader::Leader;
use crate::state::node::{NodeFacts, VENDOR_LABELS_ANNOTATION};
use crate::state::serving::Role;
use crate::state::sources::Sources;

pub async fn keep(client: Client, mut sources: Sources, leader: Leader) -> Result<()> {
    leader.elected().await;
    sources.decided().await?;
    loop {
        let node = sources.node.borrow().clone();
        let wanted = wanted(&sources, &node);
        if let Err(error) =
            set(&client, &node.owner.name, (&node.labels, &node.vendor_labels), &wanted).await
        {
            tracing::warn!(%error, "cannot label the Node");
            sleep(RETRY).await;
            continue;
        }
        sources.changed().await?;
    }
}

/// Makes our labels on the node `wanted`, given those that it has and its `vendor_keys`.
pub async fn set(
    client: &Client,
    node: &str,
    (current, written): (&Labels, &[String]),
    wanted: &Labels,
) -> kube::Result<()> {
    let keys = current.keys().filter(|key| is_ours(key)).chain(written).chain(wanted.keys());
    let changes: BTreeMap<_, _> = keys
        .filter(|key| current.get(*key) != wanted.get(*key))
        .map(|key| (key, wanted.get(key)))
        .collect();
    let vendor_keys: Vec<_> = wanted.keys().filter(|key| !is_ours(key)).cloned().collect();
    if !changes.is_empty() || vendor_keys != written {
        let vendor_keys = Some(vendor_keys.join(",")).filter(|keys| !keys.is_empty());
        let metadata =
            json!({"labels": changes, "annotations": {VENDOR_LABELS_ANNOTATION: vendor_keys}});
        Api::<Node>::all(client.clone())
            .patch_metadata(
                node,
                &PatchParams::default(),
                &Patch::Merge(json!({"metadata": metadata})),
            )
            .await?;
    }
    Ok(())
}

fn is_ours(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, name)| {
        domain == DRIVER && (name.starts_with("count.") || name == "fabric" || name == "topology")
    })
}

/// Unhealthy devices count, so that a fault does not move a node out of a selector.
fn wanted(sources: &Sources, node: &NodeFacts) -> Labels {
    let (inventory, config) = (sources.inventory.borrow(), sources.config.borrow());
    let (mut labels, mut fabrics, mut topologies) =
        (of_vendors(sources, node), BTreeSet::new(), BTreeSet::new());
    for (family, found) in inventory.discoveries() {
        let devices: Vec<_> =
            found.devices.iter().filter(|device| !config.excludes(device)).collect();
        if !devices.is_empty() {
            labels.insert(format!("{DRIVER}/count.{family}"), devices.len().to_string());
            fabrics.extend(devices.iter().filter_map(|device| device.fabric.clone()));
            topologies.extend(found.topology.clone());
        }
    }
    // A node that is in two can promise neither.
    for (name, values) in [("fabric", fabrics), ("topology", topologies)] {
        if let [value] = &Vec::from_iter(values)[..] {
            labels.insert(format!("{DRIVER}/{name}"), value.clone());
        }
    }
    labels
}

/// They stay as they are while a family is out of reach or handed back, so that workloads which
/// select on them go on being scheduled. Only those that describe our own serving go at a hand-back.
fn of_vendors(sources: &Sources, node: &NodeFacts) -> Labels {
    let (inventory, serving) = (sources.inventory.borrow(), sources.serving.borrow());
    let mut labels = node.labels.clone();
    labels.retain(|key, _| node.vendor_labels.contains(key) && inventory.is_in_doubt());
    for (family, found) in inventory.discoveries() {
        for (key, value) in &found.vendor_labels {
            let current = node.labels.get(key);
            let value = match (serving.role(family), node.vendor_labels.contains(key)) {
                (Some(Role::Serving), is_ours) => {
                    Some(value).filter(|_| is_ours || current.is_none())
                }
                (Some(Role::Off), _) if found.serving_labels.contains(&key.as_str()) => None,
                (_, is_ours) => current.filter(|_| is_ours),
            };
            labels.extend(value.map(|value| (key.clone(), value.clone())));
        }
    }
    labels
}
