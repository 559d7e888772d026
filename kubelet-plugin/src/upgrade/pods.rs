//! Lists the node's pods, and finds the driver installers among them.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::ListParams;
use kube::{Api, Client};
use polydra_kubernetes::objects::UNFINISHED_PODS;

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
