//! The pods of this node that use each claim. The kubelet prepares a claim once, whichever pods
//! join it later, so this takes a watch. It runs only while somebody reads the names.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use polydra_slices::mirror;
use tokio::sync::watch;
use tokio::time::timeout;

/// How long the watch outlasts the last scrape that needed it.
const LINGER: Duration = Duration::from_secs(15 * 60);
/// How long a scrape waits for its first list.
const PATIENCE: Duration = Duration::from_millis(500);

/// By the claim's namespace and name.
pub type PodsByClaim = BTreeMap<(String, String), Vec<String>>;

pub struct Pods {
    wanted: watch::Sender<()>,
    known: watch::Receiver<Option<PodsByClaim>>,
}

#[derive(Clone, Debug, PartialEq)]
struct User {
    namespace: String,
    name: String,
    claims: Vec<String>,
}

impl Pods {
    pub fn follow(client: Client, node: &str) -> (Self, impl Future<Output = Result<()>> + use<>) {
        let ((wanted, mut asked), (found, known)) = (watch::channel(()), watch::channel(None));
        let fields = format!("spec.nodeName={node}");
        let task = async move {
            loop {
                asked.changed().await?;
                let (mut users, keep) = mirror(Api::all(client.clone()), &fields, user);
                let pass_on = async {
                    while users.changed().await.is_ok() {
                        found.send_replace(users.borrow().as_ref().map(by_claim));
                    }
                };
                tokio::select! {
                    () = keep => {}
                    () = pass_on => {}
                    () = async { while let Ok(Ok(())) = timeout(LINGER, asked.changed()).await {} } => {}
                }
                found.send_replace(None);
            }
        };
        (Self { wanted, known }, task)
    }

    pub async fn by_claim(&self) -> PodsByClaim {
        self.wanted.send_replace(());
        let mut known = self.known.clone();
        drop(timeout(PATIENCE, known.wait_for(Option::is_some)).await);
        known.borrow().clone().unwrap_or_default()
    }
}

fn by_claim(users: &BTreeMap<String, User>) -> PodsByClaim {
    let mut pods = PodsByClaim::new();
    for User { namespace, name, claims } in users.values() {
        for claim in claims {
            pods.entry((namespace.clone(), claim.clone())).or_default().push(name.clone());
        }
    }
    pods
}

fn user(pod: Pod) -> Option<User> {
    let status = pod.status.unwrap_or_default();
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let named = pod.spec?.resource_claims.into_iter().flatten().map(|own| own.resource_claim_name);
    let made = status.resource_claim_statuses.into_iter().flatten();
    let implied = status.extended_resource_claim_status.map(|own| own.resource_claim_name);
    let all = named.chain(made.map(|own| own.resource_claim_name)).chain([implied]);
    let mut claims: Vec<_> = all.flatten().collect();
    claims.sort();
    claims.dedup();
    let (namespace, name) = (pod.metadata.namespace?, pod.metadata.name?);
    (!claims.is_empty()).then_some(User { namespace, name, claims })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_uses_its_claims_of_every_origin_until_it_ends() {
        let claims = |phase| {
            let pod = json!({"metadata": {"namespace": "n", "name": "p"},
                "spec": {"containers": [], "resourceClaims": [
                    {"name": "a", "resourceClaimName": "named"},
                    {"name": "b", "resourceClaimTemplateName": "template"},
                ]},
                "status": {"phase": phase,
                    "resourceClaimStatuses": [{"name": "b", "resourceClaimName": "made"}],
                    "extendedResourceClaimStatus": {"resourceClaimName": "implied", "requestMappings": []},
            }});
            user(serde_json::from_value(pod).unwrap()).map(|user| user.claims)
        };
        assert_eq!(claims("Running").unwrap(), ["implied", "made", "named"]);
        assert_eq!(claims("Succeeded"), None);
    }
}
