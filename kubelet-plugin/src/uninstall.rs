//! The two jobs that the chart runs when it is uninstalled.
//!
//! [`refuse_if_in_use`] runs first. A pod whose driver has gone would hang in `Terminating`,
//! because the kubelet waits to unprepare its claims. [`clean_up`] runs once the agents have been
//! deleted.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use polydra_kubernetes::objects::ResourceClaim;
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_model::DRIVER;
use tokio::time::{sleep, timeout};

use crate::args::Agents;
use crate::migration::{TaintChange, change_migration_taint};
use crate::state::node::NodeFacts;
use crate::status::{labels, remove_conditions};

/// The longest wait for one agent to say what it holds.
const AGENT_TIMEOUT: Duration = Duration::from_secs(3);
/// The longest wait for all agents to stop.
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);
/// How many agents are asked, or Nodes are edited, at the same time.
const CONCURRENCY: usize = 50;
const DAEMON_SET: &str = "polydra-node";
/// How many claims or nodes a refusal names.
const MAX_NAMED: usize = 20;

/// Fails while any device that Polydra gave out is held.
///
/// It asks both the API server, which knows the claims that are about to be prepared, and the
/// agents, which alone know the claims of pods that were deleted by force.
pub async fn refuse_if_in_use(agents: &Agents) -> Result<()> {
    let client = Client::try_default().await?;
    let is_ours = |claim: &ResourceClaim| {
        claim.is_reserved() && claim.results().iter().any(|result| result.driver == DRIVER)
    };
    let claims = match resource_api(&client).await? {
        Some(api) => api.list_claims(is_ours).await.context("cannot list claims")?,
        None => Vec::new(),
    };
    let mut users: Vec<_> = claims
        .iter()
        .map(|claim| format!("{}/{}", claim.metadata.namespace, claim.metadata.name))
        .collect();
    if users.is_empty() {
        let pods = list_agents(&client, agents).await?;
        let answers = stream::iter(&pods)
            .map(|pod| describe_holdings(&client, pod, agents.agent_port))
            .buffered(CONCURRENCY);
        users = answers.filter_map(std::future::ready).collect().await;
    }
    if users.len() > MAX_NAMED {
        let more = users.split_off(MAX_NAMED).len();
        users.push(format!("and {more} more"));
    }
    ensure!(
        users.is_empty(),
        "refusing to uninstall while claims are in use: {}. Delete their pods, then uninstall \
         again",
        users.join(", ")
    );
    Ok(())
}

/// Removes what the agents and the controller leave behind: the ResourceSlices, the generated
/// DeviceClasses, and the Nodes' labels, taints and conditions.
///
/// A kubelet would delete its node's slices too, but half a minute later, and not while it is down.
pub async fn clean_up(agents: &Agents) -> Result<()> {
    let client = Client::try_default().await?;
    if is_installed(&client).await? {
        return Ok(());
    }
    let all_gone = async {
        while !list_agents(&client, agents).await?.is_empty() {
            sleep(Duration::from_millis(500)).await;
        }
        anyhow::Ok(())
    };
    timeout(EXIT_TIMEOUT, all_gone).await.unwrap_or_else(|_| {
        tracing::warn!("some agents have not stopped, perhaps because their nodes are down");
        Ok(())
    })?;
    // Polydra may have been installed again during that wait.
    if is_installed(&client).await? {
        return Ok(());
    }
    if let Some(api) = resource_api(&client).await? {
        api.delete_all_slices().await.context("cannot delete the slices")?;
        // The AcceleratorClasses that own these remain, but the admission policy that restricts
        // their canaries has gone.
        let generated = api.delete_device_classes(polydra_api::classes::CLASS_LABEL);
        generated.await.context("cannot delete the generated DeviceClasses")?;
    }
    let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default()).await;
    let client = &client;
    stream::iter(nodes.context("cannot list the nodes")?)
        .map(Ok)
        .try_for_each_concurrent(CONCURRENCY, async |node| {
            let node = NodeFacts::from(node);
            labels::remove_all(client, &node).await?;
            remove_conditions(client, &node).await?;
            if node.migrating_taint.is_some() {
                change_migration_taint(client, &node.owner.name, TaintChange::Remove).await?;
            }
            Ok::<_, kube::Error>(())
        })
        .await
        .context("cannot remove the nodes' labels, taints and conditions")
}

async fn list_agents(client: &Client, agents: &Agents) -> Result<Vec<Pod>> {
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let listed = pods.list(&ListParams::default().labels(&agents.agent_selector)).await;
    Ok(listed.context("cannot list the agents")?.items)
}

/// Says how much one agent's ledger holds. Returns `None` if it holds nothing, and also if the
/// agent does not answer, because an agent that is down must not make the chart impossible to
/// remove.
async fn describe_holdings(client: &Client, agent: &Pod, port: u16) -> Option<String> {
    let node = agent.spec.as_ref()?.node_name.as_ref()?;
    let (namespace, name) = (agent.namespace()?, agent.name_any());
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/prepared");
    let ask = async {
        let request = http::Request::get(path).body(Vec::new())?;
        anyhow::Ok(timeout(AGENT_TIMEOUT, client.request::<u64>(request)).await??)
    };
    match ask.await {
        Ok(count) => (count > 0).then(|| format!("{count} prepared on node {node}")),
        Err(error) => {
            tracing::warn!(node, "cannot ask the agent what it holds: {error}");
            None
        }
    }
}

/// Returns whether the agents' DaemonSet exists. A tool that does not know Helm's hooks, such as
/// kubectl, runs the clean-up job while it installs the chart.
async fn is_installed(client: &Client) -> Result<bool> {
    let agents = Api::<DaemonSet>::default_namespaced(client.clone()).get_opt(DAEMON_SET).await;
    let agents = agents.context("cannot tell whether Polydra is still installed")?;
    let is_installed = agents.is_some_and(|agents| agents.metadata.deletion_timestamp.is_none());
    if is_installed {
        tracing::info!("the DaemonSet {DAEMON_SET} exists, so there is nothing to clean up");
    }
    Ok(is_installed)
}

/// Returns `None` on a cluster without DRA.
async fn resource_api(client: &Client) -> Result<Option<ResourceApi>, ApiError> {
    match ResourceApi::discover(client.clone()).await {
        Err(ApiError::NotServed) => Ok(None),
        api => api.map(Some),
    }
}
