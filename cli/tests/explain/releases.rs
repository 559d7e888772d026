//! Where the answer depends on the release, down to its patch.

use super::allocator::{memory, one_node, partitioned, shared};
use super::*;

#[test]
fn leaked_counters_are_blamed_only_before_1_36_3() {
    let mut world = partitioned();
    world.edit("resourceslices", "big")["spec"]["devices"][0]["taints"] =
        json!([{"key": "k", "effect": "NoSchedule"}]);
    world.on("1.36.2").expect("SchedulerFault", "keeps the counters");
    world.on("1.36.3").expect("Fits", "");
}

#[test]
fn all_with_counters_is_named_as_a_crash_although_another_node_would_do() {
    let mut world = partitioned();
    world.slice("small", "small", vec![device(0, "m24", 24)]).ask(json!({"allocationMode": "All"}));
    for release in ["1.35.0", "1.35.5", "1.36.0", "1.36.1"] {
        let report = world.on(release).expect("SchedulerFault", "crashes on this pod");
        assert_eq!(
            (&report["fits"], changes(&report)),
            (&json!(false), vec!["ask for 2, not all"])
        );
    }
    for release in ["1.34.3", "1.35.6", "1.36.2"] {
        world.on(release).expect("Fits", "on small");
    }
}

#[test]
fn no_nearest_request_is_one_that_could_crash_the_scheduler() {
    let mut world = fleet();
    world.slice("small", "small", vec![shared(0)]).slice("second", "small", vec![shared(1)]);
    let report = world.ask(json!({"count": 5})).expect("SchedulerFault", "crashes on this pod");
    assert_eq!(changes(&report), ["ask for 1, not 5"]);
    assert_eq!(changes(&world.on("1.35.6").expect("TooFew", "")), ["ask for 4, not 5"]);
}

#[test]
fn a_timeout_is_blamed_on_the_order_through_1_35_and_all_is_never_advised() {
    let mut world = fleet();
    world.scheduler_says("timed out trying to allocate devices");
    for (release, is_blamed) in [("1.34.3", true), ("1.35.0", true), ("1.36.0", false)] {
        let findings =
            world.on(release).expect("SchedulerTimeout", "gave up")["findings"].to_string();
        assert_eq!(
            (findings.contains("every order"), findings.contains("All")),
            (is_blamed, false)
        );
    }
}

#[test]
fn from_1_37_a_full_shared_device_fails_a_request_for_all() {
    let mut world = one_node(vec![shared(0), shared(1)]);
    let share = json!({"shareID": "1", "consumedCapacity": {"memory": "80Gi"}});
    world.hold("first", "big", "d0", share).ask(json!({"allocationMode": "All"}));
    world.on("1.36.3").expect("Fits", "");
    world.on("1.37.0").expect("InUse", "needs all");
}

#[test]
fn from_1_38_a_capacity_may_be_named_with_its_domain() {
    let mut world = one_node(vec![shared(0)]);
    world.hold(
        "half",
        "big",
        "d0",
        json!({"shareID": "1", "consumedCapacity": {"memory": "40Gi"}}),
    );
    let qualified =
        |amount: &str| json!({"capacity": {"requests": {"polydra.dev/memory": amount}}});
    world.ask(qualified("40Gi")).on("1.37.3").expect("Capacity", "no capacity polydra.dev/memory");
    world.on("1.38.0").expect("Fits", "");
    let report = world.ask(qualified("48Gi")).expect("InUse", "at most memory 40Gi");
    assert_eq!(changes(&report), ["ask for polydra.dev/memory 40Gi, not 48Gi"]);
    world.ask(memory("40Gi")).expect("Fits", "");
}

#[test]
fn a_taint_rule_without_a_selector_matches_everything_before_1_37_1() {
    let mut world = fleet();
    let taint = json!({"key": "repair", "effect": "NoSchedule"});
    world.add("devicetaintrules", "rule", json!({"spec": {"taint": taint}}));
    world.on("1.37.0").expect("Unhealthy", "repair:NoSchedule");
    world.on("1.37.1").expect("Fits", "");
    world.edit("devicetaintrules", "rule")["spec"]["deviceSelector"] = json!({"all": true});
    world.on("1.38.0").expect("Unhealthy", "repair:NoSchedule");
}

#[test]
fn fields_that_are_not_modelled_leave_the_answer_open() {
    let mut world = partitioned();
    world.on("1.37.0").ask(json!({"derivedAttributes": [{"name": "n", "expression": "1"}]}));
    assert_eq!(
        world.expect("CannotEvaluate", "derivedAttributes is not modelled")["fits"],
        Value::Null
    );
    let whole = &mut world.edit("resourceslices", "big")["spec"]["devices"][0];
    whole["consumesCounters"][0]["compatibilityGroups"] = json!(["a"]);
    world.ask(json!({})).expect("CannotEvaluate", "compatibilityGroups is not modelled");
    world.ask(json!({"count": 4})).expect("TooFew", "");
}

#[test]
fn a_group_of_pods_that_is_in_the_way_is_not_called_a_pod() {
    let mut world = one_node(vec![device(0, "m80", 80)]);
    world.on("1.36.3").hold("train", "big", "d0", json!({}));
    world.edit("resourceclaims", "train")["status"]["reservedFor"][0]["resource"] =
        "podgroups".into();
    assert_eq!(world.expect("InUse", "")["inTheWay"][0]["pods"], json!(["podgroups/train"]));
}

#[test]
fn before_1_37_an_incomplete_pool_with_counters_on_any_node_fails_a_request_for_all() {
    let mut world = partitioned();
    world.slice("small", "small", vec![device(0, "m24", 24)]).ask(json!({"allocationMode": "All"}));
    world.edit("resourceslices", "big")["spec"]["pool"]["resourceSliceCount"] = 2.into();
    world.job()["spec"]["nodeSelector"] = json!({"size": "small"});
    world.on("1.36.3").expect("Unallocatable", "polydra.dev/big lacks some of its slices");
    world.on("1.37.0").expect("Fits", "on small");
}

#[test]
fn on_1_34_no_count_is_advised_that_is_larger_than_a_slice() {
    let mut world = one_node(vec![device(0, "m80", 80)]);
    world.slice("second", "big", vec![device(1, "m80", 80)]).ask(json!({"count": 3}));
    assert_eq!(changes(&world.expect("TooFew", "")), ["ask for 1, not 3"]);
    assert_eq!(changes(&world.on("1.35.6").expect("TooFew", "")), ["ask for 2, not 3"]);
}
