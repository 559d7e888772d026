//! Reaching a cluster the way kubectl does, for every command that needs one.

mod access;
mod pages;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

pub use access::{Access, dra_version, path, read};
pub use pages::{list, read_all};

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
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}
