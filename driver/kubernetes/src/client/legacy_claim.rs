//! A ResourceClaim of any version, read alone or from a list.

#![allow(missing_docs)]

use k8s_openapi::api::resource::v1::AllocationResult;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::error::ApiError;

/// The parts of a claim that a driver acts on. They are the same in every version, unlike its spec.
#[derive(Debug)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// What its pod calls it, if it was made from a template.
    pub pod_claim_name: Option<String>,
    pub allocation: Option<AllocationResult>,
    pub reserved: bool,
    /// The UIDs of the pods that it is reserved for, sorted. A list leaves them out.
    pub pods: Vec<String>,
}

impl Claim {
    /// The driver and name of each device that it has in this pool, admin access aside.
    pub fn devices_in(&self, pool: &str) -> impl Iterator<Item = (&str, &str)> {
        let results =
            self.allocation.iter().filter_map(|all| all.devices.as_ref()?.results.as_ref());
        results
            .flatten()
            .filter(move |result| result.pool == pool && result.admin_access != Some(true))
            .map(|result| (result.driver.as_str(), result.device.as_str()))
    }
}

#[derive(Deserialize)]
pub(crate) struct Listed {
    metadata: ObjectMeta,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct Allocation {
    devices: Option<Devices>,
}

#[derive(Deserialize)]
struct Devices {
    results: Option<Value>,
}

impl Listed {
    pub fn read(self) -> Result<Claim, ApiError> {
        let Status { allocation, reserved_for } = self.status.unwrap_or_default();
        let results = |all: Allocation| json!({"devices": {"results": all.devices.and_then(|own| own.results)}});
        let data = json!({"status": {"allocation": allocation.map(results)}});
        let claim = read(DynamicObject { types: None, metadata: self.metadata, data })?;
        Ok(Claim { reserved: reserved_for.is_some_and(|all| !all.is_empty()), ..claim })
    }
}

pub(crate) fn read(mut object: DynamicObject) -> Result<Claim, ApiError> {
    let mut allocation =
        object.data.pointer_mut("/status/allocation").map(Value::take).unwrap_or_default();
    // The results should have a copy of these, which the 1.34 scheduler leaves out.
    let results = allocation.pointer_mut("/devices/results").and_then(Value::as_array_mut);
    for result in results.into_iter().flatten().filter_map(Value::as_object_mut) {
        let request = result.get("request").and_then(Value::as_str).unwrap_or_default();
        if let Some(tolerations) = tolerations(&object.data, request) {
            result.entry("tolerations").or_insert(tolerations.clone());
        }
    }
    let consumers = object.data.pointer("/status/reservedFor").and_then(Value::as_array);
    let pods = consumers
        .into_iter()
        .flatten()
        .filter(|consumer| consumer.get("resource").and_then(Value::as_str) == Some("pods"));
    let mut pods =
        Vec::from_iter(pods.filter_map(|pod| Some(pod.get("uid")?.as_str()?.to_owned())));
    pods.sort();
    Ok(Claim {
        pods,
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        uid: object.uid().unwrap_or_default(),
        pod_claim_name: object.annotations().get("resource.kubernetes.io/pod-claim-name").cloned(),
        allocation: serde_json::from_value(allocation)?,
        reserved: object.data.pointer("/status/reservedFor/0").is_some(),
    })
}

fn tolerations<'a>(claim: &'a Value, request: &str) -> Option<&'a Value> {
    let named = |list: Option<&'a Value>, name: &str| {
        list?.as_array()?.iter().find(|own| own.get("name").and_then(Value::as_str) == Some(name))
    };
    let mut names = request.split('/');
    let request = named(claim.pointer("/spec/devices/requests"), names.next()?)?;
    match names.next() {
        Some(name) => named(request.get("firstAvailable"), name)?,
        None => request.get("exactly").unwrap_or(request),
    }
    .get("tolerations")
}
