//! The client and the watches that the controller's tasks share.

use futures::FutureExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource};
use polydra_classes::AcceleratorClass;
use polydra_model::DRIVER;
use polydra_slices::ResourceApi;

use crate::Task;
use crate::slice::Slice;
use crate::store::{Store, store};

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// Of `resource.k8s.io`.
    pub version: &'static str,
    pub classes: Store<AcceleratorClass>,
    /// Those of our driver.
    pub slices: Store<Slice>,
}

impl Cluster {
    /// Also returns the tasks that keep the stores current.
    pub async fn watch(client: Client) -> anyhow::Result<(Self, Vec<Task>)> {
        let version = ResourceApi::discover(client.clone()).await?.version();
        let all = |resource| Api::<DynamicObject>::all_with(client.clone(), &resource);
        let (classes, follow_classes) =
            store(all(ApiResource::erase::<AcceleratorClass>(&())), Config::default(), read_class);
        let ours = Config::default().fields(&format!("spec.driver={DRIVER}"));
        let (slices, follow_slices) =
            store(all(resource(version, "ResourceSlice")), ours, Slice::read);
        let tasks = vec![
            ("the watch of classes", follow_classes.boxed_local()),
            ("the watch of slices", follow_slices.boxed_local()),
        ];
        Ok((Self { client, version, classes, slices }, tasks))
    }

    /// A kind of `resource.k8s.io`, in the version that the cluster serves.
    pub fn resource(&self, kind: &str) -> ApiResource {
        resource(self.version, kind)
    }

    /// The objects of such a kind in all namespaces.
    pub fn all(&self, kind: &str) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &self.resource(kind))
    }
}

fn resource(version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", version, kind))
}

/// A spec from a newer version, which we cannot read, becomes the empty one: it matches nothing.
fn read_class(mut object: DynamicObject) -> Option<AcceleratorClass> {
    object.meta_mut().managed_fields = None;
    let mut part =
        |name| object.data.get_mut(name).map(serde_json::Value::take).unwrap_or_default();
    let spec = serde_json::from_value(part("spec")).unwrap_or_default();
    let status = serde_json::from_value(part("status")).ok();
    Some(AcceleratorClass { types: object.types, metadata: object.metadata, spec, status })
}
