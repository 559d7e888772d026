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
fn each_starting_point_takes_its_own_hardware_and_validates_none() {
    let world = World::new();
    for (node, model, kind, gib, link, partition) in [
        ("a", "h100", "gpu", 80, "nvlink", ""),
        ("b", "h100", "gpu", 10, "pcie", "1g.10gb"),
        ("c", "l4", "gpu", 24, "pcie", ""),
        ("d", "large", "gpu", 96, "pcie", ""),
        ("e", "orin", "igpu", 32, "none", ""),
        ("f", "npu4", "npu", 0, "none", ""),
    ] {
        let facts = json!({
            "kind": {"string": kind}, "memoryGiB": {"int": gib}, "interconnect": {"string": link},
            "partition": {"string": partition}, "precisions": {"string": "fp16,bf16"},
        });
        world.publish(node, "acme", model, facts);
    }
    let limited = |model, kind: &str, most: Option<u32>| {
        let mut listed = canary("acme", model, &["team"]);
        listed["kind"] = kind.into();
        most.inspect(|gib| listed["maxMemoryGiB"] = json!(gib));
        listed
    };
    let small = ["h100", "l4"].map(|model| limited(model, "gpu", Some(48)));
    for (name, expected) in [
        ("high-memory-training", json!([canary("acme", "h100", &["team"])])),
        ("cost-optimized-inference", json!(small)),
        ("edge-inference", json!([limited("npu4", "npu", None), limited("orin", "igpu", None)])),
    ] {
        let class = manifest(&world, &format!("new-class {name}"));
        assert_eq!(class["spec"]["implementations"], expected, "{name}");
        let like = manifest(&world, &format!("new-class ours --like {name}"));
        assert_eq!(like["spec"], class["spec"]);
    }

    let edited = json!({"minMemoryGiB": 90});
    let spec = json!({"capabilities": edited, "anyImplementation": true});
    world.add_class("high-memory-training", spec, json!({}));
    let like = manifest(&world, "new-class ours --like high-memory-training");
    assert_eq!(like["spec"]["capabilities"], edited);
}

#[test]
fn an_implementation_names_the_runtime_that_all_devices_of_its_model_have() {
    let world = World::new();
    for (node, model, runtime) in [
        ("a", "m1", "cuda"),
        ("b", "m1", "cuda"),
        ("c", "m2", "one"),
        ("d", "m2", "other"),
        ("e", "m3", "No Label"),
    ] {
        world.publish(node, "acme", model, json!({"runtime": {"string": runtime}}));
    }
    let class = manifest(&world, "new-class ours");
    let all = class["spec"]["implementations"].as_array().unwrap().iter();
    let runtimes = Vec::from_iter(all.map(|listed| listed["runtime"].as_str()));
    assert_eq!(runtimes, [Some("cuda"), None, None]);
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
    world.refuses("new-class edge-inference", "has the capabilities of edge-inference");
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
