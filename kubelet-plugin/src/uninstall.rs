//! The chart's delete hooks. A pod whose driver has gone hangs in Terminating, because the kubelet
//! waits for unprepare.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use polydra_model::DRIVER;
use polydra_slices::{ApiError, Claim, ResourceApi};
use tokio::time::{sleep, timeout};

use crate::args::Agents;
use crate::migration::set_taint;
use crate::state::node::NodeFacts;
use crate::status::labels;

const AGENT_DEADLINE: Duration = Duration::from_secs(3);
const AGENTS_AT_ONCE: usize = 50;
const DAEMON_SET: &str = "polydra-node";
const EXIT_DEADLINE: Duration = Duration::from_secs(60);
const MOST_NAMED: usize = 20;

impl Agents {
    async fn list(&self, client: &Client) -> Result<Vec<Pod>> {
        let pods = Api::<Pod>::default_namespaced(client.clone());
        Ok(pods
            .list(&ListParams::default().labels(&self.agent_selector))
            .await
            .context("cannot list the agents")?
            .items)
    }

    /// What one agent's ledger holds, in words. An agent that is down must not make the chart
    /// impossible to remove.
    async fn holdings(&self, client: &Client, pod: &Pod) -> Option<String> {
        let node = pod.spec.as_ref()?.node_name.as_ref()?;
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}:{}/proxy/prepared",
            pod.namespace()?,
            pod.name_any(),
            self.agent_port
        );
        let ask = async {
            let request = http::Request::get(path).body(Vec::new())?;
            anyhow::Ok(timeout(AGENT_DEADLINE, client.request::<u64>(request)).await??)
        };
        let count = ask
            .await
            .inspect_err(|error| {
                tracing::warn!(node, "cannot ask the agent what it holds: {error}")
            })
            .ok()?;
        (count > 0).then(|| format!("{count} prepared on node {node}"))
    }
}

/// The API knows claims that are about to be prepared; only the agents know those of pods that
/// were deleted by force.
pub async fn refuse_if_in_use(agents: &Agents) -> Result<()> {
    let client = Client::try_default().await?;
    let is_ours = |claim: &Claim| {
        let results = claim
            .allocation
            .iter()
            .filter_map(|allocation| allocation.devices.as_ref()?.results.as_ref());
        claim.reserved && results.flatten().any(|result| result.driver == DRIVER)
    };
    let claims = match resource_api(&client).await? {
        Some(api) => api.all_claims(is_ours).await.context("cannot list claims")?,
        None => Vec::new(),
    };
    let mut users: Vec<_> =
        claims.iter().map(|claim| format!("{}/{}", claim.namespace, claim.name)).collect();
    if users.is_empty() {
        let pods = agents.list(&client).await?;
        let answers =
            stream::iter(&pods).map(|pod| agents.holdings(&client, pod)).buffered(AGENTS_AT_ONCE);
        users = answers.filter_map(std::future::ready).collect().await;
    }
    if users.len() > MOST_NAMED {
        let more = users.split_off(MOST_NAMED).len();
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

/// Kubelets would delete the slices too, but half a minute later, and not on a node that is down.
pub async fn clean_up(agents: &Agents) -> Result<()> {
    let client = Client::try_default().await?;
    if is_installed(&client).await? {
        return Ok(());
    }
    let all_gone = async {
        while !agents.list(&client).await?.is_empty() {
            sleep(Duration::from_millis(500)).await;
        }
        anyhow::Ok(())
    };
    timeout(EXIT_DEADLINE, all_gone).await.unwrap_or_else(|_| {
        tracing::warn!("some agents have not stopped, perhaps because their nodes are down");
        Ok(())
    })?;
    // It may have been installed again during that wait.
    if is_installed(&client).await? {
        return Ok(());
    }
    if let Some(api) = resource_api(&client).await? {
        api.delete_all_slices().await.context("cannot delete the slices")?;
        // Their owners stay, but the policy that fences their canaries has gone.
        let generated = api.delete_device_classes(polydra_api::classes::CLASS_LABEL);
        generated.await.context("cannot delete the generated DeviceClasses")?;
    }
    let nodes = Api::<Node>::all(client.clone()).list(&ListParams::default()).await;
    let client = &client;
    stream::iter(nodes.context("cannot list the nodes")?)
        .map(Ok)
        .try_for_each_concurrent(AGENTS_AT_ONCE, async |node| {
            let node = NodeFacts::from(node);
            labels::remove_all(client, &node).await?;
            if node.migrating_taint.is_some() {
                set_taint(client, &node.owner.name, false).await?;
            }
            Ok::<_, kube::Error>(())
        })
        .await
        .context("cannot remove the node labels and taints")
}

/// A tool that does not know Helm's hooks, such as kubectl, runs this job as it installs the chart.
async fn is_installed(client: &Client) -> Result<bool> {
    let agents = Api::<DaemonSet>::default_namespaced(client.clone()).get_opt(DAEMON_SET).await;
    let agents = agents.context("cannot tell whether Polydra is still installed")?;
    let is_installed = agents.is_some_and(|agents| agents.metadata.deletion_timestamp.is_none());
    if is_installed {
        tracing::info!("the DaemonSet {DAEMON_SET} exists, so there is nothing to clean up");
    }
    Ok(is_installed)
}

async fn resource_api(client: &Client) -> Result<Option<ResourceApi>, ApiError> {
    match ResourceApi::discover(client.clone()).await {
        Err(ApiError::NotServed) => Ok(None),
        api => api.map(Some),
    }
}
