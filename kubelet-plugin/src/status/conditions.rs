//! Gives the Node a condition while one of its devices needs a reboot or a replacement.
//!
//! A condition is present only while it is true, so a healthy node is never written to.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use polydra_api::node_status::{REBOOT_CONDITION, REPLACEMENT_CONDITION, Repair};
use polydra_model::Remedy;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::retry::RETRY_INTERVAL;
use crate::state::node::{NodeFacts, is_our_condition};

/// Each condition's message, by its type.
type Messages = BTreeMap<String, String>;

/// Keeps the conditions current. Nothing is written until `repairs` has first been set, which only
/// the leader does, so that a restart of the agent removes no condition for a moment.
pub async fn keep_conditions(
    client: Client,
    mut node: watch::Receiver<NodeFacts>,
    mut repairs: watch::Receiver<BTreeMap<String, Repair>>,
) -> Result<()> {
    repairs.changed().await?;
    loop {
        let wanted = messages(&repairs.borrow_and_update());
        let NodeFacts { owner, conditions, .. } = node.borrow_and_update().clone();
        if conditions != wanted
            && let Err(error) = write(&client, &owner.name, &wanted).await
        {
            tracing::warn!(%error, "cannot write the Node's conditions");
            sleep(RETRY_INTERVAL).await;
            continue;
        }
        tokio::select! {
            changed = repairs.changed() => changed?,
            changed = node.changed() => changed?,
        }
    }
}

/// Removes the conditions when Polydra is uninstalled, since nothing else would ever end them.
pub async fn remove_conditions(client: &Client, node: &NodeFacts) -> kube::Result<()> {
    if node.conditions.is_empty() {
        return Ok(());
    }
    write(client, &node.owner.name, &Messages::new()).await
}

fn messages(repairs: &BTreeMap<String, Repair>) -> Messages {
    let message = |(name, remedy): (&str, Remedy)| {
        let in_need = repairs.iter().filter(|(_, repair)| repair.needs == remedy.as_str());
        let lines = in_need.map(|(device, repair)| format!("{device}: {}", repair.message));
        let lines = Vec::from_iter(lines);
        (!lines.is_empty()).then(|| (name.to_owned(), lines.join("\n")))
    };
    let all = [(REBOOT_CONDITION, Remedy::Reboot), (REPLACEMENT_CONDITION, Remedy::Replacement)];
    all.into_iter().filter_map(message).collect()
}

async fn write(client: &Client, name: &str, wanted: &Messages) -> kube::Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    let node = nodes.get(name).await?;
    let version = node.resource_version();
    let mut conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
    let ours = conditions.extract_if(.., |condition| is_our_condition(&condition.type_));
    let since = ours.map(|condition| (condition.type_, condition.last_transition_time));
    let (mut since, now) = (BTreeMap::from_iter(since), Some(Time(Timestamp::now())));
    conditions.extend(wanted.iter().map(|(name, message)| NodeCondition {
        type_: name.clone(),
        status: "True".into(),
        reason: Some("DeviceFault".into()),
        message: Some(message.clone()),
        last_heartbeat_time: now.clone(),
        last_transition_time: since.remove(name).unwrap_or_else(|| now.clone()),
    }));
    // A merge patch replaces the whole list, so it must fail if the Node has changed since.
    let patch =
        json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}});
    nodes.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}
