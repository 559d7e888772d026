//! Reads the objects of one kind, as any type.

use anyhow::{Result, anyhow};
use kube::Client;
use kube::api::{GetParams, ListParams};
use kube::core::Request;
use polydra_kubernetes::{ApiError, ResourceApi, list};
use serde::de::DeserializeOwned;

use super::access::{Access, Listed, Reach};

/// The `apiVersion` of AcceleratorNodes and AcceleratorClasses.
pub const POLYDRA_API: &str = "polydra.dev/v1beta1";

/// The `apiVersion` of the newest `resource.k8s.io` that is served, or `None` without DRA.
pub async fn dra_version(client: &Client) -> Result<Option<&'static str>, ApiError> {
    match ResourceApi::discover(client.clone()).await {
        Ok(api) => Ok(Some(api.version().with_group())),
        Err(ApiError::NotServed) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The objects of one kind, in all namespaces unless it is narrowed.
#[derive(Clone)]
pub struct Collection {
    api_version: Option<&'static str>,
    /// The kind's name in URLs, such as `pods`.
    pub plural: &'static str,
    namespace: Option<String>,
    params: ListParams,
}

impl Collection {
    pub fn new(api_version: &'static str, plural: &'static str) -> Self {
        Self::if_served(Some(api_version), plural)
    }

    /// Without an `api_version`, every read answers [`Access::Missing`] and sends no request.
    pub fn if_served(api_version: Option<&'static str>, plural: &'static str) -> Self {
        Self { api_version, plural, namespace: None, params: ListParams::default() }
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Narrows a list by a field selector, if there is one.
    pub fn with_fields(mut self, selector: Option<String>) -> Self {
        self.params.field_selector = selector;
        self
    }

    /// Narrows a list by a label selector, if there is one.
    pub fn with_labels(mut self, selector: Option<&str>) -> Self {
        self.params.label_selector = selector.map(Into::into);
        self
    }

    /// Reads every page.
    pub async fn list<T>(self, client: &Client) -> Result<Access<Vec<T>>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let Some(path) = self.path() else { return Ok(Access::Missing) };
        let answer = list::in_parallel(client, &path, self.params).await;
        Access::of(answer).map_err(|error| anyhow!("cannot list {}: {error}", self.plural))
    }

    /// Lists all namespaces, or only `home` if that is forbidden. A kind that is not served has no
    /// objects.
    pub async fn list_widely<T>(self, client: &Client, home: &str) -> Result<Listed<T>>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let at_home = self.clone().in_namespace(home);
        for (collection, reach) in [(self, Reach::All), (at_home, Reach::Home)] {
            let answer = collection.list(client).await?;
            if !answer.is_forbidden() {
                return Ok(Listed { items: answer.ok().unwrap_or_default(), reach });
            }
        }
        Ok(Listed { items: Vec::new(), reach: Reach::Nothing })
    }

    /// Reads one object.
    pub async fn get<T: DeserializeOwned>(
        &self,
        client: &Client,
        name: &str,
    ) -> Result<Access<T>, ApiError> {
        Ok(match self.get_text(client, name).await? {
            Access::Read(text) => Access::Read(serde_json::from_str(&text)?),
            Access::Forbidden => Access::Forbidden,
            Access::Missing => Access::Missing,
        })
    }

    /// The request is not generic, so that it is compiled once and not for each kind.
    async fn get_text(&self, client: &Client, name: &str) -> Result<Access<String>, ApiError> {
        let Some(path) = self.path() else { return Ok(Access::Missing) };
        let request = Request::new(path).get(name, &GetParams::default());
        let answer = client.request_text(request.map_err(kube::Error::BuildRequest)?).await;
        Access::of(answer.map_err(ApiError::from))
    }

    fn path(&self) -> Option<String> {
        Some(list::path(self.api_version?, self.namespace.as_deref(), self.plural))
    }
}
