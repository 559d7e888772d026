//! Nominates the pods of one claim to the node that has its devices.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{Patch, PatchParams};
use polydra_kubernetes::ApiError;
use polydra_kubernetes::objects::{Binding, ResourceClaim};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::claims::{WatchedData, our_results};
use crate::pods::{DEADLINE, LimitedCluster, retry_delay};

/// A claim for which a scheduler may be waiting on one of our agents.
#[derive(PartialEq)]
pub struct PendingClaim {
    namespace: String,
    node: String,
    /// The pods that it is reserved for.
    pods: Vec<ReservedPod>,
}

#[derive(PartialEq)]
struct ReservedPod {
    name: String,
    uid: String,
}

impl PendingClaim {
    /// An agent's answer that the partition is still held counts as pending too, because the agent
    /// tries again only while one of the claim's pods is nominated.
    pub fn of(claim: &ResourceClaim<WatchedData>) -> Option<Self> {
        let pending = our_results(claim)
            .find(|result| matches!(claim.status.binding_of(result), Binding::Pending(_)))?;
        let pods = (claim.status.reserved_for.iter().filter(|consumer| consumer.is_pod()))
            .map(|pod| ReservedPod { name: pod.name.clone(), uid: pod.uid.clone() });
        Some(Self {
            namespace: claim.metadata.namespace.clone(),
            node: pending.pool.clone(),
            pods: pods.collect(),
        })
    }

    /// Looks after two seconds, and then ever less often, since a scheduler may clear the field.
    /// Returns once none of the pods waits for a node.
    pub async fn nominate_until_bound(&self, limited: &LimitedCluster) {
        let Self { namespace, node, pods } = self;
        let mut unbound = Vec::from_iter(pods);
        let mut attempt = 1;
        while !unbound.is_empty() {
            sleep(retry_delay(attempt)).await;
            attempt += 1;
            for pod in std::mem::take(&mut unbound) {
                let _permit = limited.permit().await;
                // The large future is boxed, so that the claims that only wait stay small.
                let outcome = timeout(DEADLINE, Box::pin(self.nominate(limited, pod))).await;
                match outcome.context("the API server did not answer").flatten() {
                    Ok(is_unbound) => unbound.extend(is_unbound.then_some(pod)),
                    Err(error) => {
                        tracing::warn!(namespace, pod = pod.name, node, "not nominated: {error:#}");
                        unbound.push(pod);
                    }
                }
            }
        }
    }

    /// Nominates the pod if that is due. Returns whether it still waits for a node.
    async fn nominate(&self, limited: &LimitedCluster, reserved: &ReservedPod) -> Result<bool> {
        let (Self { namespace, node, .. }, ReservedPod { name, uid }) = (self, reserved);
        let pods = Api::<Pod>::namespaced(limited.cluster.client(), namespace);
        let found = pods.get_opt(name).await.map_err(ApiError::from)?;
        let is_same = |pod: &Pod| pod.metadata.uid.as_ref() == Some(uid);
        let Some(pod) = found.filter(is_same).filter(waits_for_node) else { return Ok(false) };
        if pod.status.and_then(|status| status.nominated_node_name).as_ref() != Some(node) {
            // With the version, the write fails if the scheduler has since bound or given up.
            let patch = json!({
                "metadata": {"resourceVersion": pod.metadata.resource_version},
                "status": {"nominatedNodeName": node},
            });
            let written =
                pods.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await;
            written.map_err(ApiError::from)?;
            tracing::info!(namespace, pod = name, node, "nominated, as its scheduler has not");
        }
        Ok(true)
    }
}

fn waits_for_node(pod: &Pod) -> bool {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    node.is_none_or(str::is_empty) && pod.metadata.deletion_timestamp.is_none()
}
