//! `resource.k8s.io` in whichever version the cluster serves, seen as v1.

use futures::{Stream, StreamExt};
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams,
    Preconditions,
};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use polydra_model::DRIVER;
use serde_json::{Value, json};

use crate::claim::{self, Claim, Page};
use crate::{ExtendedClass, Mirror, Release, mirror};

const GROUP: &str = "resource.k8s.io";
/// Newest first.
const VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1beta1"];
const PAGE: u32 = 500;
const LIST_RESTARTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error(
        "the cluster serves none of {GROUP} v1, v1beta2 and v1beta1; use Kubernetes 1.34 or \
         later, or on 1.32 and 1.33 turn on the DynamicResourceAllocation gate and {GROUP}/v1beta1"
    )]
    NotServed,
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("cannot convert an API object: {0}")]
    Convert(#[from] serde_json::Error),
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, message: status.message }
            }
            other => Self::Unreachable(polydra_model::describe(&other)),
        }
    }
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { code: 404, .. })
    }

    /// Whether the same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { code: 429 | 500.., .. })
    }
}

/// What one slice, of any driver, offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub driver: String,
    pub devices: Vec<String>,
}

#[derive(Clone)]
pub struct ResourceApi {
    client: Client,
    version: &'static str,
}

impl ResourceApi {
    pub async fn discover(client: Client) -> Result<Self, ApiError> {
        for version in VERSIONS {
            match client
                .list_api_group_resources(&format!("{GROUP}/{version}"))
                .await
                .map_err(ApiError::from)
            {
                Ok(list)
                    if list.resources.iter().any(|resource| resource.name == "resourceslices") =>
                {
                    return Ok(Self { client, version });
                }
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Err(ApiError::NotServed)
    }

    pub fn version(&self) -> &'static str {
        self.version
    }

    /// The API server's release, or `None` if it does not tell.
    pub async fn release(&self) -> Result<Option<Release>, ApiError> {
        match self.client.apiserver_version().await.map_err(ApiError::from) {
            Ok(version) => Ok(Release::parse(&version.git_version)),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(None),
        }
    }

    pub async fn claim(&self, namespace: &str, name: &str) -> Result<Option<Claim>, ApiError> {
        self.claims(namespace).get_opt(name).await?.map(claim::read).transpose()
    }

    pub fn claims(&self, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &self.resource("ResourceClaim"))
    }

    /// The claims of the whole cluster that `keep` accepts, with only the results of each allocation.
    /// A node agent asks only in a migration.
    pub async fn all_claims(&self, keep: impl Fn(&Claim) -> bool) -> Result<Vec<Claim>, ApiError> {
        let claims =
            kube::core::Request::new(format!("/apis/{GROUP}/{}/resourceclaims", self.version));
        let (mut kept, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        let mut restarts = 0..LIST_RESTARTS;
        loop {
            let request = claims.list(&params).map_err(kube::Error::BuildRequest)?;
            let page: Page = match self.client.request(request).await.map_err(ApiError::from) {
                // The server has compacted away the state that the earlier pages showed.
                Err(ApiError::Refused { code: 410, .. }) if restarts.next().is_some() => {
                    (kept, params.continue_token) = (Vec::new(), None);
                    continue;
                }
                page => page?,
            };
            for listed in page.items.into_iter().flatten() {
                kept.extend(Some(listed.read()?).filter(&keep));
            }
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(kept),
            }
        }
    }

    /// Every driver's slices on this node.
    pub fn mirror_pools(&self, node: &str) -> (Mirror<Pool>, impl Future<Output = ()> + use<>) {
        mirror(self.slices(), &format!("spec.nodeName={node}"), |slice: DynamicObject| {
            let devices = slice.data.pointer("/spec/devices").and_then(Value::as_array);
            let name = |device: &Value| Some(device.get("name")?.as_str()?.to_owned());
            Some(Pool {
                driver: slice.data.pointer("/spec/driver")?.as_str()?.to_owned(),
                devices: devices.into_iter().flatten().filter_map(name).collect(),
            })
        })
    }

    /// Every DeviceClass, of any driver, that names an extended resource.
    pub fn mirror_extended_classes(
        &self,
    ) -> (Mirror<ExtendedClass>, impl Future<Output = ()> + use<>) {
        let classes = Api::all_with(self.client.clone(), &self.resource("DeviceClass"));
        mirror(classes, "", |class: DynamicObject| ExtendedClass::read(&class))
    }

