//! Lists and evicts the node's pods.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, Config, ResourceExt};
use polydra_kubernetes::objects::UNFINISHED_PODS;
use serde_json::{Value, json};

/// Lists the node's pods that have not ended. Upgrades are too rare to be worth a watch.
pub async fn list_on_node(client: &Client, node: &str) -> Result<Vec<Pod>> {
    let fields = format!("spec.nodeName={node},{UNFINISHED_PODS}");
    let params = ListParams::default().fields(&fields).match_any();
    Ok(Api::all(client.clone()).list(&params).await?.items)
}

/// Returns the name and the variables of each of the pod's init containers that may be installing
/// a driver: those that are privileged and have yet to succeed. Any tenant can choose a container's
/// name, which is why the others do not count.
pub fn pending_installers(pod: &Pod) -> impl Iterator<Item = (String, BTreeMap<String, String>)> {
    let is_privileged = |container: &&Container| {
        container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true))
    };
    let is_pending = move |container: &&Container| {
        let statuses =
            pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        let mut exits = statuses
            .filter(|status| status.name == container.name)
            .filter_map(|status| status.state.as_ref()?.terminated.as_ref());
        pod.metadata.deletion_timestamp.is_none() && !exits.any(|exit| exit.exit_code == 0)
    };
    let containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    containers.filter(is_privileged).filter(is_pending).map(|container| {
        let env = container.env.iter().flatten();
        let env = env.filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?)));
        (container.name.clone(), env.collect())
    })
}

/// Returns a client that does not retry. A disruption budget refuses an eviction with status 429,
/// which the usual client would retry for minutes.
pub async fn client_for_evictions() -> Result<Client> {
    let mut config = Config::infer().await?;
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// Asks the API server to evict the pod. It is no error if the pod has gone already.
pub async fn evict(client: &Client, pod: &Pod) -> kube::Result<()> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {
            "name": name,
            "namespace": namespace,
            // The admission policy that confines an agent to its node selects by this label.
            "labels": {"polydra.dev/evicted-by": "agent"},
        },
        "deleteOptions": {"preconditions": {"uid": pod.uid()}},
    });
    let (pods, params) =
        (Api::<Pod>::namespaced(client.clone(), &namespace), PostParams::default());
    match pods.create_subresource::<_, Value>("eviction", &name, &params, &eviction).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => outcome.map(drop),
    }
}
