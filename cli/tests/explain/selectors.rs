//! CEL, as the scheduler evaluates it.

use super::*;

#[test]
fn each_clause_is_counted_as_the_scheduler_would() {
    let clauses = [
        ("'bf16' in a.precisions.split(',')", 8),
        ("a.driverVersion.compareTo(semver('550.9.0')) > 0 || a.none", 8),
        ("a.none || a.driverVersion.major() == 550", 8),
        ("a.?none.orValue(1) == 1", 8),
        ("!has(a.none)", 8),
        ("device.attributes['example.com'].?none.orValue(true)", 8),
        ("size(device.capacity['example' + '.com']) == 0", 8),
        ("a.exists(name, name.startsWith('pre'))", 8),
        ("!device.allowMultipleAllocations", 8),
        ("a.model.matches('^m[0-9]+$') ? true : a.none", 8),
        ("device.capacity['polydra.dev'].memory.isGreaterThan(quantity('40G'))", 4),
        ("['x', 1].exists(it, it == a['pair'])", 2),
    ];
    let condition = clauses.map(|(text, _)| format!("({text})")).join(" &&\n");
    let report = fleet().ask(json!({"selectors": selectors(&condition)})).expect("Fits", "on big");
    let steps = report["funnels"][0]["steps"].as_array().unwrap();
    for ((text, devices), step) in clauses.into_iter().zip(&steps[2..]) {
        let name = format!("passing `{text}`");
        assert!(
            step["name"] == name && step["devices"] == devices && step["detail"].is_null(),
            "{step}"
        );
    }
}

#[test]
fn an_error_counts_only_where_the_scheduler_reaches_it() {
    let mut world = fleet();
    let first = "a.model == 'm24' || a.none == 1";
    let report = world
        .ask(json!({"selectors": selectors(first)}))
        .expect("SelectorError", "big/d0: no such key: none");
    assert_eq!((&report["fits"], changes(&report).len()), (&json!(false), 1));
    world.job()["spec"]["nodeSelector"] = json!({"size": "small"});
    world.expect("Fits", "on small");

    // False outweighs it within one selector, but not from a later one.
    world.ask(json!({"selectors": selectors("a.none == 1 && a.pair == 7")})).expect("Selector", "");
    let both = json!([selectors("a.none == 1")[0], selectors("a.pair == 7")[0]]);
    world.ask(json!({"selectors": both})).expect("SelectorError", "none");
    world.ask(json!({"selectors": selectors("a.pair == 0 || a.none")})).expect("Fits", "");
    world.ask(json!({"selectors": selectors("a.pair")})).expect("SelectorError", "not a boolean");
}

#[test]
fn what_cannot_be_evaluated_is_said_and_never_guessed() {
    let mut world = fleet();
    for (condition, why) in [
        ("a.model.includes('m80')", "includes is not supported"),
        ("a.all(name, value, value != 0)", "is not supported"),
        ("[1].all(a, a == 1)", "two meanings"),
        ("google.protobuf.Int64Value{value: 1} == 1", "builds an object"),
        ("a.memoryGiB > '8'", ""),
    ] {
        let report =
            world.ask(json!({"selectors": selectors(condition)})).expect("CannotEvaluate", why);
        assert_eq!(report["fits"], Value::Null);
    }
    world.scheduler_says("claim ml/gpus: selector #0: CEL runtime error: no such overload");
    world.expect("SelectorError", "as the scheduler says");

    // The answer does not depend on it here.
    let condition = selectors("a.model.includes('m80') && a.memoryGiB > 80");
    world.ask(json!({"selectors": condition})).expect("Selector", "memoryGiB is 80");
}

#[test]
fn a_request_hears_of_the_sizes_that_there_are_and_of_shares_that_are_not_enforced() {
    let mut world = fleet();
    let too_large = json!({"selectors": selectors("a.?memoryGiB.orValue(0) >= 200")});
    world.ask(too_large).expect("Selector", "memoryGiB is 80");

    let mut shared = device(0, "m80", 80);
    shared["attributes"]["shared"] = json!({"bool": true});
    let check = polydra_api::classes::Check::Enforced(polydra_api::Enforceable::Memory);
    world.slice("small", "small", Vec::new()).slice("big", "big", vec![shared.clone()]);
    world.class("gpu", &check.cel()).ask(json!({})).expect("EmptyClass", "enforced is missing");
    shared["attributes"]["enforced"] = json!({"string": "memory,compute"});
    world.slice("big", "big", vec![shared]).expect("Fits", "");
}
