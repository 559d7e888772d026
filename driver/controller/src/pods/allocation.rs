//! What a claim has been given, and for which pods.

use std::collections::BTreeMap;

use k8s_openapi::api::resource::v1::DeviceRequestAllocationResult;
use kube::{Api, ResourceExt};
use polydra_api::classes::record::Facts;
use polydra_model::{DRIVER, Unit, split_replica};
use polydra_slices::ApiError;

use super::{Pod, Use};
use crate::claim::{self, Claim};
use crate::cluster::Cluster;

#[derive(Debug, Default)]
pub struct Allocation {
    pub claim: String,
    /// The UIDs of the pods that it is reserved for.
    pub pods: Vec<String>,
    /// It is reserved for something else, such as a group of pods.
    is_for_a_group: bool,
    /// Of our driver.
    pub grants: Vec<Grant>,
    /// By device.
    pub facts: BTreeMap<String, Facts>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    /// With its subrequest, if any.
    pub request: String,
    pub device_class: String,
    pub pool: String,
    pub device: String,
    pub admin_access: bool,
    pub share: BTreeMap<String, String>,
    pub share_id: String,
    /// The claim's status says that the agent has prepared it.
    pub is_described: bool,
}

impl Allocation {
    /// Without the facts.
    pub fn read<D: Clone>(object: &Claim<D>) -> Self {
        let Some(status) = object.status.as_ref().filter(|_| claim::is_allocated(object)) else {
            return Self::default();
        };
        let grants = claim::results(object).map(|result| Grant {
            device_class: object.spec.class_of(result).unwrap_or_default().to_owned(),
            share: share(result),
            share_id: result.share_id.clone().unwrap_or_default(),
            request: result.request.clone(),
            pool: result.pool.clone(),
            device: result.device.clone(),
            admin_access: result.admin_access.unwrap_or(false),
            is_described: (status.devices.iter().flatten())
                .any(|entry| entry.driver == DRIVER && entry.device == result.device),
        });
        let consumers = status.reserved_for.iter().flatten();
        let (pods, others): (Vec<_>, Vec<_>) = consumers.partition(|own| own.resource == "pods");
        Self {
            claim: object.name_any(),
            pods: pods.into_iter().map(|pod| pod.uid.clone()).collect(),
            is_for_a_group: !others.is_empty(),
            grants: grants.collect(),
            facts: BTreeMap::new(),
        }
    }

    fn with_facts(object: Claim<serde_json::Value>) -> Self {
        let bare = Self::read(&object);
        let described = object.status.and_then(|own| own.devices).into_iter().flatten();
        let facts = (described.filter(|own| own.driver == DRIVER))
            .filter_map(|own| Some((own.device, serde_json::from_value(own.data?).ok()?)));
        Self { facts: facts.collect(), ..bare }
    }

    /// `None` unless the claim is this pod's now. Once a pod has ended, the same claim may be
    /// allocated again, to other hardware.
    pub async fn get(cluster: &Cluster, pod: &Pod, claim: &str) -> Result<Option<Self>, ApiError> {
        if claim.is_empty() {
            return Ok(None);
        }
        let resource = cluster.resource("ResourceClaim");
        let claims = Api::namespaced_with(cluster.client.clone(), &pod.namespace, &resource);
        let found = claims.get_opt(claim).await?.map(Self::with_facts);
        Ok(found
            .filter(|own| own.pods.contains(&pod.uid) || (own.is_for_a_group && !pod.has_ended)))
    }
}

impl Use {
    pub fn covers(&self, grant: &Grant) -> bool {
        let parent = grant.request.split('/').next();
        self.request.as_deref().is_none_or(|own| own == grant.request || Some(own) == parent)
    }
}

fn share(result: &DeviceRequestAllocationResult) -> BTreeMap<String, String> {
    let consumed = result.consumed_capacity.iter().flatten().filter(|(_, amount)| amount.0 != "0");
    let replica =
        split_replica(&result.device).1.map(|_| (Unit::Shares.as_str().into(), "1".into()));
    consumed.map(|(unit, amount)| (unit.clone(), amount.0.clone())).chain(replica).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pods::Source;

    #[test]
    fn a_grant_has_the_class_of_its_request_in_any_form() {
        let result = |driver, request| json!({"driver": driver, "request": request, "pool": "n", "device": "d"});
        let claim = json!({"metadata": {}, "spec": {"devices": {"requests": [
            {"name": "new", "exactly": {"deviceClassName": "a"}},
            {"name": "beta", "deviceClassName": "b"},
            {"name": "list", "firstAvailable": [{"name": "x", "deviceClassName": "x"}, {"name": "y", "deviceClassName": "c"}]},
        ]}}, "status": {"allocation": {"devices": {"results": [
            result(DRIVER, "new"), result("other", "new"), result(DRIVER, "beta"), result(DRIVER, "list/y"),
        ]}}}});
        let grants = Allocation::with_facts(serde_json::from_value(claim).unwrap()).grants;
        assert_eq!(Vec::from_iter(grants.iter().map(|own| &own.device_class)), ["a", "b", "c"]);
        let used = Use { claim: "c".into(), request: Some("list".into()), source: Source::Named };
        assert_eq!(Vec::from_iter(grants.iter().map(|own| used.covers(own))), [false, false, true]);
    }
}
