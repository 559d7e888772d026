//! Reads and watches this agent's Node.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use polydra_api::autoscaler::KARPENTER_UNREGISTERED_TAINT;
use polydra_kubernetes::ApiError;
use tokio::sync::watch;

use crate::state::node::NodeFacts;
use crate::state::send_if_different;

const REGISTRATION_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Reads the Node. On a node that Karpenter launched, this waits until Karpenter has registered
/// it, because only then does it have the labels that choose its first mode.
pub async fn get_registered(client: Client, name: &str) -> Result<NodeFacts, ApiError> {
    let nodes = Api::<Node>::all(client);
    loop {
        let facts = NodeFacts::from(nodes.get(name).await?);
        if !facts.taint_keys.contains(KARPENTER_UNREGISTERED_TAINT) {
            return Ok(facts);
        }
        tracing::info!("waiting for Karpenter to remove the taint {KARPENTER_UNREGISTERED_TAINT}");
        tokio::time::sleep(REGISTRATION_POLL_INTERVAL).await;
    }
}

/// Returns a channel that starts with `facts`, and the task that keeps it current.
///
/// The task leaves [`NodeFacts::extended_resource_gate`] alone. Another task sets that through the
/// returned sender.
pub fn follow(
    client: Client,
    facts: NodeFacts,
) -> (watch::Sender<NodeFacts>, impl Future<Output = Result<()>>) {
    let config = watcher::Config::default().fields(&format!("metadata.name={}", facts.owner.name));
    let facts = watch::Sender::new(facts);
    let sender = facts.clone();
    let task = async move {
        let mut nodes =
            pin!(watcher(Api::<Node>::all(client), config).default_backoff().applied_objects());
        while let Some(node) = nodes.next().await {
            match node {
                Ok(node) => {
                    let extended_resource_gate = sender.borrow().extended_resource_gate.clone();
                    send_if_different(&sender, NodeFacts { extended_resource_gate, ..node.into() });
                }
                Err(error) => tracing::warn!(%error, "cannot watch the Node"),
            }
        }
        Ok(())
    };
    (facts, task)
}
