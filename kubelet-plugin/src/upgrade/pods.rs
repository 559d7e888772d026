//! Reads and evicts the node's pods.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};

/// Those that have not ended. Listed and not watched, since upgrades are rare.
pub async fn on_node(client: &Client, node: &str) -> Result<Vec<Pod>> {
    let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    let params = ListParams::default().fields(&fields).match_any();
    Ok(Api::all(client.clone()).list(&params).await?.items)
}

/// A pod's init containers that have yet to succeed. Any tenant can name a container, so only
/// privileged ones count.
pub fn installers(pod: &Pod) -> impl Iterator<Item = (String, BTreeMap<String, String>)> {
    let is_privileged = |container: &&Container| {
        container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true))
    };
    let is_pending = move |container: &&Container| {
        let statuses =
            pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        let mut ends = statuses
            .filter(|status| status.name == container.name)
            .filter_map(|status| status.state.as_ref()?.terminated.as_ref());
        pod.metadata.deletion_timestamp.is_none() && !ends.any(|end| end.exit_code == 0)
    };
    let containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    containers.filter(is_privileged).filter(is_pending).map(|container| {
        let env = container.env.iter().flatten();
        let env = env.filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?)));
        (container.name.clone(), env.collect())
    })
}

/// A disruption budget refuses with status 429, which the usual client would retry for minutes.
pub async fn client_for_evictions() -> Result<Client> {
    let mut config = Config::infer().await?;
    config.default_retry = false;
    Ok(config.try_into()?)
}

/// The error is the API server's reason. A pod that has gone meanwhile is no error.
pub async fn evict(client: &Client, pod: &Pod) -> Result<(), String> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        // The admission policy that holds an agent to its node goes by this label.
        "metadata": {"name": name, "namespace": namespace, "labels": {"polydra.dev/evicted-by": "agent"}},
        "deleteOptions": {"preconditions": {"uid": pod.uid()}},
    });
    let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
    match pods
        .create_subresource::<_, Value>("eviction", &name, &PostParams::default(), &eviction)
        .await
    {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        Err(kube::Error::Api(status)) => Err(status.message),
        Err(error) => Err(error.to_string()),
    }
}
