//! Reaching a cluster the way kubectl does, for every command that needs one.

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{GetParams, ListParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Api, Client, Config};
use polydra_slices::{ApiError, ResourceApi};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const PAGE: u32 = 500;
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

/// Every page of a list.
pub async fn list<K>(api: &Api<K>, params: ListParams) -> Result<Vec<K>, ApiError>
where
    K: Clone + Debug + DeserializeOwned,
{
    let (mut all, mut params) = (Vec::new(), params.limit(PAGE));
    loop {
        let page = api.list(&params).await?;
        all.extend(page.items);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}

/// An answer of the API server that is no failure.
#[derive(Debug)]
pub enum Access<T> {
    Read(T),
    Forbidden,
    /// There is no such object, or no such kind.
    Missing,
}

impl<T> Access<T> {
    pub fn of(answer: Result<T, ApiError>) -> Result<Self, ApiError> {
        match answer {
            Ok(read) => Ok(Self::Read(read)),
            Err(ApiError::Refused { code: 403, .. }) => Ok(Self::Forbidden),
            Err(error) if error.is_not_found() => Ok(Self::Missing),
            Err(error) => Err(error),
        }
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Forbidden)
    }

    pub fn is_read(&self) -> bool {
        matches!(self, Self::Read(_))
    }

    pub fn ok(self) -> Option<T> {
        match self {
            Self::Read(read) => Some(read),
            Self::Forbidden | Self::Missing => None,
        }
    }
}

impl<T> Access<Vec<T>> {
    /// None if they could not be read.
    pub fn items(&self) -> &[T] {
        match self {
            Self::Read(items) => items,
            Self::Forbidden | Self::Missing => &[],
        }
    }
}

/// The `apiVersion` of the newest `resource.k8s.io` that is served; `None` without DRA.
pub async fn dra_version(client: &Client) -> Result<Option<String>, ApiError> {
    match ResourceApi::discover(client.clone()).await {
        Ok(api) => Ok(Some(format!("resource.k8s.io/{}", api.version()))),
        Err(ApiError::NotServed) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The URL path of a collection, such as `path("v1", Some("team"), "pods")`.
pub fn path(api_version: &str, namespace: Option<&str>, plural: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let namespace = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    format!("/{root}/{api_version}{namespace}/{plural}")
}

/// One object of a collection, as any type.
pub async fn read<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    name: &str,
) -> Result<Access<T>, ApiError> {
    let request = Request::new(path).get(name, &GetParams::default());
    let answer = client.request(request.map_err(kube::Error::BuildRequest)?).await;
    Access::of(answer.map_err(ApiError::from))
}

/// Every page of a collection, as any type. A page is decoded while the next is on its way.
pub async fn read_all<T: DeserializeOwned + Send + 'static>(
    client: &Client,
    path: &str,
    params: ListParams,
) -> Result<Access<Vec<T>>, ApiError> {
    #[derive(Deserialize)]
    struct Page<T> {
        items: Option<Vec<T>>,
    }
    let (mut pages, mut params) = (Vec::new(), params.limit(PAGE));
    loop {
        let request = Request::new(path).list(&params).map_err(kube::Error::BuildRequest)?;
        let text = match Access::of(client.request_text(request).await.map_err(ApiError::from))? {
            Access::Read(text) => text,
            Access::Forbidden => return Ok(Access::Forbidden),
            Access::Missing => return Ok(Access::Missing),
        };
        let token = next_page(&text)?;
        pages.push(tokio::task::spawn_blocking(move || serde_json::from_str::<Page<T>>(&text)));
        match token {
            Some(token) => params = params.continue_token(&token),
            None => break,
        }
    }
    let mut all = Vec::new();
    for page in pages {
        let page = page.await.map_err(<serde_json::Error as serde::de::Error>::custom)??;
        all.extend(page.items.unwrap_or_default());
    }
    Ok(Access::Read(all))
}

fn next_page(page: &str) -> serde_json::Result<Option<String>> {
    #[derive(Deserialize)]
    struct Head {
        #[serde(default)]
        metadata: kube::core::ListMeta,
    }
    Ok(serde_json::from_str::<Head>(page)?.metadata.continue_.filter(|token| !token.is_empty()))
}
