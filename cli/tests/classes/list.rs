//! `polydra classes`.

use serde_json::{Value, json};

use crate::world::*;

fn data(world: &World) -> Value {
    world.succeeds("classes training -ojson").out.parse().unwrap()
}

#[test]
fn an_admin_sees_stages_room_prices_and_results_by_the_present_bounds() {
    let world = World::new();
    world.add_run("slow", 100, json!({}));
    let status = json!({"observedGeneration": 1, "matching": 16, "free": 11});
    world.add_class("open", json!({"anyImplementation": true}), status);
    let printed = world.succeeds("classes");
    let expected = "\
CLASS     IMPLEMENTATION  STAGE      DEVICES  FREE  PRICE  RESULT
open      (any)           validated  16       11    -      -
training  h100            validated  8        3     2.5    Passed
training  mi300x          canary     8        8     -      Failed
";
    assert_eq!((&*printed.out, &*printed.err), (expected, ""));
    assert_contains(&world.succeeds("classes -owide").out, "slow  2026-01-01T00:00:01Z  pilot");
    let last_run = json!({
        "name": "slow", "startedAt": "2026-01-01T00:00:01Z", "result": "Failed",
        "message": "speed is 100, below 90% of the baseline's 1000",
    });
    let canary = json!({
        "name": "mi300x", "stage": "canary", "namespaces": ["pilot"], "pricePerHour": null,
        "devices": {"matching": 8, "free": 8}, "lastRun": last_run, "lastChange": null,
    });
    assert_eq!(data(&world)["classes"][0]["implementations"][1], canary);
    world.succeeds("rollback training mi300x --reason=slow");
    assert_eq!(data(&world)["classes"][0]["implementations"][1]["lastChange"]["reason"], "slow");
}

#[test]
fn a_tenant_who_may_not_read_runs_gets_the_rest() {
    let world = World::new();
    world.server.fail(403, |request| request.resource != CLASSES);
    let printed = world.succeeds("classes");
    assert_contains(&printed.out, "h100            validated  8        3     2.5    unknown");
    assert_contains(&printed.err, "you may not list acceptanceruns");
    assert_eq!(data(&world)["missing"].as_array().unwrap().len(), 1);
}

#[test]
fn a_stale_unready_or_newer_class_is_named_and_hides_no_other() {
    let world = World::new();
    world.add_class("uncounted", json!({"anyImplementation": true}), Value::Null);
    world.add_class("stale", json!({"anyImplementation": true}), json!({"free": 4}));
    world.add_class("newer", json!({"fromTheFuture": true}), Value::Null);
    let unready = json!({
        "type": "Ready", "status": "False", "reason": "NameTaken", "message": "it is taken",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    world.server.edit(CLASSES, "training", |class| {
        class["status"]["conditions"] = json!([unready]);
        class["status"]["observedGeneration"] = class["metadata"]["generation"].clone();
    });
    let printed = world.succeeds("classes");
    assert_eq!(printed.out.matches("validated  unknown  unknown").count(), 2, "{}", printed.out);
    assert_contains(&printed.out, "mi300x");
    for note in ["not counted stale", "newer needs a newer", "training is not ready: it is taken"] {
        assert_contains(&printed.err, note);
    }
}

#[test]
fn a_failure_is_no_empty_answer() {
    let world = World::new();
    world.refuses("classes nothing", "has no AcceleratorClass nothing");
    for (code, plural, cause) in [
        (500, RUNS, "cannot list acceptanceruns"),
        (403, CLASSES, "polydra-viewer"),
        (404, CLASSES, "has no AcceleratorClass type"),
    ] {
        let hook = world.server.fail(code, move |request| request.resource == plural);
        world.refuses("classes", cause);
        world.server.remove_hook(hook);
    }
}
