//! What a claim's AcceleratorClass says. The class is read as plain JSON, since its spec may have
//! fields that are newer than this agent.

use std::collections::{BTreeMap, BTreeSet};

use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use polydra_api::classes::{AcceleratorClass, Check, Variant};
use polydra_kubernetes::objects::{ResourceClaim, Skipped};
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_model::DRIVER;
use serde_json::Value;

/// The class's `spec` and `status`, or `None` if there is no such class.
pub async fn read(api: &ResourceApi, name: &str) -> Result<Option<Value>, ApiError> {
    let resource = ApiResource::erase::<AcceleratorClass>(&());
    let classes = Api::<DynamicObject>::all_with(api.client().clone(), &resource);
    Ok(classes.get_opt(name).await?.map(|class| class.data))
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
            let class = read(api, class).await?.unwrap_or_default();
            asks = class.pointer("/spec/capabilities/rdma") == Some(&Value::Bool(true));
        }
        asking.extend(asks.then(|| name.to_owned()));
    }
    Ok(asking)
}
