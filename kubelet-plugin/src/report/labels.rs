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
use crate::lead::Lead;
use crate::sources::Sources;

pub async fn keep(client: Client, mut sources: Sources, lead: Lead) -> Result<()> {
    lead.gained().await;
    sources.decided().await?;
    loop {
        let node = sources.node.borrow().clone();
        if let Err(error) = set(&client, &node.owner.name, &node.labels, &wanted(&sources)).await {
            tracing::warn!(%error, "cannot label the Node");
            sleep(RETRY).await;
            continue;
        }
        sources.changed().await?;
    }
}

/// Makes our labels on the node `wanted`, given those that it has.
pub async fn set(
    client: &Client,
    node: &str,
    current: &Labels,
    wanted: &Labels,
) -> kube::Result<()> {
    let keys = current.keys().filter(|key| is_ours(key)).chain(wanted.keys());
    let changes: BTreeMap<_, _> = keys
        .filter(|key| current.get(*key) != wanted.get(*key))
        .map(|key| (key, wanted.get(key)))
        .collect();
    if !changes.is_empty() {
        let patch = Patch::Merge(json!({"metadata": {"labels": changes}}));
        Api::<Node>::all(client.clone())
            .patch_metadata(node, &PatchParams::default(), &patch)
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
fn wanted(sources: &Sources) -> Labels {
    let (inventory, config) = (sources.inventory.borrow(), sources.config.borrow());
    let (mut labels, mut fabrics, mut topologies) =
        (Labels::new(), BTreeSet::new(), BTreeSet::new());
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
