//! Evicts a pod, which unlike deleting it respects its disruption budgets.

use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::reference::PodReference;

/// Who asks for an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evictor {
    /// An agent. The admission policy that confines it to its node selects by a label.
    Agent,
    /// A person, through a command.
    User,
}

/// Asks the API server to evict the pod. It is no error if the pod has gone already.
///
/// The client must not retry. A disruption budget refuses an eviction with status 429, which the
/// usual client would retry for minutes.
pub async fn evict(client: &Client, pod: &PodReference, evictor: Evictor) -> kube::Result<()> {
    let PodReference { namespace, name, uid } = pod;
    let labels = (evictor == Evictor::Agent).then(|| json!({"polydra.dev/evicted-by": "agent"}));
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let (pods, params) = (Api::<Pod>::namespaced(client.clone(), namespace), PostParams::default());
    match pods.create_subresource::<_, Value>("eviction", name, &params, &eviction).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => outcome.map(drop),
    }
}
