//! The allocator's rules, and its known faults.

use super::*;

pub fn one_node(devices: Vec<Value>) -> World {
    let mut world = fleet();
    world.slice("small", "small", vec![]).slice("big", "big", devices);
    world
}

pub fn shared(index: usize) -> Value {
    let mut device = device(index, "m80", 80);
    device["allowMultipleAllocations"] = true.into();
    device["capacity"]["memory"]["requestPolicy"] =
        json!({"default": "80Gi", "validRange": {"min": "8Gi", "step": "8Gi"}});
    device
}

pub fn memory(amount: &str) -> Value {
    json!({"capacity": {"requests": {"memory": amount}}})
}

/// One node, where d0 is a whole device, and d1 and d2 are its halves.
pub fn partitioned() -> World {
    let part = |(index, size): (usize, &str)| {
        let mut device = device(index, "m80", 80);
        device["consumesCounters"] =
            json!([{"counterSet": "gpu", "counters": {"slots": {"value": size}}}]);
        device
    };
    let mut world = one_node(["2", "1", "1"].into_iter().enumerate().map(part).collect());
    world.edit("resourceslices", "big")["spec"]["sharedCounters"] =
        json!([{"name": "gpu", "counters": {"slots": {"value": "2"}}}]);
    world
}

#[test]
fn shares_are_rounded_by_the_policy_and_add_up() {
    let mut world = one_node(vec![shared(0)]);
    world.hold(
        "half",
        "big",
        "d0",
        json!({"shareID": "1", "consumedCapacity": {"memory": "44Gi"}}),
    );
    world.ask(memory("32Gi")).expect("Fits", "");
    let report = world.ask(memory("33Gi")).expect("InUse", "at most memory 32Gi");
    assert_eq!(changes(&report), ["ask for memory 32Gi, not 33Gi"]);
    world.ask(json!({})).expect("InUse", "");
    world.ask(memory("81Gi")).expect("Capacity", "at most memory 80Gi");
    world
        .ask(json!({"capacity": {"requests": {"cores": "1"}}}))
        .expect("Capacity", "no capacity cores");
    let requests = [exactly("a", memory("24Gi")), exactly("b", memory("9Gi"))];
    let report = world.claim(json!({"requests": requests})).expect("InUse", "no set");
    assert_eq!(report["inTheWay"][0]["pods"], json!(["half"]));
}

#[test]
fn partitions_exclude_what_overlaps_them() {
    let mut world = partitioned();
    world.ask(json!({"count": 2})).expect("Fits", "");
    let report = world.ask(json!({"count": 3})).expect("Conflict", "at once");
    assert_eq!(changes(&report), ["ask for 2, not 3"]);
    world
        .hold("whole", "big", "d0", json!({}))
        .ask(json!({}))
        .expect("InUse", "for 2, a claim holds a device that overlaps");
}

#[test]
fn all_means_every_match_and_admin_access_ignores_holders() {
    let mut world = one_node((0..3).map(|index| device(index, "m80", 80)).collect());
    world.hold("watcher", "big", "d0", json!({"adminAccess": true}));
    world.ask(json!({"allocationMode": "All"})).expect("Fits", "");
    let report = world.hold("user", "big", "d1", json!({})).expect("InUse", "needs all");
    assert_eq!(changes(&report), ["ask for 2, not all"]);
    world.ask(json!({"allocationMode": "All", "adminAccess": true})).expect("Fits", "");
    world.edit("resourceclaims", "gpus")["spec"]["devices"]["constraints"] =
        json!([{"matchAttribute": "polydra.dev/pair"}]);
    world.expect("Unallocatable", "d2 breaks a constraint");
    world.ask(json!({"count": 33})).expect("Unallocatable", "over 32");
}

#[test]
fn a_later_choice_and_a_second_claim_are_searched_too() {
    let mut world = fleet();
    let choice = |name, count| json!({"name": name, "deviceClassName": "gpu", "count": count});
    world.claim(json!({"requests": [{
        "name": "gpu",
        "firstAvailable": [choice("many", 5), choice("few", 3)],
    }]}));
    assert_eq!(world.expect("Fits", "big and 1 more")["funnels"][1]["request"], "gpu/few");
    let second = json!({"spec": {"devices": {"requests": [exactly("gpu", json!({"count": 2}))]}}});
    world.add("resourceclaims", "ml/second", second);
    world.job()["spec"]["resourceClaims"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "b", "resourceClaimName": "second"}));
    world.expect("Conflict", "at once");
}

