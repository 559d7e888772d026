//! Makes a client from kubectl's flags, variables and files.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::proxy;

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

struct Loaded {
    config: Config,
    /// The `proxy-url` as the kubeconfig has it. kube would let `NO_PROXY` override it.
    proxy_url: Option<String>,
}

impl Flags {
    pub async fn connect(&self) -> Result<Client> {
        self.client(true).await
    }

    /// A client for the API server's proxy to pods. A 503 from there means that the pod is down, so
    /// a retry would only delay the answer.
    pub async fn connect_without_retries(&self) -> Result<Client> {
        self.client(false).await
    }

    async fn client(&self, retries: bool) -> Result<Client> {
        let mut config = self.config().await.context("cannot find the cluster")?;
        config.default_retry &= retries;
        config.read_timeout = Some(READ_TIMEOUT);
        Client::try_from(config).context("cannot use the kubeconfig")
    }

    /// Returns `None` if no flag, variable or file names a cluster.
    pub async fn connect_if_configured(&self) -> Result<Option<Client>> {
        let home = std::env::home_dir().map(|home| home.join(".kube/config"));
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_configured = self.context.is_some()
            || self.kubeconfig.is_some()
            || ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"].into_iter().any(is_set)
            || home.is_some_and(|path| path.exists());
        if is_configured { self.connect().await.map(Some) } else { Ok(None) }
    }

    /// A kubeconfig or a context that a flag names must load, since a fallback could be another
    /// cluster.
    async fn config(&self) -> Result<Config> {
        let Loaded { mut config, proxy_url } = match self.load_kubeconfig().await {
            Err(_) if self.kubeconfig.is_none() && self.context.is_none() => {
                Loaded { config: Config::infer().await?, proxy_url: None }
            }
            loaded => loaded?,
        };
        let variable = |name: &str| std::env::var(name).ok();
        config.proxy_url = proxy::choose(proxy_url, &config.cluster_url, variable)?;
        Ok(config)
    }

    async fn load_kubeconfig(&self) -> Result<Loaded> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let proxy_url = proxy::in_kubeconfig(&file, self.context.as_deref());
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(Loaded { config: Config::from_custom_kubeconfig(file, &options).await?, proxy_url })
    }
}
