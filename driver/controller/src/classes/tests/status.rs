use k8s_openapi::jiff::Timestamp;
use polydra_api::classes::Counts;

use super::*;
use crate::classes::outcome::{Outcome, Problem};
use crate::classes::status::status;

fn device(name: &str, model: &str, taints: Value) -> Value {
    let attributes =
        json!({"model": {"string": model}, "partition": {"string": ""}, "shared": {"bool": false}});
    json!({"name": name, "basic": {"attributes": attributes, "taints": taints}})
}

#[test]
fn free_devices_are_current_untainted_and_held_by_no_ordinary_claim() {
    let plain = |name| device(name, "m1", json!([]));
    let tainted = |name, effect| device(name, "m1", json!([{"key": "k", "effect": effect}]));
    let current = vec![
        plain("held"),
        plain("watched"),
        plain("namesake"),
        tainted("broken", "NoSchedule"),
        tainted("noted", "None"),
        device("next", "m2", json!([])),
    ];
    let slices = [
        slice("a", 1, vec![plain("stale")]),
        slice("a", 2, current),
        slice("b", 1, vec![plain("held")]),
    ];
    let results = json!([
        {"driver": "polydra.dev", "pool": "a", "device": "held"},
        {"driver": "polydra.dev", "pool": "a", "device": "watched", "adminAccess": true},
        {"driver": "example.com", "pool": "a", "device": "namesake"},
    ]);
    let claims = [claim(json!(results))];

    let (whole, each) = kinds(&slices, &claims).count(&rollout("canary").spec);
    assert_eq!(whole, Counts { matching: 6, free: 4 });
    assert_eq!([each[0].devices, each[1].devices], [whole, Counts { matching: 1, free: 1 }]);
}

#[test]
fn a_shared_device_is_free_while_it_has_room_and_a_part_while_its_slots_are() {
    let with = |name, fields: Value| {
        let mut device = device(name, "m1", json!([]));
        device["basic"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        device
    };
    let shared = |name| {
        with(
            name,
            json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": "2Ki"}}}),
        )
    };
    let part = |name, counters| {
        with(name, json!({"consumesCounters": [{"counterSet": "s", "counters": counters}]}))
    };
    let devices = vec![
        shared("half-full"),
        shared("full"),
        part("whole", json!({"0": {"value": "1"}, "1": {"value": "1"}})),
        part("held", json!({"0": {"value": "1"}, "2": {"value": "1m"}})),
        part("beside", json!({"1": {"value": "1"}, "2": {"value": "1m"}})),
        part("larger", json!({"2": {"value": "1"}})),
        part("smaller", json!({"0": {"value": "1m"}})),
    ];
    let slices = [slice("a", 1, devices)];
    let results = ["half-full", "full", "full", "held"].map(|name| {
        let consumed = (name != "held").then(|| json!({"memory": "1Ki"}));
        json!({"driver": "polydra.dev", "pool": "a", "device": name, "consumedCapacity": consumed})
    });
    let claims = [claim(json!(results))];
    let (counts, _) = kinds(&slices, &claims).count(&rollout("canary").spec);
    assert_eq!(counts, Counts { matching: 7, free: 2 });
}

#[test]
fn a_status_that_says_the_same_later_is_equal_as_stored() {
    let (fleet, mut class) = (kinds(&[], &[]), rollout("canary"));
    let mut outcome = Outcome::of(&class);
    let first = status(&class, &outcome, &fleet, "2026-01-01T00:00:00.5Z".parse().unwrap());
    class.status = serde_json::from_value(json!(first)).unwrap();
    let later = "2026-02-02T00:00:00Z".parse().unwrap();
    assert_eq!(Some(status(&class, &outcome, &fleet, later)), class.status);

    outcome.problems.push(Problem { reason: "NameTaken", message: "taken".into() });
    let conditions = status(&class, &outcome, &fleet, later).conditions;
    let changed: Vec<_> =
        conditions.iter().map(|condition| condition.last_transition_time.0 == later).collect();
    assert_eq!(changed, [true, false]);
}

#[test]
fn conditions_say_why_a_class_offers_nothing() {
    let fleet = kinds(&[slice("a", 1, vec![device("a", "m1", json!([]))])], &[]);
    let only =
        |model, stage| json!({"implementations": [{"name": "a", "model": model, "stage": stage}]});
    for (spec, expected) in [
        (only("m1", "validated"), ["Generated", "DevicesMatch"]),
        (json!({"anyImplementation": true}), ["Generated", "DevicesMatch"]),
        (only("m2", "validated"), ["Generated", "NoDevices"]),
        (only("m1", "canary"), ["Generated", "NoneValidated"]),
        (json!({}), ["Unreadable", "NoneValidated"]),
    ] {
        let class = class("big", spec);
        let status = status(&class, &Outcome::of(&class), &fleet, Timestamp::UNIX_EPOCH);
        assert_eq!(
            status.conditions.iter().map(|condition| &condition.reason).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn a_class_says_when_only_enforcement_keeps_devices_out() {
    let capabilities = json!({"allowShared": true, "enforced": ["memory"]});
    let class = class("c", json!({"anyImplementation": true, "capabilities": capabilities}));
    let message = |devices| {
        let fleet = kinds(&[slice("a", 1, devices)], &[]);
        status(&class, &Outcome::of(&class), &fleet, Timestamp::now()).conditions.remove(1).message
    };
    let mut shared = device("shared", "m1", json!([]));
    shared["basic"]["attributes"]["shared"]["bool"] = true.into();
    assert_eq!(message(Vec::new()), "no published device matches");
    assert!(message(vec![shared.clone()]).contains("do not enforce"));
    shared["basic"]["attributes"]["enforced"] = json!({"string": "memory"});
    assert_eq!(message(vec![shared]), "validated devices match");
}
