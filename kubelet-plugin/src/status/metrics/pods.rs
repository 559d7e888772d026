//! Finds the pods of this node that use each claim.
//!
//! The kubelet prepares a claim only once, however many pods join it later, so the ledger cannot
//! name them all. That takes a watch of the node's pods, which runs only while metrics are scraped.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use polydra_kubernetes::objects;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::state::pods::follow_node_pods;

/// How long the watch outlasts the last scrape that needed it.
const LINGER: Duration = Duration::from_secs(15 * 60);
/// How long a scrape waits for the watch's first list.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimName {
    pub namespace: String,
    pub name: String,
}

/// The names of the pods that use each claim.
pub type PodsByClaim = BTreeMap<ClaimName, Vec<String>>;

/// A handle that starts the watch when it is first asked.
pub struct ClaimUsers {
    /// Each send starts the watch, or extends its life.
    demand: watch::Sender<()>,
    /// `None` while the watch is stopped or has not listed yet.
    pods: watch::Receiver<Option<PodsByClaim>>,
}

#[derive(Clone, Debug, PartialEq)]
struct PodClaims {
    namespace: String,
    name: String,
    claims: Vec<String>,
}

impl ClaimUsers {
    /// Returns the handle, and the task that runs the watch on demand.
    pub fn follow(client: Client, node: String) -> (Self, impl Future<Output = Result<()>>) {
        let (demand, mut demanded) = watch::channel(());
        let (sender, pods) = watch::channel(None);
        let task = async move {
            loop {
                demanded.changed().await?;
                let (mut pods, watch_pods) = follow_node_pods(client.clone(), &node, claims_of);
                let forward = async {
                    while pods.cache.changed().await.is_ok() {
                        sender.send_replace(pods.cache.borrow().as_ref().map(by_claim));
                    }
                };
                let demand_ends =
                    async { while let Ok(Ok(())) = timeout(LINGER, demanded.changed()).await {} };
                tokio::select! {
                    () = watch_pods => {}
                    () = forward => {}
                    () = demand_ends => {}
                }
                sender.send_replace(None);
            }
        };
        (Self { demand, pods }, task)
    }

    /// Returns each claim's pods, or nothing if the first list does not arrive in time.
    pub async fn current(&self) -> PodsByClaim {
        self.demand.send_replace(());
        let mut pods = self.pods.clone();
        drop(timeout(FIRST_LIST_TIMEOUT, pods.wait_for(Option::is_some)).await);
        pods.borrow().clone().unwrap_or_default()
    }
}

fn by_claim(pods: &BTreeMap<String, PodClaims>) -> PodsByClaim {
    let mut by_claim = PodsByClaim::new();
    for pod in pods.values() {
        for claim in &pod.claims {
            let claim = ClaimName { namespace: pod.namespace.clone(), name: claim.clone() };
            by_claim.entry(claim).or_default().push(pod.name.clone());
        }
    }
    by_claim
}

/// Returns `None` for a pod that has no claim.
fn claims_of(pod: Pod) -> Option<PodClaims> {
    let mut claims: Vec<_> = objects::Pod::from(&pod).all_claims().map(String::from).collect();
    claims.sort();
    claims.dedup();
    let (namespace, name) = (pod.metadata.namespace?, pod.metadata.name?);
    (!claims.is_empty()).then_some(PodClaims { namespace, name, claims })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_uses_its_claims_of_every_origin_until_it_ends() {
        let pod = |phase| -> Pod {
            let claims = json!([
                {"name": "a", "resourceClaimName": "named"},
                {"name": "b", "resourceClaimTemplateName": "template"},
            ]);
            let extended = json!({"resourceClaimName": "implied", "requestMappings": []});
            let pod = json!({
                "metadata": {"namespace": "n", "name": "p"},
                "spec": {"containers": [], "resourceClaims": claims},
                "status": {
                    "phase": phase,
                    "resourceClaimStatuses": [{"name": "b", "resourceClaimName": "made"}],
                    "extendedResourceClaimStatus": extended,
                },
            });
            serde_json::from_value(pod).unwrap()
        };
        assert_eq!(claims_of(pod("Running")).unwrap().claims, ["implied", "made", "named"]);
        let has_ended = |phase| objects::Pod::from(&pod(phase)).has_ended();
        assert!(has_ended("Succeeded") && !has_ended("Running"));
    }
}
