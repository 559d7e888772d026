use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

pub fn slice(pool: &str, generation: i64, devices: Vec<Value>) -> Value {
    json!({"spec": {"pool": {"name": pool, "generation": generation}, "devices": devices}})
}

pub fn claim(results: Value) -> Value {
    json!({"spec": {}, "status": {"allocation": {"devices": {"results": results}}}})
}

fn named<K: serde::de::DeserializeOwned>(name: usize, object: &Value) -> K {
    let mut object = object.clone();
    object["metadata"] = json!({"name": name.to_string()});
    serde_json::from_value(object).unwrap()
}

fn list<'a, K: serde::de::DeserializeOwned>(
    objects: impl IntoIterator<Item = (usize, &'a Value)>,
) -> impl Iterator<Item = Event<K>> {
    let listed = objects.into_iter().map(|(name, object)| Event::InitApply(named(name, object)));
    [Event::Init].into_iter().chain(listed).chain([Event::InitDone])
}

pub fn listed(slices: &[Value], claims: &[Value]) -> Fleet {
    let mut fleet = Fleet::default();
    list(slices.iter().enumerate()).for_each(|event| _ = fleet.apply_slice(&event));
    list(claims.iter().enumerate()).for_each(|event| _ = fleet.apply_claim(&event));
    fleet
}

pub fn kinds(slices: &[Value], claims: &[Value]) -> Kinds {
    listed(slices, claims).kinds
}

fn device(name: usize, model: &str, id: &str) -> Value {
    let attributes = json!({"model": {"string": model}, "id": {"string": format!("{id}{name}")}});
    json!({"name": name.to_string(), "attributes": attributes})
}

fn result(pool: usize, device: usize) -> Value {
    json!({"driver": "polydra.dev", "pool": pool.to_string(), "device": device.to_string()})
}

#[test]
fn devices_that_no_class_can_tell_apart_are_kept_and_counted_as_one() {
    let node =
        |pool: String| slice(&pool, 1, (0..8).map(|index| device(index, "m", &pool)).collect());
    let fleet = listed(&Vec::from_iter((0..100).map(|index| node(index.to_string()))), &[]);
    let [(kind, counts)] = Vec::from_iter(fleet.kinds.iter())[..] else { unreachable!() };
    assert_eq!((counts.matching, counts.free), (800, 800));
    assert!(Arc::strong_count(kind) > 99 * 8);
    assert_eq!(fleet.attributes("99", "7").unwrap().text("model"), "m");
}

#[test]
fn nothing_is_counted_until_this_terms_claims_are_listed() {
    let mut fleet = listed(&[], &[]);
    fleet.await_claims();
    fleet.apply_claim(&Event::Init);
    assert_eq!(fleet.kinds(), None);
    assert!(fleet.apply_claim(&Event::InitDone) && fleet.kinds().is_some());
}

/// Changes one of a few objects. At times the watch misses that, and lists again.
fn change<K: serde::de::DeserializeOwned>(
    rng: &mut Rng,
    objects: &mut BTreeMap<usize, Value>,
    new: Value,
) -> Vec<Event<K>> {
    let name = rng.usize(..5);
    let event = if rng.u8(..3) == 0 {
        Event::Delete(named(name, &objects.remove(&name).unwrap_or(new)))
    } else {
        objects.insert(name, new.clone());
        Event::Apply(named(name, &new))
    };
    let again = list(objects.iter().map(|(name, object)| (*name, object)));
    if rng.u8(..5) == 0 { again.collect() } else { vec![event] }
}

#[test]
fn after_any_changes_the_counts_are_those_of_a_fresh_list() {
    let (rng, mut fleet) = (&mut Rng::with_seed(1), listed(&[], &[]));
    let (mut slices, mut claims) = (BTreeMap::new(), BTreeMap::new());
    for step in 0..500 {
        let (before, mut has_changed) = (fleet.kinds.clone(), false);
        if rng.bool() {
            let devices =
                (0..rng.usize(..4)).map(|index| device(index, ["a", "b"][rng.usize(..2)], ""));
            let devices = devices.collect();
            let new = slice(&rng.usize(..3).to_string(), rng.i64(1..3), devices);
            change(rng, &mut slices, new)
                .iter()
                .for_each(|event| has_changed |= fleet.apply_slice(event));
        } else {
            let held = (0..rng.usize(..3)).map(|_| result(rng.usize(..3), rng.usize(..3)));
            let new = claim(held.collect());
            change(rng, &mut claims, new)
                .iter()
                .for_each(|event| has_changed |= fleet.apply_claim(event));
        }
        let [slices, claims] =
            [&slices, &claims].map(|objects| Vec::from_iter(objects.values().cloned()));
        let fresh = listed(&slices, &claims);
        assert_eq!((&fleet.kinds, fleet.pools.len()), (&fresh.kinds, fresh.pools.len()), "{step}");
        assert!(has_changed || fleet.kinds == before, "{step}");
    }
}
