//! `polydra new-class`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::world::*;

fn manifest(world: &World, args: &str) -> Value {
    serde_saphyr::from_str(&world.succeeds(args).out).unwrap()
}

fn canary(vendor: &str, model: &str, namespaces: &[&str]) -> Value {
    json!({
        "name": model, "vendor": vendor, "model": model, "stage": "canary",
        "namespaces": namespaces,
    })
}

#[test]
fn each_model_that_is_present_becomes_one_canary() {
    let world = World::new();
    world.publish("c", "nvidia", "h100", json!({}));
    world.publish("d", "nvidia", "l4", json!({"shared": {"bool": true}}));
    let implementations = [canary("amd", "mi300x", &["team"]), canary("nvidia", "h100", &["team"])];
    let expected = json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
        "metadata": {"name": "ours"},
        "spec": {"capabilities": {}, "implementations": implementations},
    });
    assert_eq!(manifest(&world, "new-class ours"), expected);
    assert!(world.server.requests().iter().all(|request| !request.is_write()));
}

#[test]
fn another_class_gives_its_capabilities_and_not_its_trust() {
    let world = World::new();
    world.publish("c", "amd", "mi325x", json!({"memoryGiB": {"int": 256}}));
    world.edit(|spec| spec["capabilities"] = json!({"minMemoryGiB": 100}));
    assert_eq!(
        manifest(&world, "new-class ours --like training --pilot a,b")["spec"],
        json!({
            "capabilities": {"minMemoryGiB": 100},
            "implementations": [canary("amd", "mi325x", &["a", "b"])],
        })
    );
}

#[test]
fn models_of_one_name_get_different_implementations() {
    let world = World::new();
    for (node, vendor, model) in [("a", "x", "m.1"), ("b", "x", "m-1"), ("c", "y", "m-1")] {
        world.publish(node, vendor, model, json!({}));
    }
    let class = manifest(&world, "new-class ours");
    let all = class["spec"]["implementations"].as_array().unwrap().iter();
    let names = BTreeSet::from_iter(all.map(|listed| listed["name"].as_str().unwrap()));
    assert_eq!(names.iter().filter(|name| name.starts_with("m-1-")).count(), 3);
}

#[test]
fn a_class_that_could_not_be_applied_is_not_printed() {
    let world = World::new();
    world.fails("new-class Ours", 2, "Ours");
    world.refuses("new-class ours --like nothing", "has no AcceleratorClass nothing");
    world.edit(|spec| spec["capabilities"] = json!({"minMemoryGiB": 999}));
    world.refuses("new-class ours --like training", "has the capabilities of training");
    for index in 0..15 {
        world.publish(&format!("n{index}"), "x", &format!("m{index}"), json!({}));
    }
    world.refuses("new-class ours", "has 17 such models, and a class takes 16");
    for slice in world.server.list("resourceslices") {
        world.server.remove("resourceslices", slice["metadata"]["name"].as_str().unwrap());
    }
    world.refuses("new-class ours", "offers no device");
}
