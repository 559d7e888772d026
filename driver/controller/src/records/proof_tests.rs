//! A record lists a device only with proof that it was prepared.

use polydra_api::classes::record::Record;
use polydra_kubernetes::PodReference;
use polydra_kubernetes::objects::ResourceClaim;
use polydra_test_support::ApiServer;
use serde_json::{Value, json};

use super::compose;
use super::seen::SeenClaims;
use crate::pods::{Allocation, ClaimOrigin, Container, TrackedPod, UsedClaim};
use crate::testing;

/// A claim that is allocated the device `a`, and whose status has entries for these devices.
fn claim(prepared: &[&str]) -> Value {
    let entry = |device: &&str| {
        let facts = json!({"attributes": {"model": "m"}});
        json!({"driver": "polydra.dev", "pool": "node", "device": device, "data": facts})
    };
    let result = json!({"driver": "polydra.dev", "request": "r", "pool": "node", "device": "a"});
    json!({"metadata": {"namespace": "team", "name": "claim"}, "spec": {}, "status": {
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": "pod", "uid": "uid"}],
        "devices": Vec::from_iter(prepared.iter().map(entry)),
    }})
}

/// The record of a container whose claim the watch last showed as `claim`. The node reports that
/// the claim holds the device `held`.
async fn record(origin: ClaimOrigin, claim: Value, is_released: bool, held: &str) -> Record {
    let device = |name: &str| {
        let share = json!({"limits": {"compute": "advisory"}});
        let holder = json!({"namespace": "team", "claim": "claim", "share": share});
        let holders = Vec::from_iter((name == held).then_some(holder));
        let attributes = json!({"model": "m", "enforced": "memory"});
        json!({"name": name, "attributes": attributes, "holders": holders})
    };
    let server = ApiServer::new();
    let status = json!({"devices": [device("a"), device("b")]});
    server.insert("acceleratornodes", json!({"metadata": {"name": "node"}, "status": status}));
    let watched: ResourceClaim<_> = serde_json::from_value(claim.clone()).unwrap();
    let seen = SeenClaims::default();
    seen.set("claim", &Allocation::without_facts(&watched).grants);
    if !is_released {
        server.insert("resourceclaims", claim);
    }
    let reference =
        PodReference { namespace: "team".into(), name: "pod".into(), uid: "uid".into() };
    let pod = TrackedPod { reference, ..TrackedPod::default() };
    let claims = vec![UsedClaim { claim: "claim".into(), request: None, origin }];
    let container = Container { claims, ..Container::default() };
    let cluster = testing::cluster(&server);
    compose::with_devices(Record::default(), &cluster, &pod, &container, &seen).await.unwrap()
}

#[track_caller]
fn assert_has_device(record: &Record) {
    assert!(record.missing.is_empty() && record.devices[0].device == "a", "{record:?}");
}

#[track_caller]
fn assert_in_doubt(record: &Record) {
    assert!(record.devices.is_empty(), "{record:?}");
    assert!(record.missing[0].contains("has not reported preparing it"), "{record:?}");
}

#[tokio::test]
async fn a_device_that_was_allocated_but_never_prepared_is_not_in_the_record() {
    for origin in [ClaimOrigin::Extended, ClaimOrigin::Named, ClaimOrigin::Template] {
        assert_in_doubt(&record(origin, claim(&[]), false, "").await);
    }
    for origin in [ClaimOrigin::Extended, ClaimOrigin::Named] {
        assert_in_doubt(&record(origin, claim(&[]), true, "").await);
    }
}

#[tokio::test]
async fn a_claim_that_is_prepared_with_another_device_does_not_prove_this_one() {
    assert_in_doubt(&record(ClaimOrigin::Named, claim(&["b"]), false, "b").await);
}

#[tokio::test]
async fn the_claims_status_or_the_nodes_holders_prove_a_device() {
    assert_has_device(&record(ClaimOrigin::Extended, claim(&["a"]), false, "").await);
    assert_has_device(&record(ClaimOrigin::Extended, claim(&["a"]), true, "").await);
    assert_has_device(&record(ClaimOrigin::Extended, claim(&[]), false, "a").await);
}

#[tokio::test]
async fn a_short_pods_own_claim_needs_no_proof_but_its_start() {
    assert_has_device(&record(ClaimOrigin::Template, claim(&[]), true, "").await);
}

#[tokio::test]
async fn a_share_has_the_limits_that_it_was_granted_and_never_those_that_its_device_has_now() {
    let share = |prepared: &[&str], limits: Option<Value>| {
        let mut claim = claim(prepared);
        let result = &mut claim["status"]["allocation"]["devices"]["results"][0];
        result["consumedCapacity"] = json!({"memory": "1Gi"});
        if let Some(limits) = limits {
            claim["status"]["devices"][0]["data"]["limits"] = limits;
        }
        claim
    };
    let limits = |record: Record| json!(record.devices[0].limits);
    let enforced = json!({"memory": "enforced", "compute": "none"});
    for is_released in [false, true] {
        let of = async |claim| limits(record(ClaimOrigin::Template, claim, is_released, "").await);
        assert_eq!(of(share(&["a"], Some(enforced.clone()))).await, enforced);
        assert_eq!(of(share(&["a"], None)).await, json!({"memory": "none", "compute": "none"}));
        assert_eq!(of(claim(&["a"])).await, Value::Null);
    }
    let from_node = record(ClaimOrigin::Named, share(&[], None), false, "a").await;
    assert_eq!(limits(from_node), json!({"memory": "none", "compute": "advisory"}));
    let unknown = record(ClaimOrigin::Template, share(&[], None), true, "").await;
    assert_eq!(unknown.missing, ["the limits on its share of device a"]);
    assert_eq!(limits(unknown), Value::Null);
}
