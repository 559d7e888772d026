//! Which runs a promotion can rest on.

use serde_json::{Value, json};

use crate::world::*;

#[test]
fn a_passing_run_promotes_and_is_named_in_the_trace() {
    let world = World::new();
    world.refuses(PROMOTE, "no run is stored on amd mi300x with driver 6.10.5");
    world.add_run("good", 950, json!({}));
    let mut expected = world.class()["spec"].take();
    let printed = world.succeeds(&format!("{PROMOTE} --reason=ticket-7"));
    assert_eq!(
        printed.out,
        "mi300x of training: canary -> validated\n  rests on acceptancerun/good\n"
    );
    expected["implementations"][1]["stage"] = "validated".into();
    assert_eq!(world.class()["spec"], expected);
    let [change] = <[Value; 1]>::try_from(world.trace()).unwrap();
    let recorded = json!({
        "at": change["at"], "by": "ada", "from": "canary", "to": "validated", "runs": ["good"],
        "baselines": ["base"], "overrode": "", "reason": "ticket-7",
    });
    assert_eq!(change, recorded);
    assert_contains(&world.succeeds(PROMOTE).out, "is already validated");
    assert_eq!(world.trace().len(), 1);
}

#[test]
fn a_run_is_judged_by_the_present_bounds_and_not_by_its_stored_result() {
    let world = World::new();
    world.add_run("slow", 100, json!({}));
    world.refuses(PROMOTE, "slow, does not pass: speed is 100, below 90% of the baseline's 1000");
    world.fails("accept training", 1, "mi300x did not pass: speed is 100, below 90%");
    world.fails("accept training --no-baseline", 1, "speed has no baseline");
    world.edit(|spec| drop(spec.as_object_mut().unwrap().remove("acceptance")));
    world.refuses(PROMOTE, "the class has no spec.acceptance");

    let refused = json!({"result": "Failed", "figuresRefused": true, "baseline": "base"});
    world.add_run("refused", 600, refused);
    world.edit(|spec| spec["acceptance"] = json!({"figures": {"loss": {"max": 1}}}));
    world.refuses(PROMOTE, "loss was not reported");
    world.edit(|spec| spec["acceptance"] = json!({"figures": {"speed": {"minPercent": 50}}}));
    assert_contains(&world.succeeds("accept training").err, "stored as Failed, and is Passed");
    world.succeeds(PROMOTE);
}

#[test]
fn a_later_failure_on_the_hardware_outweighs_a_pass_but_a_run_that_never_started_does_not() {
    let world = World::new();
    world.add_run("good", 1000, json!({}));
    world.add_run("crashed", 1000, json!({"result": "Failed", "message": "main exited with 1"}));
    world.refuses(PROMOTE, "crashed, does not pass: main exited with 1");
    world.server.remove(RUNS, "crashed");
    world.add_run("waited", 0, json!({"result": "Failed", "records": []}));
    world.succeeds(PROMOTE);
}

#[test]
fn a_run_counts_only_for_its_own_model_driver_and_stack() {
    let world = World::new();
    world.add_run("good", 1000, json!({}));
    for (model, more, lacking) in [
        ("mi325x", json!({}), "amd mi325x with driver 6.10.5"),
        ("mi300x", json!({"driverVersion": {"version": "6.12.0"}}), "driver 6.12.0"),
        ("mi300x", json!({"stack": {"string": "next"}}), "in the stack next"),
    ] {
        world.publish("c", "amd", model, more);
        world.refuses(PROMOTE, &format!("{lacking}, only on amd mi300x with driver 6.10.5"));
    }
    let device = json!({
        "implementation": "mi300x", "vendor": "amd", "model": "mi300x", "stack": "next",
        "driverVersion": "6.10.5",
    });
    world.add_run("next", 1000, json!({"records": [{"devices": [device]}]}));
    world.succeeds(PROMOTE);
    assert_eq!(world.trace()[0]["runs"], json!(["good", "next"]));
}

#[test]
fn hardware_that_is_scaled_to_zero_needs_a_run_within_the_implementations_limits() {
    let world = World::new();
    world.server.remove("resourceslices", "b");
    world.refuses(PROMOTE, "the cluster has none of its devices");
    world.add_run("good", 1000, json!({}));
    world.edit(|spec| spec["implementations"][1]["model"] = "mi325x".into());
    world.refuses(PROMOTE, "the cluster has none of its devices");
    world.edit(|spec| spec["implementations"][1]["model"] = "mi300x".into());
    world.succeeds(PROMOTE);
}

#[test]
fn a_canary_is_compared_with_validated_hardware_under_the_same_settings() {
    let world = World::new();
    world.add_run("slow", 100, json!({}));
    world.add_run("like-itself", 100, json!({"baseline": "slow"}));
    world.refuses(PROMOTE, "below 90% of the baseline's 1000");
    world.add_run("easier", 5000, json!({"settings": {"reported.batch": "1"}}));
    world.refuses(PROMOTE, "speed has no baseline with the same settings");
}

#[test]
fn the_first_implementation_needs_no_baseline_but_one_that_it_failed_still_counts() {
    let world = World::new();
    world.succeeds("rollback training h100");
    let refused = json!({"result": "Failed", "figuresRefused": true, "baseline": "base"});
    world.add_run("refused", 100, refused);
    world.refuses(PROMOTE, "below 90%");
    world.server.remove(RUNS, "base");
    world.refuses(PROMOTE, "refused, does not pass");
    world.add_run("alone", 100, json!({"startedAt": "2026-02-01T00:00:00Z"}));
    world.succeeds(PROMOTE);
}

#[test]
fn force_promotes_and_records_what_it_overrode() {
    let world = World::new();
    world.add_run("slow", 100, json!({}));
    assert_contains(&world.succeeds(&format!("{PROMOTE} --force")).err, "forced, although");
    assert_contains(world.trace()[0]["overrode"].as_str().unwrap(), "speed is 100");
    assert_contains(&world.succeeds("classes").out, "validated (forced)");

    world.succeeds("rollback training mi300x");
    world.server.fail(403, |request| request.resource == RUNS);
    world.refuses(PROMOTE, "cannot list the AcceptanceRuns");
    world.succeeds(&format!("{PROMOTE} --force"));
    assert_contains(world.trace()[2]["overrode"].as_str().unwrap(), "cannot list");
}

#[test]
fn a_baseline_that_only_earlier_bounds_refused_need_not_run_again() {
    let world = World::new();
    let refuse = |baseline: &str| {
        world.server.edit(RUNS, "base", |run| {
            run["spec"]["result"] = "Failed".into();
            run["spec"]["figuresRefused"] = true.into();
            run["spec"]["baseline"] = baseline.into();
        });
    };
    world.add_run("good", 950, json!({}));
    refuse("faster");
    world.refuses(PROMOTE, "speed has no baseline");
    refuse("");
    world.succeeds("accept training");
    world.succeeds(PROMOTE);
    assert_eq!(world.trace()[0]["baselines"], json!(["base"]));
}

#[test]
fn forcing_a_promotion_does_not_pass_a_run_that_had_no_baseline() {
    let world = World::new();
    world.add_run("slow", 100, json!({"result": "Incomplete", "figuresRefused": true}));
    world.succeeds(&format!("{PROMOTE} --force"));
    let listed: Value = world.succeeds("classes training -ojson").out.parse().unwrap();
    assert_eq!(listed["classes"][0]["implementations"][1]["lastRun"]["result"], "Failed");
}
