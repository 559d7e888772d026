//! Workloads that ask for a class, and what became of their pods.

use crate::classes::class::Class;
use crate::harness::*;

pub const SHELL: &str = "polydra-shell:local";

/// A class of the H100s and then the MI300Xs. Each brings a variable.
pub fn both_vendors_spec() -> Value {
    let implementations = ["h100", "mi300x"].map(|model| {
        json!({"name": model, "model": model, "stage": "validated", "env": {"TUNED_FOR": model}})
    });
    json!({"implementations": implementations})
}

pub fn both_vendors(case: &Case, name: &str) -> Class {
    ready_class(case, name, both_vendors_spec())
}

/// Creates a class, and waits until a pod can ask for it.
pub fn ready_class(case: &Case, name: &str, spec: Value) -> Class {
    let class = Class::create(case, name, spec);
    class.await_ready("Generated");
    case.await_class_resource(name);
    class
}

/// A pod template with the one line, and nothing else that a pod without devices would lack.
pub fn template(class: &str, count: u32) -> Value {
    let mut main = container("main", IDLE, Value::Null);
    main["resources"] = json!({"limits": {format!("class.polydra.dev/{class}"): count}});
    json!({"metadata": {}, "spec": {"containers": [main], "terminationGracePeriodSeconds": 2}})
}

/// Turns off what the one line needs, for as long as the result lives. From 1.36 it is always on.
pub fn without_the_gates() -> Option<Case> {
    (*MINOR < 36).then(|| with_gates("MutatingAdmissionPolicy=false,DRAExtendedResource=false"))
}

/// The manifest of a workload that has the one line, for a cluster that cannot expand it.
pub fn claim_into(class: &str, workload: &Value) -> String {
    let written = polydra(&["claim", class, "--into=-"], &workload.to_string()).unwrap();
    assert!(!written.contains("class.polydra.dev/"), "{written}");
    written
}

pub fn with_images(mut template: Value, images: &str) -> Value {
    template["metadata"]["annotations"]["image.polydra.dev/main"] = images.into();
    template["spec"]["containers"][0]["image"] = "BY-ACCELERATOR".into();
    template
}

pub fn bare_pod(name: &str, mut template: Value) -> Value {
    template["metadata"]["name"] = name.into();
    template["metadata"]["labels"]["app"] = name.into();
    let (metadata, spec) = (&template["metadata"], &template["spec"]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

pub fn job(name: &str, pods: u32, mut template: Value) -> Value {
    template["metadata"]["labels"]["app"] = name.into();
    template["spec"]["restartPolicy"] = "Never".into();
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {
        "completionMode": "Indexed", "completions": pods, "parallelism": pods,
        "podReplacementPolicy": "Failed", "template": template,
    }})
}

/// The pods of a workload that are not being deleted, in order of name.
pub fn pods_of(case: &Case, name: &str) -> Vec<Value> {
    let mut pods = items(&["-n", &case.namespace, "pods", &format!("-l=app={name}")]);
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

pub fn name_of(pod: &Value) -> String {
    text(&pod["metadata"]["name"])
}

/// Waits until the workload has one running pod on each of these nodes, and returns their names.
#[track_caller]
pub fn await_running_on(case: &Case, name: &str, nodes: &[Node]) -> Vec<String> {
    let look = || {
        let mut running = pods_of(case, name);
        running.retain(is_ready);
        let reasons = "-o=jsonpath={range .items[*]}{.message}{\"\\n\"}{end}";
        let events =
            (running.len() != nodes.len()).then(|| case.kubectl(&["get", "events", reasons]));
        events.map_or(Ok(running), Err)
    };
    let pods = wait_for(&format!("{name} to run"), look, Result::is_ok).unwrap();
    let mut found = Vec::from_iter(pods.iter().map(|pod| text(&pod["spec"]["nodeName"])));
    found.sort();
    assert_eq!(found, Vec::from_iter(nodes.iter().map(|node| node.name)));
    pods.iter().map(name_of).collect()
}

/// Waits until each of the workload's pods has this event, checks that none has a node or a
/// device, and returns their names.
#[track_caller]
pub fn await_held_back(case: &Case, name: &str, pods: usize, event: &str) -> Vec<String> {
    let found = wait_for("the pods", || pods_of(case, name), |found| found.len() == pods);
    found.iter().for_each(|pod| case.await_event(&name_of(pod), event));
    for pod in pods_of(case, name) {
        assert_eq!(pod["spec"]["schedulingGates"], json!([{"name": "polydra.dev/placement"}]));
        let of_pod = format!("-l=polydra.dev/placement={}", text(&pod["metadata"]["uid"]));
        for claim in items(&["-n", &case.namespace, "resourceclaims", &of_pod]) {
            assert_eq!(claim["status"]["allocation"], Value::Null);
        }
    }
    found.iter().map(name_of).collect()
}

/// Replaces the controller's pods, and returns once the old ones are gone.
pub fn restart_controller() {
    kubectl(&["-n=polydra", "delete", "pods", "-l=app.kubernetes.io/component=controller"]);
}
