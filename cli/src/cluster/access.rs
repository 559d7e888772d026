//! Reads that the cluster may refuse, or not serve.

use kube::Client;
use kube::api::GetParams;
use kube::core::Request;
use polydra_slices::{ApiError, ResourceApi};
use serde::de::DeserializeOwned;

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

/// The `apiVersion` of DeviceTaintRules, which has trailed that of slices. Many clusters serve none.
pub async fn taint_rule_version(client: &Client) -> Result<Option<String>, ApiError> {
    for version in ["v1", "v1beta2", "v1alpha3"].map(|name| format!("resource.k8s.io/{name}")) {
        let served = client.list_api_group_resources(&version).await.map_err(ApiError::from);
        let kinds = Access::of(served)?.ok().map(|list| list.resources).unwrap_or_default();
        if kinds.iter().any(|kind| kind.name == "devicetaintrules") {
            return Ok(Some(version));
        }
    }
    Ok(None)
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
