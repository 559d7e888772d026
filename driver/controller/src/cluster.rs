//! The client and the watches that the controller's tasks share.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use anyhow::anyhow;
use futures::{FutureExt, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::{NotUsed, Object};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource};
use polydra_api::classes::AcceleratorClass;
use polydra_model::DRIVER;
use polydra_slices::{ApiError, ResourceApi};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Task;
use crate::fleet::{Fleet, slice};
use crate::store::{Store, events, store};

const CHECK_VERSION_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// Of `resource.k8s.io`.
    pub version: &'static str,
    pub classes: Store<AcceleratorClass>,
    /// Never hold a borrow across an `await`.
    pub fleet: watch::Sender<Fleet>,
}

impl Cluster {
    /// Also returns the tasks that keep the stores current.
    pub async fn watch(client: Client) -> anyhow::Result<(Self, Vec<Task>)> {
        let version = ResourceApi::discover(client.clone()).await?.version().name();
        let all = |resource| Api::<DynamicObject>::all_with(client.clone(), &resource);
        let (classes, follow_classes) =
            store(all(ApiResource::erase::<AcceleratorClass>(&())), Config::default(), read_class);
        let fleet = watch::Sender::default();
        let slices = Api::all_with(client.clone(), &resource(version, "ResourceSlice"));
        let tasks = vec![
            ("the watch of classes", follow_classes.boxed_local()),
            ("the watch of slices", follow_slices(slices, fleet.clone()).boxed_local()),
        ];
        Ok((Self { client, version, classes, fleet }, tasks))
    }

    /// Returns once the cluster no longer serves our version. The next start finds the one it does.
    pub async fn version_withdrawn(&self) -> anyhow::Error {
        let api = format!("resource.k8s.io/{}", self.version);
        loop {
            sleep(CHECK_VERSION_EVERY).await;
            let asked = timeout(CHECK_VERSION_EVERY, self.client.list_api_group_resources(&api));
            let is_withdrawn = match asked.await {
                Ok(Ok(list)) => !list.resources.iter().any(|own| own.name == "resourceslices"),
                Ok(Err(error)) => ApiError::from(error).is_not_found(),
                Err(_) => false,
            };
            if is_withdrawn {
                return anyhow!(
                    "the cluster no longer serves {api}; a restart picks another version"
                );
            }
        }
    }

    /// A kind of `resource.k8s.io`, in the version that the cluster serves.
    pub fn resource(&self, kind: &str) -> ApiResource {
        resource(self.version, kind)
    }

    /// What the caller reads of an AcceleratorNode's status, or the default if there is none.
    pub async fn node_status<S>(&self, node: &str) -> Result<S, ApiError>
    where
        S: Clone + Debug + Default + DeserializeOwned,
    {
        let kind = GroupVersionKind::gvk(DRIVER, "v1beta1", "AcceleratorNode");
        let nodes = Api::<Object<Option<NotUsed>, S>>::all_with(
            self.client.clone(),
            &ApiResource::from_gvk(&kind),
        );
        Ok(nodes.get_opt(node).await?.and_then(|object| object.status).unwrap_or_default())
    }

    /// The objects of such a kind in all namespaces.
    pub fn all(&self, kind: &str) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &self.resource(kind))
    }
}

async fn follow_slices(api: Api<slice::Object>, fleet: watch::Sender<Fleet>) {
    let mut events = pin!(events(api, Config::default().fields(&format!("spec.driver={DRIVER}"))));
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => drop(fleet.send_if_modified(|fleet| fleet.see_slice(&event))),
            Err(error) => tracing::warn!(%error, "cannot watch slices"),
        }
    }
}

/// A kind of `resource.k8s.io`, in that version.
pub fn resource(version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", version, kind))
}

/// A spec from a newer version, which we cannot read, becomes the empty one: it matches nothing.
fn read_class(mut object: DynamicObject) -> Option<AcceleratorClass> {
    object.meta_mut().managed_fields = None;
    let mut part =
        |name| object.data.get_mut(name).map(serde_json::Value::take).unwrap_or_default();
    let spec = serde_json::from_value(part("spec")).unwrap_or_default();
    let status = serde_json::from_value(part("status")).ok();
    Some(AcceleratorClass { metadata: object.metadata, spec, status })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_version_that_is_gone_ends_the_controller() {
        let mut codes = [200, 500, 200, 404].into_iter();
        let server = tower::service_fn(move |_| {
            let code = codes.next().unwrap();
            let slices = json!({"name": "resourceslices", "singularName": "", "kind": "", "namespaced": false, "verbs": []});
            let body = json!({"code": code, "groupVersion": "", "resources": [slices]});
            let body = kube::client::Body::from(body.to_string().into_bytes());
            std::future::ready(http::Response::builder().status(code).body(body))
        });
        let cluster = Cluster {
            client: Client::new(server, "polydra"),
            version: "v1beta1",
            classes: watch::channel(None).1,
            fleet: watch::Sender::default(),
        };
        let started = Instant::now();
        let reason = cluster.version_withdrawn().await.to_string();
        assert!(reason.contains("no longer serves resource.k8s.io/v1beta1"), "{reason}");
        assert_eq!(started.elapsed().as_secs(), 4 * CHECK_VERSION_EVERY.as_secs());
    }
}