#[test]
fn only_the_newest_generation_counts_and_from_1_35_only_when_whole() {
    let mut world = one_node(vec![device(0, "m80", 80)]);
    world.slice("old", "big", (1..4).map(|index| device(index, "m80", 80)).collect());
    world.edit("resourceslices", "old")["spec"]["pool"] =
        json!({"name": "big", "generation": 0, "resourceSliceCount": 1});
    world.ask(json!({"count": 2})).expect("TooFew", "more than 1");
    world.edit("resourceslices", "big")["spec"]["pool"]["resourceSliceCount"] = 2.into();
    world.ask(json!({"allocationMode": "All"})).expect("Unallocatable", "lacks some of its slices");
    world.ask(json!({})).expect("Fits", "");
    world.on("1.35.6");
    world.expect("NotOffered", "lacks some of its slices");
}

#[test]
fn taints_come_from_slices_and_from_rules() {
    let mut world = one_node(vec![device(0, "m80", 80)]);
    let taint = json!({"key": "repair", "effect": "NoSchedule"});
    let rule = json!({"spec": {"deviceSelector": {"pool": "big"}, "taint": taint}});
    world.add("devicetaintrules", "rule", rule).expect("Unhealthy", "repair:NoSchedule");
    world.ask(json!({"tolerations": [{"key": "repair", "operator": "Exists"}]})).expect("Fits", "");
    world.edit("resourceslices", "big")["spec"]["devices"][0]["taints"] = json!([
        {"key": "note", "effect": "None"},
        {"key": "hot", "value": "very", "effect": "NoExecute"},
    ]);
    world.expect("Unhealthy", "hot=very:NoExecute");
}

#[test]
fn distinct_attributes_bind_in_part_from_1_35_and_wholly_from_1_37() {
    let mut world = fleet();
    let constraints = json!([{"distinctAttribute": "polydra.dev/pair"}]);
    world.claim(
        json!({"requests": [exactly("gpu", json!({"count": 3}))], "constraints": constraints}),
    );
    assert!(world.expect("Fits", "")["notes"].to_string().contains("does not enforce"));
    // The pairs 0, 1 and 0 pass where only the last value counts. 1.36 tries no such order.
    assert!(world.on("1.35.6").expect("Fits", "")["notes"].to_string().contains("the last device"));
    world.on("1.36.3").expect("Constraint", "no set of devices meets");
    world.edit("resourceslices", "big")["spec"]["devices"][3]["attributes"]["pair"]["int"] =
        0.into();
    world.expect("Fits", "on big");
    world.on("1.37.0");
    let report = world.expect("Constraint", "more than 2 satisfying distinctAttribute");
    assert_eq!(changes(&report), ["ask for 2, not 3", "drop distinctAttribute polydra.dev/pair"]);
}

#[test]
fn a_set_that_the_scheduler_misses_does_not_fit() {
    let mut world = partitioned();
    world.edit("resourceslices", "big")["spec"]["devices"][0]["taints"] =
        json!([{"key": "k", "effect": "NoSchedule"}]);
    assert_eq!(world.expect("SchedulerFault", "keeps the counters")["fits"], false);

    let mut world = one_node(vec![shared(0), shared(1)]);
    world.hold(
        "first",
        "big",
        "d0",
        json!({"shareID": "1", "consumedCapacity": {"memory": "80Gi"}}),
    );
    world.expect("SchedulerFault", "another device of the same slice");
    world.on("1.35.6");
    world.expect("Fits", "");

    let mut world = one_node(vec![shared(0)]);
    world
        .slice("second", "big", vec![shared(1)])
        .ask(json!({"count": 2}))
        .expect("SchedulerFault", "crashes");
}

#[test]
fn a_search_with_too_many_sets_ends() {
    // Any 15 fit, and no 16, which counting alone does not show.
    let mut world = partitioned();
    let slice = &mut world.edit("resourceslices", "big")["spec"];
    let part = |index| {
        let mut part = slice["devices"][1].clone();
        part["name"] = format!("p{index}").into();
        part
    };
    slice["devices"] = (0..32).map(part).collect();
    slice["sharedCounters"][0]["counters"]["slots"]["value"] = "15".into();
    world.ask(json!({"count": 16})).expect("CannotEvaluate", "too many sets");
}

#[test]
fn v1beta1_nests_devices_and_flattens_requests() {
    let mut world =
        one_node(vec![json!({"name": "d0", "basic": {"attributes": {"pair": {"int": 3}}}})]);
    world.version = "v1beta1";
    let request = |condition| {
        json!({
            "name": "gpu",
            "deviceClassName": "gpu",
            "selectors": selectors(condition),
        })
    };
    world.claim(json!({"requests": [request("a.pair == 3")]})).expect("Fits", "");
    world.claim(json!({"requests": [request("a.pair == 4")]})).expect("Selector", "pair is 3");
    world.version = "v1beta2";
    world.claim(json!({"requests": null})).expect("Fits", "");
}
