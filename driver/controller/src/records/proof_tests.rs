//! A record lists a device only with proof that it was prepared.

use polydra_api::classes::record::Record;
use serde_json::{Value, json};

use super::{Remembered, compose};
use crate::mock;
use crate::pods::{Allocation, Container, Pod, Source, Use};

fn claim(described: &[&str]) -> Value {
    let entry = |device: &&str| json!({"driver": "polydra.dev", "pool": "node", "device": device, "data": {"attributes": {"model": "m"}}});
    let result = json!({"driver": "polydra.dev", "request": "r", "pool": "node", "device": "a"});
    json!({"metadata": {"name": "claim"}, "spec": {}, "status": {
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": "pod", "uid": "uid"}],
        "devices": Vec::from_iter(described.iter().map(entry)),
    }})
}

/// The record of a container whose claim was last seen so, on a node where it holds that device.
async fn record(source: Source, claim: Value, is_released: bool, held: &str) -> Record {
    let device = |name: &str| {
        let holders = (name == held).then(|| json!({"namespace": "team", "claim": "claim"}));
        json!({"name": name, "attributes": {"model": "m"}, "holders": Vec::from_iter(holders)})
    };
    let node = json!({"metadata": {}, "status": {"devices": [device("a"), device("b")]}});
    let seen: crate::claim::Claim = serde_json::from_value(claim.clone()).unwrap();
    let remembered = Remembered::new(vec![("claim".into(), Allocation::read(&seen).grants)]);
    let (cluster, _) = mock::cluster(move |call| match call.name() {
        "node" => (200, node.clone()),
        "claim" if !is_released => (200, claim.clone()),
        _ => (404, Value::Null),
    });
    let uses = vec![Use { claim: "claim".into(), request: None, source }];
    let pod = Pod { namespace: "team".into(), uid: "uid".into(), ..Pod::default() };
    let container = Container { uses, ..Container::default() };
    compose::with_devices(Record::default(), &cluster, (&pod, &container), &remembered)
        .await
        .unwrap()
}

#[track_caller]
fn assert_has_it(record: &Record) {
    assert!(record.missing.is_empty() && record.devices[0].device == "a", "{record:?}");
}

#[track_caller]
fn assert_in_doubt(record: &Record) {
    assert!(record.devices.is_empty(), "{record:?}");
    assert!(record.missing[0].contains("has not reported preparing it"), "{record:?}");
}

#[tokio::test]
async fn a_device_that_was_allocated_but_never_prepared_is_not_in_the_record() {
    for source in [Source::Extended, Source::Named, Source::Template] {
        assert_in_doubt(&record(source, claim(&[]), false, "").await);
    }
    for source in [Source::Extended, Source::Named] {
        assert_in_doubt(&record(source, claim(&[]), true, "").await);
    }
}

#[tokio::test]
async fn a_claim_that_is_prepared_with_another_device_does_not_prove_this_one() {
    assert_in_doubt(&record(Source::Named, claim(&["b"]), false, "b").await);
}

#[tokio::test]
async fn the_claims_status_or_the_nodes_holders_prove_a_device() {
    assert_has_it(&record(Source::Extended, claim(&["a"]), false, "").await);
    assert_has_it(&record(Source::Extended, claim(&["a"]), true, "").await);
    assert_has_it(&record(Source::Extended, claim(&[]), false, "a").await);
}

#[tokio::test]
async fn a_short_pods_own_claim_needs_no_proof_but_its_start() {
    assert_has_it(&record(Source::Template, claim(&[]), true, "").await);
}
