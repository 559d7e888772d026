//! Writes and deletes our own slices and classes.
//!
//! The publisher compares whole specs, so it works with the full v1 type. This file converts that
//! to and from v1beta1, which nests every field of a device but its name under `basic`.

use futures::{Stream, StreamExt};
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams, Preconditions};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use polydra_model::DRIVER;
use serde_json::{Value, json};

use super::api::ResourceApi;
use crate::error::ApiError;
use crate::version::ApiVersion;

impl ResourceApi {
    /// Our driver's slices on one node.
    pub async fn list_slices(&self, node: &str) -> Result<Vec<ResourceSlice>, ApiError> {
        let list = self.slices().list(&ListParams::default().fields(&our_slices_on(node))).await?;
        list.items.into_iter().map(|object| decode(self.version(), object)).collect()
    }

    /// Whether our driver publishes any device on the node.
    pub async fn has_devices(&self, node: &str) -> Result<bool, ApiError> {
        let slices = self.list_slices(node).await?;
        Ok(slices.iter().any(|slice| slice.spec.devices.iter().flatten().next().is_some()))
    }

    /// Yields whenever our slices on the node may have changed. It never ends.
    pub fn slice_changes(&self, node: &str) -> impl Stream<Item = ()> + Send + use<> {
        let config = watcher::Config::default().fields(&our_slices_on(node));
        watcher(self.slices(), config).default_backoff().filter_map(|event| async move {
            event.inspect_err(|error| tracing::warn!(%error, "cannot watch slices")).ok().map(drop)
        })
    }

    /// Creates the slice, or updates it if it has a resource version. Returns what the server
    /// stored, or in a dry run what it would have stored.
    pub async fn write_slice(
        &self,
        slice: &ResourceSlice,
        dry_run: bool,
    ) -> Result<ResourceSlice, ApiError> {
        let object = encode(self.version(), slice)?;
        let params = PostParams { dry_run, field_manager: Some(DRIVER.into()) };
        let stored = match slice.metadata.resource_version {
            Some(_) => self.slices().replace(&slice.name_any(), &params, &object).await?,
            None => self.slices().create(&params, &object).await?,
        };
        decode(self.version(), stored)
    }

    /// Deletes this very slice, and no later one of its name. One that is gone is no error.
    pub async fn delete_slice(&self, slice: &ResourceSlice) -> Result<(), ApiError> {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: slice.uid(), resource_version: None });
        match self.slices().delete(&slice.name_any(), &params).await.map_err(ApiError::from) {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes our driver's slices on every node.
    pub async fn delete_all_slices(&self) -> Result<(), ApiError> {
        let ours = ListParams::default().fields(&format!("spec.driver={DRIVER}"));
        self.slices().delete_collection(&DeleteParams::default(), &ours).await?;
        Ok(())
    }

    /// Deletes every DeviceClass that has this label.
    pub async fn delete_device_classes(&self, label: &str) -> Result<(), ApiError> {
        let classes = self.all::<DynamicObject>("DeviceClass");
        let labelled = ListParams::default().labels(label);
        classes.delete_collection(&DeleteParams::default(), &labelled).await?;
        Ok(())
    }

    fn slices(&self) -> Api<DynamicObject> {
        self.all("ResourceSlice")
    }
}

fn our_slices_on(node: &str) -> String {
    format!("spec.nodeName={node},spec.driver={DRIVER}")
}

fn encode(version: ApiVersion, slice: &ResourceSlice) -> Result<DynamicObject, ApiError> {
    let mut spec = serde_json::to_value(&slice.spec)?;
    if let Some(key) = version.device_fields_key() {
        for device in devices(&mut spec) {
            let name = device.as_object_mut().and_then(|fields| fields.remove("name"));
            *device = json!({"name": name, key: device.take()});
        }
    }
    let mut object =
        DynamicObject::new("", &version.resource("ResourceSlice")).data(json!({"spec": spec}));
    object.metadata = slice.metadata.clone();
    Ok(object)
}

fn decode(version: ApiVersion, mut object: DynamicObject) -> Result<ResourceSlice, ApiError> {
    let mut spec = object.data.get_mut("spec").map(Value::take).unwrap_or_default();
    if let Some(key) = version.device_fields_key() {
        for device in devices(&mut spec).filter_map(Value::as_object_mut) {
            if let Some(Value::Object(nested)) = device.remove(key) {
                device.extend(nested);
            }
        }
    }
    Ok(ResourceSlice { metadata: object.metadata, spec: serde_json::from_value(spec)? })
}

fn devices(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    spec.get_mut("devices").and_then(Value::as_array_mut).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_comes_back_unchanged_from_every_version() {
        let device = json!({"name": "a", "attributes": {"model": {"string": "m"}}});
        let slice = json!({"metadata": {"name": "slice"}, "spec": {"devices": [device]}});
        let slice: ResourceSlice = serde_json::from_value(slice).unwrap();
        for version in ApiVersion::NEWEST_FIRST {
            let object = encode(version, &slice).unwrap();
            let is_nested = object.data.pointer("/spec/devices/0/basic/attributes").is_some();
            assert_eq!(is_nested, version == ApiVersion::V1beta1);
            assert_eq!(decode(version, object).unwrap(), slice);
        }
    }
}
