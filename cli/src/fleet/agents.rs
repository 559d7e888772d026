//! The agents' pods.

use anyhow::Result;
use kube::api::ListParams;

use super::objects::Pod;
use super::read::Reader;
use crate::cluster::Access;

const LABELS: &str = "app.kubernetes.io/name=polydra,app.kubernetes.io/component=node";
const USUAL_NAMESPACE: &str = "polydra";

#[derive(clap::Args)]
#[group(id = "agents")]
pub struct Flags {
    /// Where Polydra is installed [default: polydra, or else wherever its agents are]
    #[arg(long, env = "POLYDRA_AGENT_NAMESPACE", value_name = "NAME", value_parser = crate::catalog::label)]
    agent_namespace: Option<String>,
}

impl Flags {
    /// Anyone can label a pod, so other namespaces count only if the usual one has no agent.
    pub async fn list(&self, reader: &Reader<'_>) -> Result<Access<Vec<Pod>>> {
        let list = |namespace| {
            reader.list(Some("v1"), namespace, "pods", ListParams::default().labels(LABELS))
        };
        let found = list(Some(self.agent_namespace.as_deref().unwrap_or(USUAL_NAMESPACE))).await?;
        if self.agent_namespace.is_some() || !found.items().is_empty() {
            return Ok(found);
        }
        let anywhere = list(None).await?;
        Ok(if anywhere.is_read() { anywhere } else { found })
    }
}
