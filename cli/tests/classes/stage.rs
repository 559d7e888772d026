//! How a stage is written: by name, over no one else's edit, and with a trace.

use serde_json::{Value, json};

use crate::world::*;

const ROLLBACK: &str = "rollback training mi300x";

/// Edits the class between the command's read and its first write.
fn race(world: &World, change: fn(&mut Value)) {
    let (server, mut change) = (world.server.clone(), Some(change));
    world.server.hook(move |request| {
        if request.resource == CLASSES && request.is_write() {
            let change = change.take()?;
            server.edit(CLASSES, "training", |class| change(&mut class["spec"]));
        }
        None
    });
}

#[test]
fn a_concurrent_edit_is_kept_and_the_right_implementation_changes() {
    let world = World::new();
    world.add_run("good", 1000, json!({}));
    race(&world, |spec| {
        let added = json!({"name": "b200", "model": "b200", "stage": "canary"});
        spec["implementations"].as_array_mut().unwrap().insert(1, added);
    });
    world.succeeds(PROMOTE);
    let class = world.class();
    let stages = class["spec"]["implementations"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(stages.map(|listed| json!([listed["name"], listed["stage"]]))),
        json!([["h100", "validated"], ["b200", "canary"], ["mi300x", "validated"]])
    );
}

#[test]
fn bounds_that_are_tightened_meanwhile_stop_the_promotion() {
    let world = World::new();
    world.add_run("good", 950, json!({}));
    race(&world, |spec| spec["acceptance"]["figures"]["speed"]["minPercent"] = 99.into());
    world.fails(PROMOTE, 1, "below 99%");
    assert_eq!(world.class()["spec"]["implementations"][1]["stage"], "canary");
}

#[test]
fn a_rollback_needs_only_the_class_and_keeps_what_it_cannot_read() {
    let world = World::new();
    world.edit(|spec| spec["implementations"][1]["fromTheFuture"] = true.into());
    let annotations = json!({"stage.polydra.dev/mi300x": "not JSON", "team": "ml"});
    world.server.merge(CLASSES, "training", &json!({"metadata": {"annotations": annotations}}));
    world.refuses(PROMOTE, "needs a newer polydra command");
    world.server.fail(403, |request| request.resource != CLASSES);
    assert_eq!(world.succeeds(ROLLBACK).out, "mi300x of training: canary -> retired\n");
    let class = world.class();
    assert_eq!(class["spec"]["implementations"][1]["fromTheFuture"], true);
    assert_eq!(class["metadata"]["annotations"]["team"], "ml");
    assert_eq!(world.trace()[0], "not JSON");

    for _ in 0..3 {
        assert_contains(&world.succeeds(&format!("{ROLLBACK} --to-canary")).out, "-> canary");
        world.succeeds(ROLLBACK);
    }
    let stages = Value::from_iter(world.trace().iter().map(|change| change["to"].clone()));
    assert_eq!(stages, json!(["retired", "canary", "retired", "canary", "retired"]));
    assert_contains(&world.succeeds("rollback training h100").err, "no validated implementation");
}

#[test]
fn bad_input_and_refused_writes_name_their_cause() {
    let world = World::new();
    for verb in ["promote", "rollback"] {
        world.refuses(&format!("{verb} nothing h100"), "has no AcceleratorClass nothing");
        world.refuses(&format!("{verb} training b200"), "b200; it has [h100, mi300x]");
    }
    world.fails(&format!("{ROLLBACK} --reason={}", "x".repeat(201)), 2, "at most 200");
    for (code, cause) in [(409, "keeps editing the class"), (403, "cannot change mi300x")] {
        let hook = world.server.fail(code, |request| request.is_write());
        world.refuses(ROLLBACK, cause);
        world.server.remove_hook(hook);
    }
}
