//! What the controller reads of a claim, in any version of its API.
//!
//! A tenant's opaque parameters are skipped. They can nest deeper than a parser goes, and one claim
//! that cannot be read would fail the whole list.

use k8s_openapi::api::resource::v1::{
    DeviceRequestAllocationResult, ResourceClaimConsumerReference,
};
use polydra_model::DRIVER;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// `Data` is the `data` of its `status.devices`, which is most of its size.
pub type Claim<Data = IgnoredAny> = kube::core::Object<Spec, Status<Data>>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status<Data> {
    allocation: Option<Allocation>,
    pub reserved_for: Option<Vec<ResourceClaimConsumerReference>>,
    pub devices: Option<Vec<Described<Data>>>,
}

/// An entry of `status.devices`. An agent writes one only once it has prepared the device.
#[derive(Clone, Debug, Deserialize)]
pub struct Described<Data> {
    pub driver: String,
    pub device: String,
    pub data: Option<Data>,
}

#[derive(Clone, Debug, Deserialize)]
struct Allocation {
    devices: Option<Results>,
}

#[derive(Clone, Debug, Deserialize)]
struct Results {
    results: Option<Vec<DeviceRequestAllocationResult>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    devices: Requests,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Option<Vec<Request>>,
}

/// Also a subrequest, and the content of `exactly`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Request {
    name: String,
    device_class_name: Option<String>,
    exactly: Option<Box<Request>>,
    first_available: Vec<Request>,
}

impl Spec {
    /// Of each request and subrequest: the name that a result would have, and the class.
    pub fn classes(&self) -> impl Iterator<Item = (String, &str)> {
        self.devices.requests.iter().flatten().flat_map(|request| {
            let Request { name, exactly, first_available, .. } = request;
            let class = exactly.as_deref().unwrap_or(request).device_class_name.as_deref();
            let choices = first_available.iter().filter_map(move |own| {
                Some((format!("{name}/{}", own.name), own.device_class_name.as_deref()?))
            });
            class.map(|class| (name.clone(), class)).into_iter().chain(choices)
        })
    }

    pub fn class_of(&self, result: &DeviceRequestAllocationResult) -> Option<&str> {
        self.classes().find(|(name, _)| *name == result.request).map(|(_, class)| class)
    }
}

pub fn is_allocated<D: Clone>(claim: &Claim<D>) -> bool {
    claim.status.as_ref().is_some_and(|status| status.allocation.is_some())
}

/// Those of our driver.
pub fn results<D: Clone>(claim: &Claim<D>) -> impl Iterator<Item = &DeviceRequestAllocationResult> {
    let all = || claim.status.as_ref()?.allocation.as_ref()?.devices.as_ref()?.results.as_ref();
    all().into_iter().flatten().filter(|result| result.driver == DRIVER)
}

#[cfg(test)]
mod tests {
    use kube::core::{ObjectList, WatchEvent};

    use super::*;

    #[test]
    fn parameters_of_any_depth_hide_neither_a_list_nor_an_event() {
        let deep = "[".repeat(2000) + &"]".repeat(2000);
        let config = format!(r#""config": [{{"opaque": {{"parameters": {{"a": {deep}}}}}}}]"#);
        let claim = format!(
            r#"{{"kind": "ResourceClaim", "metadata": {{}}, "spec": {{"devices": {{{config}}}}},
            "status": {{"allocation": {{"devices": {{{config}, "results": [{{"driver": "{DRIVER}"}}]}}}}}}}}"#
        );
        let list = format!(r#"{{"metadata": {{}}, "items": [{claim}]}}"#);
        let list: ObjectList<Claim> = serde_json::from_str(&list).unwrap();
        assert_eq!(list.iter().flat_map(results).count(), 1);
        let event = serde_json::from_str(&format!(r#"{{"type": "ADDED", "object": {claim}}}"#));
        assert!(matches!(event.unwrap(), WatchEvent::<Claim>::Added(own) if is_allocated(&own)));
    }
}
