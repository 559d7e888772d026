//! What a claim has been given, and for which pods.

use std::collections::BTreeMap;

use polydra_api::classes::record::Facts;
use polydra_kubernetes::ApiError;
use polydra_kubernetes::objects::{AllocatedDevice, ResourceClaim, Skipped};
use polydra_model::{DRIVER, Limits, Unit, split_replica};
use serde::Deserialize;
use serde_json::Value;

use super::pod::{TrackedPod, UsedClaim};
use crate::claims::{WatchedData, class_of, our_results};
use crate::cluster::Cluster;

/// One claim's allocation. Every field is empty if the claim is not allocated.
#[derive(Debug, Default)]
pub struct Allocation {
    /// The claim's name.
    pub claim: String,
    /// The UIDs of the pods that the claim is reserved for.
    pub pods: Vec<String>,
    /// Whether the claim is reserved for something other than a pod, such as a group of pods.
    is_for_a_group: bool,
    /// The claim's devices of our driver.
    pub grants: Vec<Grant>,
    /// What the agent has written about each device, by the device's name.
    pub facts: BTreeMap<String, Facts>,
}

/// One device, or one share of a device, that a claim has been given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    /// The request that it satisfies, as `REQUEST` or `REQUEST/SUBREQUEST`.
    pub request: String,
    pub device_class: String,
    pub pool: String,
    pub device: String,
    pub admin_access: bool,
    /// The amount of each capacity that the claim has. Empty if it has the whole device.
    pub share: BTreeMap<String, String>,
    pub share_id: String,
    /// Whether the claim's status has data for the device, which the agent writes only once it has
    /// prepared it.
    pub is_prepared: bool,
    /// The limits that this entry names. An agent that names none has set none.
    pub limits: Limits,
}

impl Allocation {
    /// Reads everything but the facts, which the watch of claims skips.
    pub fn without_facts(claim: &ResourceClaim<WatchedData>) -> Self {
        Self::read(claim, |data| Some(&data.limits))
    }

    fn read<Data>(claim: &ResourceClaim<Data>, limits_in: fn(&Data) -> Option<&Value>) -> Self {
        if !claim.is_allocated() {
            return Self::default();
        }
        let limits_of = |result: &AllocatedDevice| {
            Limits::deserialize(limits_in(claim.status.of_device(result)?.data.as_ref()?)?).ok()
        };
        let grants = our_results(claim).map(|result| Grant {
            limits: limits_of(result).unwrap_or_default(),
            device_class: class_of(claim, result).unwrap_or_default().to_owned(),
            share: share(result),
            share_id: result.share_id.clone().unwrap_or_default(),
            request: result.request.clone(),
            pool: result.pool.clone(),
            device: result.device.clone(),
            admin_access: result.admin_access,
            is_prepared: (claim.status.devices.iter().filter(|status| status.data.is_some()))
                .any(|status| status.driver == DRIVER && status.device == result.device),
        });
        Self {
            claim: claim.metadata.name.clone(),
            pods: claim.pod_uids(),
            is_for_a_group: claim.status.reserved_for.iter().any(|consumer| !consumer.is_pod()),
            grants: grants.collect(),
            facts: BTreeMap::new(),
        }
    }

    fn with_facts(claim: ResourceClaim<Value>) -> Self {
        let allocation = Self::read(&claim, |data| data.get("limits"));
        let ours = claim.status.devices.into_iter().filter(|status| status.driver == DRIVER);
        let facts = ours
            .filter_map(|status| Some((status.device, serde_json::from_value(status.data?).ok()?)));
        Self { facts: facts.collect(), ..allocation }
    }

    /// Reads a claim from the API server. `None` unless it is reserved for this pod now: once a pod
    /// has ended, the same claim may be allocated again, to other hardware.
    pub async fn get(
        cluster: &Cluster,
        pod: &TrackedPod,
        claim: &str,
    ) -> Result<Option<Self>, ApiError> {
        if claim.is_empty() {
            return Ok(None);
        }
        let found =
            cluster.api.get_claim::<Value, Skipped>(&pod.reference.namespace, claim).await?;
        Ok(found.map(Self::with_facts).filter(|allocation| {
            allocation.pods.contains(&pod.reference.uid)
                || (allocation.is_for_a_group && !pod.has_ended)
        }))
    }
}

impl Grant {
    /// Whether a container that uses the claim in this way gets the device.
    pub fn is_for(&self, used: &UsedClaim) -> bool {
        let parent = self.request.split('/').next();
        let is_named = |request: &str| request == self.request || Some(request) == parent;
        used.request.as_deref().is_none_or(is_named)
    }
}

/// A replica is reported as one share, so that both forms of sharing read alike.
fn share(result: &AllocatedDevice) -> BTreeMap<String, String> {
    let mut share = BTreeMap::clone(&result.consumed_capacity);
    share.retain(|_, amount| amount != "0");
    if let (_, Some(_)) = split_replica(&result.device) {
        share.insert(Unit::Shares.as_str().into(), "1".into());
    }
    share
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pods::ClaimOrigin;

    #[test]
    fn a_grant_has_the_class_of_its_request_in_any_form() {
        let request = |name, class| json!({"name": name, "deviceClassName": class});
        let requests = json!([
            {"name": "new", "exactly": {"deviceClassName": "a"}},
            request("beta", "b"),
            {"name": "list", "firstAvailable": [request("x", "x"), request("y", "c")]},
        ]);
        let results = [(DRIVER, "new"), ("other", "new"), (DRIVER, "beta"), (DRIVER, "list/y")]
            .map(|(driver, request)| json!({"driver": driver, "request": request}));
        let claim = json!({
            "spec": {"devices": {"requests": requests}},
            "status": {"allocation": {"devices": {"results": results}}},
        });
        let grants = Allocation::with_facts(serde_json::from_value(claim).unwrap()).grants;
        assert_eq!(Vec::from_iter(grants.iter().map(|grant| &grant.device_class)), ["a", "b", "c"]);
        let request = Some("list".into());
        let used = UsedClaim { claim: "c".into(), request, origin: ClaimOrigin::Named };
        let is_used = Vec::from_iter(grants.iter().map(|grant| grant.is_for(&used)));
        assert_eq!(is_used, [false, false, true]);
    }
}
