//! Classes that pin a software stack, and nodes that drift from it.

use super::records::{await_records, define_class, metadata};
use crate::harness::*;

#[test]
fn a_drifting_node_drops_out_of_a_class_that_pins_a_stack_and_says_why() {
    let case = Case::new();
    let node = &get(&["node", AMD.name])["status"]["nodeInfo"];
    let stack = json!({
        "name": "q4", "devices": {"model": "mi300x"}, "os": node["osImage"],
        "kernel": node["kernelVersion"],
        "driver": "6.12.*", "firmware": "113-M3000100-102", "containerRuntime": "containerd://*",
    });
    case.configure(&format!("stacks: [{stack}]\nhealth: [{{ignore: [vanished]}}]"));
    define_class(&case, "pinned", json!([{"name": "q4", "stack": "q4", "stage": "validated"}]));
    case.start_with("before", of_class("pinned", 1));
    assert_eq!(await_records(&case, 1)[0]["devices"][0]["stack"], "q4");
    let told = || {
        let file = metadata(&case, "before", "resourceclaims/before").remove(0);
        let attributes = &file["requests"][0]["devices"][0]["attributes"];
        json!([file["metadata"]["generation"], attributes["stack"]["string"]])
    };

    let tree = case.hardware(AMD);
    tree.write("sys/module/amdgpu/version", "6.14.1\n").unwrap();
    let drifts = |node: Node| {
        let mut problems = node.status()["problems"].as_array().unwrap().clone();
        problems.retain(|problem| text(&problem["message"]).contains("stack"));
        problems
    };
    let problems = wait_for("the drift", || drifts(AMD), |all| all.len() == 8);
    assert_eq!(
        problems[0]["message"],
        r#"is in no stack; the nearest is q4, but driver is "6.14.1", not "6.12.*""#
    );
    wait_until("its slices", || !json!(AMD.slices()).to_string().contains("q4"));
    case.start_with("after", of_class("pinned", 1));
    case.await_event("after", "cannot allocate all claims");
    assert!(drifts(NVIDIA).is_empty(), "no stack is meant for its devices");

    assert_eq!(told(), json!([1, "q4"]), "what it started with");
    case.restart_container("before");
    assert_eq!(told(), json!([2, ""]));

    tree.write("sys/module/amdgpu/version", "6.12.13\n").unwrap();
    case.await_running("after");
    assert_eq!(await_records(&case, 2)[0]["devices"][0]["driverVersion"], "6.12.13");
}
