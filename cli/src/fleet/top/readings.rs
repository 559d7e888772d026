//! Asks each agent for its readings, through the API server's proxy.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use kube::api::GetParams;
use kube::core::Request;
use polydra_api::node_status::{DeviceTelemetry, TOKEN_HEADER, TOKEN_SECRET, Telemetry};
use polydra_kubernetes::objects::Pod;
use polydra_kubernetes::{ApiError, list};

use crate::cluster::{Access, Collection};
use crate::fleet::format::first_few;

/// How many agents are asked at the same time.
const AT_ONCE: usize = 64;
/// How long one agent may take to answer.
const DEADLINE: Duration = Duration::from_secs(10);
const FORBIDDEN: &str = "you may not read telemetry; ask for the role polydra-telemetry-reader in \
                         the agents' namespace";

#[derive(Default)]
pub struct Readings {
    pub by_node: BTreeMap<String, Vec<DeviceTelemetry>>,
    /// Why some or all readings are missing.
    pub missing: Vec<String>,
}

/// Asks the agents of the nodes that `is_wanted` accepts.
pub async fn read(
    client: &Client,
    agents: &Access<Vec<Pod>>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Readings> {
    let mut readings = Readings::default();
    if agents.items().is_empty() {
        let reason = if agents.is_forbidden() {
            FORBIDDEN
        } else {
            "no agent was found; give --agent-namespace"
        };
        readings.missing.push(reason.into());
    }
    // During an update a node has two agents. A ready one sorts last, and so wins in the map.
    let mut pods: Vec<_> =
        agents.items().iter().filter(|pod| is_wanted(&pod.spec.node_name)).collect();
    pods.sort_by_key(|pod| pod.is_ready());
    let pods: BTreeMap<_, _> = pods.into_iter().map(|pod| (&pod.spec.node_name, pod)).collect();
    let mut tokens = HashMap::new();
    for namespace in BTreeSet::from_iter(pods.values().map(|pod| &pod.metadata.namespace)) {
        tokens.insert(namespace, token(client, namespace).await?);
    }
    let tokens = &tokens;
    let asked = pods.into_iter().map(|(node, pod)| async move {
        let token = tokens.get(&pod.metadata.namespace).and_then(Option::as_deref);
        let answer = tokio::time::timeout(DEADLINE, ask(client, pod, token)).await;
        (node, answer.unwrap_or_else(|_| Err(ApiError::Unreachable("it timed out".into()))))
    });
    let answers: BTreeMap<_, _> =
        futures::stream::iter(asked).buffer_unordered(AT_ONCE).collect().await;
    let (mut is_forbidden, mut silent) = (false, Vec::new());
    for (node, answer) in answers {
        match answer {
            Ok(telemetry) => drop(readings.by_node.insert(node.clone(), telemetry.devices)),
            Err(ApiError::Refused { code: 401 | 403, .. }) => is_forbidden = true,
            Err(ApiError::Unreachable(reason)) => silent.push((node, reason)),
            Err(error) => silent.push((node, error.to_string())),
        }
    }
    readings.missing.extend(is_forbidden.then(|| FORBIDDEN.into()));
    if let Some((_, reason)) = silent.first() {
        let nodes = first_few(silent.iter().map(|(node, _)| node), false);
        readings.missing.push(format!("the agent of {nodes} gave no readings: {}", reason.trim()));
    }
    Ok(readings)
}

/// The agents' token. It is `None` even if the user may not read it, since they may need none.
async fn token(client: &Client, namespace: &str) -> Result<Option<String>> {
    let (name, key) = TOKEN_SECRET;
    let secrets = Collection::new("v1", "secrets").in_namespace(namespace);
    let secret = secrets.get::<Secret>(client, name).await;
    let secret = secret.with_context(|| format!("cannot read the Secret {namespace}/{name}"))?;
    let bytes = secret.ok().and_then(|secret| secret.data?.remove(key));
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes.0).trim().into()))
}

async fn ask(client: &Client, pod: &Pod, token: Option<&str>) -> Result<Telemetry, ApiError> {
    let mut ports = pod.spec.containers.iter().flat_map(|container| &container.ports);
    let port = ports.find(|port| port.name == "http");
    let port = port.ok_or_else(|| ApiError::Unreachable("it has no port named http".into()))?;
    let pods = list::path("v1", Some(&pod.metadata.namespace), "pods");
    let proxy = format!("{pods}/{}:{}/proxy", pod.metadata.name, port.container_port);
    let request = Request::new(proxy).get("telemetry", &GetParams::default());
    let mut request = request.map_err(kube::Error::BuildRequest)?;
    if let Some(token) = token.and_then(|token| token.parse().ok()) {
        request.headers_mut().insert(TOKEN_HEADER, token);
    }
    Ok(client.request(request).await?)
}
