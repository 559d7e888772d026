//! Finds the agents' pods.

use anyhow::Result;
use kube::Client;
use polydra_kubernetes::names;
use polydra_kubernetes::objects::Pod;

use crate::cluster::{Access, Collection};

const LABELS: &str = "app.kubernetes.io/name=polydra,app.kubernetes.io/component=node";
const USUAL_NAMESPACE: &str = "polydra";

#[derive(clap::Args)]
#[group(id = "agents")]
pub struct Flags {
    /// Where Polydra is installed [default: polydra, or else wherever its agents are]
    #[arg(long, env = "POLYDRA_AGENT_NAMESPACE", value_name = "NAME")]
    #[arg(value_parser = names::label)]
    agent_namespace: Option<String>,
}

impl Flags {
    /// Anyone can label a pod, so other namespaces count only if the usual one has no agent.
    pub async fn list(&self, client: &Client) -> Result<Access<Vec<Pod>>> {
        let agents = Collection::new("v1", "pods").with_labels(Some(LABELS));
        let namespace = self.agent_namespace.as_deref().unwrap_or(USUAL_NAMESPACE);
        let found = agents.clone().in_namespace(namespace).list(client).await?;
        if self.agent_namespace.is_some() || !found.items().is_empty() {
            return Ok(found);
        }
        let anywhere = agents.list(client).await?;
        Ok(if anywhere.is_read() { anywhere } else { found })
    }
}
