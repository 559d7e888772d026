//! What a claim's AcceleratorClass says. The class is read as plain JSON, since its spec may have
//! fields that are newer than this agent.

use std::collections::{BTreeMap, BTreeSet};

use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use polydra_api::classes::{AcceleratorClass, Check, Variant};
use polydra_kubernetes::objects::{AllocatedDevice, ResourceClaim, Skipped};
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_model::{DRIVER, split_replica};
use serde_json::Value;

/// The class's `spec` and `status`, or `None` if there is no such class.
pub async fn read_class(api: &ResourceApi, name: &str) -> Result<Option<Value>, ApiError> {
    let resource = ApiResource::erase::<AcceleratorClass>(&());
    let classes = Api::<DynamicObject>::all_with(api.client().clone(), &resource);
    Ok(classes.get_opt(name).await?.map(|class| class.data))
}

/// The DeviceClass through which the claim holds each of our devices on this node.
pub fn device_classes(
    claim: &ResourceClaim<Skipped, Value>,
    node: &str,
) -> BTreeMap<String, String> {
    let entry = |result: &AllocatedDevice| {
        let class = &claim.spec.request_of(result)?.device_class_name;
        Some((split_replica(&result.device).0.to_owned(), class.clone()))
    };
    claim.devices_in(node).filter(|result| result.driver == DRIVER).filter_map(entry).collect()
}

/// Returns the name of the class through which the claim has this device, if that class asks for
/// its pods to be evicted from a failed device.
pub async fn evicting_class(
    api: &ResourceApi,
    claim: &ResourceClaim<Skipped, Value>,
    device: &str,
) -> Result<Option<String>, ApiError> {
    let is_the_device = |result: &&AllocatedDevice| {
        result.driver == DRIVER && !result.admin_access && split_replica(&result.device).0 == device
    };
    let results = claim.results().iter().filter(is_the_device);
    for request in results.filter_map(|result| claim.spec.request_of(result)) {
        let Some((name, _)) = Variant::parse(&request.device_class_name) else { continue };
        let class = read_class(api, name).await?.unwrap_or_default();
        if class.pointer("/spec/evictOnFault") == Some(&Value::Bool(true)) {
            return Ok(Some(name.into()));
        }
    }
    Ok(None)
}

/// The names of the requests that ask for the capability `rdma`, through their class or through the
/// selector that Polydra writes for it.
pub async fn requests_for_rdma(
    api: &ResourceApi,
    claim: &ResourceClaim<Skipped, Value>,
) -> Result<BTreeSet<String>, ApiError> {
    let ours = claim.results().iter().filter(|result| result.driver == DRIVER);
    let requests =
        ours.filter_map(|result| Some((result.parent_request(), claim.spec.request_of(result)?)));
    let (requests, selector) = (BTreeMap::from_iter(requests), Check::Flag("rdma", true).cel());
    let mut asking = BTreeSet::new();
    for (name, request) in requests {
        let mut asks = request.selectors.iter().any(|one| one.cel.expression.trim() == selector);
        if !asks && let Some((class, _)) = Variant::parse(&request.device_class_name) {
            let class = read_class(api, class).await?.unwrap_or_default();
            asks = class.pointer("/spec/capabilities/rdma") == Some(&Value::Bool(true));
        }
        asking.extend(asks.then(|| name.to_owned()));
    }
    Ok(asking)
}
