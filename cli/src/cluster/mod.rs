//! Reaching a cluster the way kubectl does, for every command that needs one.

mod access;
mod pages;
mod proxy;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub use access::{Access, dra_version, path, read, taint_rule_version};
pub use pages::{list, read_all};
pub use proxy::drop_unreadable_exemptions;

/// The releases to upgrade to from one whose scheduler a claim can crash. The earlier patches of 1.35
/// and 1.36 have a crash of their own.
pub const WITHOUT_CRASHES: &str = "1.35.6, 1.36.2 or a later patch";

const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(id = "cluster")]
pub struct Flags {
    /// The kubeconfig context to use [default: the current one]
    #[arg(long, env = "POLYDRA_CONTEXT", value_name = "NAME")]
    context: Option<String>,

    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "POLYDRA_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Flags {
    pub async fn connect(&self) -> Result<Client> {
        self.client(true).await
    }

    /// For the proxy, whose "service unavailable" means that a pod is down.
    pub async fn connect_without_retries(&self) -> Result<Client> {
        self.client(false).await
    }

    async fn client(&self, retries: bool) -> Result<Client> {
        let mut config = self.config().await.context("cannot find the cluster")?;
        config.default_retry &= retries;
        config.read_timeout = Some(READ_TIMEOUT);
        Client::try_from(config).context("cannot use the kubeconfig")
    }

    /// `None` if nothing at all names a cluster.
    pub async fn connect_if_configured(&self) -> Result<Option<Client>> {
        let home = std::env::home_dir().map(|home| home.join(".kube/config"));
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_configured = self.context.is_some()
            || self.kubeconfig.is_some()
            || ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"].into_iter().any(is_set)
            || home.is_some_and(|path| path.exists());
        if is_configured { self.connect().await.map(Some) } else { Ok(None) }
    }

    /// What a flag names is never replaced by a fallback, which could be another cluster.
    async fn config(&self) -> Result<Config> {
        let (mut config, proxy_url) = match self.load_kubeconfig().await {
            Err(_) if self.kubeconfig.is_none() && self.context.is_none() => {
                (Config::infer().await?, None)
            }
            loaded => loaded?,
        };
        let variable = |name: &str| std::env::var(name).ok();
        config.proxy_url = proxy::choose(proxy_url, &config.cluster_url, variable)?;
        Ok(config)
    }

    /// With the `proxy-url` as the file has it, which kube would let `NO_PROXY` override.
    async fn load_kubeconfig(&self) -> Result<(Config, Option<String>)> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let proxy_url = proxy::in_kubeconfig(&file, self.context.as_deref());
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok((Config::from_custom_kubeconfig(file, &options).await?, proxy_url))
    }
}
