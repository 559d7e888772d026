//! Finds the version of `resource.k8s.io` that the cluster serves.

use kube::api::{ApiResource, DynamicObject};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource};

use crate::error::ApiError;
use crate::release::Release;
use crate::version::ApiVersion;

/// A client of one version of `resource.k8s.io`. Its callers see every object as if it were of v1.
#[derive(Clone)]
pub struct ResourceApi {
    client: Client,
    version: ApiVersion,
}

impl ResourceApi {
    /// Uses `version` without asking whether the cluster serves it.
    pub fn new(client: Client, version: ApiVersion) -> Self {
        Self { client, version }
    }

    /// Uses the newest version that the cluster serves, or fails with [`ApiError::NotServed`].
    pub async fn discover(client: Client) -> Result<Self, ApiError> {
        for version in ApiVersion::NEWEST_FIRST {
            let api = Self::new(client.clone(), version);
            if api.is_served().await? {
                return Ok(api);
            }
        }
        Err(ApiError::NotServed)
    }

    /// Whether the cluster serves this version now. An upgrade of the cluster may withdraw it.
    pub async fn is_served(&self) -> Result<bool, ApiError> {
        serves(&self.client, self.version.with_group(), "resourceslices").await
    }

    /// The `apiVersion` of DeviceTaintRules, which has trailed that of slices. `None` if the
    /// cluster serves none, as many do, or if the caller may not ask.
    pub async fn taint_rule_version(client: &Client) -> Result<Option<&'static str>, ApiError> {
        let [v1, v1beta2] = [ApiVersion::V1, ApiVersion::V1beta2].map(ApiVersion::with_group);
        for api_version in [v1, v1beta2, "resource.k8s.io/v1alpha3"] {
            match serves(client, api_version, "devicetaintrules").await {
                Ok(true) => return Ok(Some(api_version)),
                Ok(false) | Err(ApiError::Refused { code: 403, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Whether the cluster has the resources of the Volcano scheduler.
    pub async fn has_volcano(&self) -> Result<bool, ApiError> {
        serves(&self.client, "scheduling.volcano.sh/v1beta1", "podgroups").await
    }

    /// The client that it sends its requests with.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The version that it uses.
    pub fn version(&self) -> ApiVersion {
        self.version
    }

    /// The API server's release, or `None` if the server does not tell.
    pub async fn release(&self) -> Result<Option<Release>, ApiError> {
        match self.client.apiserver_version().await.map_err(ApiError::from) {
            Ok(version) => Ok(Release::parse(&version.git_version)),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// The objects of a kind, such as `DeviceClass`, in all namespaces. `K` is a [`DynamicObject`]
    /// or a [`Watched`](crate::watch::Watched) slim type.
    pub fn all<K: Resource<DynamicType = ApiResource>>(&self, kind: &str) -> Api<K> {
        Api::all_with(self.client.clone(), &self.version.resource(kind))
    }

    /// The objects of a kind in one namespace.
    pub fn namespaced<K>(&self, kind: &str, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        Api::namespaced_with(self.client.clone(), namespace, &self.version.resource(kind))
    }

    /// The ResourceClaims of one namespace, as whole objects.
    pub fn claims(&self, namespace: &str) -> Api<DynamicObject> {
        self.namespaced("ResourceClaim", namespace)
    }
}

async fn serves(client: &Client, api_version: &str, plural: &str) -> Result<bool, ApiError> {
    match client.list_api_group_resources(api_version).await.map_err(ApiError::from) {
        Ok(list) => Ok(list.resources.iter().any(|resource| resource.name == plural)),
        Err(error) if error.is_not_found() => Ok(false),
        Err(error) => Err(error),
    }
}
