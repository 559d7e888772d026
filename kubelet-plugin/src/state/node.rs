//! This agent's own Node object.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use polydra_api::NodeSoftware;
use polydra_api::autoscaler::{Autoscaler, KARPENTER_UNREGISTERED_TAINT};
use polydra_api::node_status::MIGRATING_TAINT;
use polydra_model::Labels;
use polydra_slices::{ApiError, Owner};
use tokio::sync::watch;

use crate::dra::kubelet_gate::KubeletGate;

/// What we use of a Node, so that its heartbeats wake nobody.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeFacts {
    pub owner: Owner,
    pub labels: Labels,
    /// The keys of those labels that we wrote in a vendor's name.
    pub vendor_labels: Vec<String>,
    /// The value of that taint, if the node has it.
    pub migrating_taint: Option<String>,
    pub taint_keys: BTreeSet<String>,
    /// The autoscaler that expects an extended resource here, if any.
    pub autoscaler: Option<Autoscaler>,
    /// Its extended resources.
    pub allocatable: BTreeMap<String, u64>,
    /// Those that have any capacity, which counts unhealthy IDs too.
    pub with_capacity: BTreeSet<String>,
    pub ip: Option<String>,
    pub os_image: String,
    pub kernel_version: String,
    pub kubelet_version: String,
    pub kubelet_port: Option<u16>,
    /// The kubelet itself says this, and not its Node.
    pub extended_resource_gate: KubeletGate,
    /// Such as `containerd://1.7.24`.
    pub runtime_version: String,
}

impl NodeFacts {
    pub fn software(&self) -> NodeSoftware<'_> {
        NodeSoftware {
            os: &self.os_image,
            kernel: &self.kernel_version,
            container_runtime: &self.runtime_version,
        }
    }
}

impl From<Node> for NodeFacts {
    fn from(node: Node) -> Self {
        let autoscaler = Autoscaler::expecting_resource(node.labels(), node.annotations());
        let status = node.status.unwrap_or_default();
        let info = status.node_info.unwrap_or_default();
        let internal =
            status.addresses.into_iter().flatten().find(|address| address.type_ == "InternalIP");
        let vendor_labels = crate::status::report::labels::vendor_keys(&node.metadata);
        let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        let extended =
            status.allocatable.into_iter().flatten().filter(|(name, _)| name.contains('/'));
        let capacities = status.capacity.into_iter().flatten();
        let with_capacity =
            capacities.filter(|(name, count)| name.contains('/') && whole_number(&count.0) > 0);
        Self {
            with_capacity: with_capacity.map(|(name, _)| name).collect(),
            vendor_labels,
            autoscaler,
            taint_keys: taints.iter().map(|taint| taint.key.clone()).collect(),
            migrating_taint: taints
                .into_iter()
                .find(|taint| taint.key == MIGRATING_TAINT)
                .map(|taint| taint.value.unwrap_or_default()),
            allocatable: extended.map(|(name, count)| (name, whole_number(&count.0))).collect(),
            owner: Owner { name: node.metadata.name.unwrap_or_default(), uid: node.metadata.uid },
            labels: node.metadata.labels.unwrap_or_default(),
            ip: internal.map(|address| address.address),
            os_image: info.os_image,
            kernel_version: info.kernel_version,
            kubelet_version: info.kubelet_version,
            kubelet_port: (status.daemon_endpoints)
                .and_then(|endpoints| endpoints.kubelet_endpoint?.port.try_into().ok()),
            extended_resource_gate: KubeletGate::NotAsked,
            runtime_version: info.container_runtime_version,
        }
    }
}

/// The API server writes 1000 as `1k`. Anything larger is at least not zero.
fn whole_number(quantity: &str) -> u64 {
    quantity.replace('k', "000").parse().unwrap_or(u64::MAX)
}

pub async fn get(client: Client, name: &str) -> Result<NodeFacts, ApiError> {
    Ok(Api::<Node>::all(client).get(name).await?.into())
}

/// Waits while Karpenter has yet to give the Node the labels that choose its first mode.
pub async fn get_registered(client: Client, name: &str) -> Result<NodeFacts, ApiError> {
    loop {
        let facts = get(client.clone(), name).await?;
        if !facts.taint_keys.contains(KARPENTER_UNREGISTERED_TAINT) {
            return Ok(facts);
        }
        tracing::info!("waiting for Karpenter to remove the taint {KARPENTER_UNREGISTERED_TAINT}");
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    }
}

/// The facts from now on, and the task that keeps them current.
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

pub fn send_if_different<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| std::mem::replace(current, value) != *current);
}