    /// Deletes this driver's slices on every node.
    pub async fn delete_all_slices(&self) -> Result<(), ApiError> {
        let ours = ListParams::default().fields(&format!("spec.driver={DRIVER}"));
        self.slices().delete_collection(&DeleteParams::default(), &ours).await?;
        Ok(())
    }

    /// Deletes every DeviceClass that has this label.
    pub async fn delete_device_classes(&self, label: &str) -> Result<(), ApiError> {
        let classes: Api<DynamicObject> =
            Api::all_with(self.client.clone(), &self.resource("DeviceClass"));
        let labelled = ListParams::default().labels(label);
        classes.delete_collection(&DeleteParams::default(), &labelled).await?;
        Ok(())
    }

    /// Whether this driver publishes any device on the node.
    pub async fn has_devices(&self, node: &str) -> Result<bool, ApiError> {
        let slices = self.list_slices(node).await?;
        Ok(slices.iter().any(|slice| slice.spec.devices.iter().flatten().next().is_some()))
    }

    pub(crate) async fn list_slices(&self, node: &str) -> Result<Vec<ResourceSlice>, ApiError> {
        let list = self.slices().list(&ListParams::default().fields(&selector(node))).await?;
        list.items.into_iter().map(|object| self.decode(object)).collect()
    }

    /// Yields whenever the node's slices may have changed.
    pub(crate) fn slice_changes(&self, node: &str) -> impl Stream<Item = ()> + Send + use<> {
        let config = watcher::Config::default().fields(&selector(node));
        watcher(self.slices(), config).default_backoff().filter_map(|event| async move {
            event.inspect_err(|error| tracing::warn!(%error, "cannot watch slices")).ok().map(drop)
        })
    }

    /// Creates the slice, or updates it if it has a resource version. Returns what was stored.
    pub(crate) async fn write_slice(
        &self,
        slice: &ResourceSlice,
        dry_run: bool,
    ) -> Result<ResourceSlice, ApiError> {
        let (object, params) =
            (self.encode(slice)?, PostParams { dry_run, field_manager: Some(DRIVER.into()) });
        let stored = match slice.metadata.resource_version {
            Some(_) => self.slices().replace(&slice.name_any(), &params, &object).await?,
            None => self.slices().create(&params, &object).await?,
        };
        self.decode(stored)
    }

    pub(crate) async fn delete_slice(&self, slice: &ResourceSlice) -> Result<(), ApiError> {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: slice.uid(), resource_version: None });
        match self.slices().delete(&slice.name_any(), &params).await.map_err(ApiError::from) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    fn resource(&self, kind: &str) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, self.version, kind))
    }

    fn slices(&self) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &self.resource("ResourceSlice"))
    }

    /// v1beta1 nests every field of a device but its name under `basic`.
    fn encode(&self, slice: &ResourceSlice) -> Result<DynamicObject, ApiError> {
        let mut spec = serde_json::to_value(&slice.spec)?;
        for device in self.beta1_devices(&mut spec) {
            let name = device.as_object_mut().and_then(|fields| fields.remove("name"));
            *device = json!({"name": name, "basic": device.take()});
        }
        let mut object =
            DynamicObject::new("", &self.resource("ResourceSlice")).data(json!({"spec": spec}));
        object.metadata = slice.metadata.clone();
        Ok(object)
    }

    fn decode(&self, mut object: DynamicObject) -> Result<ResourceSlice, ApiError> {
        let mut spec = object.data.get_mut("spec").map(Value::take).unwrap_or_default();
        for device in self.beta1_devices(&mut spec).filter_map(Value::as_object_mut) {
            if let Some(Value::Object(basic)) = device.remove("basic") {
                device.extend(basic);
            }
        }
        Ok(ResourceSlice { metadata: object.metadata, spec: serde_json::from_value(spec)? })
    }

    fn beta1_devices<'a>(
        &self,
        spec: &'a mut Value,
    ) -> impl Iterator<Item = &'a mut Value> + use<'a> {
        let devices = spec.get_mut("devices").and_then(Value::as_array_mut);
        devices.filter(|_| self.version == "v1beta1").into_iter().flatten()
    }
}

fn selector(node: &str) -> String {
    format!("spec.nodeName={node},spec.driver={DRIVER}")
}
