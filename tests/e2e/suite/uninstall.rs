//! Removing the chart.

use crate::harness::*;

const KEPT: [&str; 2] = ["acceleratorclasses", "acceptanceruns"];
/// The class that the demo makes, and that other tests use.
const DEMO_CLASS: &str = "high-memory-training";

fn uninstall() -> Result<String, String> {
    try_cluster(&["helm", "uninstall", "polydra", "-n=polydra"], "")
}

/// Each class and run, without what a controller writes.
fn users_objects() -> Vec<[Value; 2]> {
    let all = items(&[&KEPT.join(",")]);
    all.iter().map(|object| [object["metadata"]["uid"].clone(), object["spec"].clone()]).collect()
}

/// Makes a class with a canary, and a run.
fn make_users_objects() {
    let object = |kind: &str, spec: Value| {
        json!({
            "apiVersion": "polydra.dev/v1beta1", "kind": kind, "metadata": {"name": "mine"},
            "spec": spec,
        })
    };
    let implementation =
        json!({"name": "h100", "model": "h100", "stage": "canary", "namespaces": ["trial"]});
    let run = json!({
        "class": "mine", "implementation": "h100", "count": 1, "result": "Passed",
        "startedAt": "2026-01-01T00:00:00Z", "settings": {},
    });
    for object in [
        object("AcceleratorClass", json!({"implementations": [implementation]})),
        object("AcceptanceRun", run),
    ] {
        try_kubectl(&["create", "-f-"], &object.to_string()).unwrap();
    }
}

fn await_device_class(name: &str) {
    wait_until(name, || try_kubectl(&["get", "deviceclass", name], "").is_ok());
}

fn purge() {
    try_step_of("install.md", "purge", &["UNUSED="]).unwrap();
}

/// Makes the class as the manual does, once both nodes offer their GPUs.
fn make_first_class() {
    for node in [NVIDIA, AMD] {
        node.await_published(8);
    }
    try_step_of("install.md", "first-class", &["UNUSED="]).unwrap();
}

fn promote(model: &str) {
    polydra(&["promote", DEMO_CLASS, model, "--force"], "").unwrap();
    kubectl(&["wait", "acceleratorclass", DEMO_CLASS, "--for=condition=Ready", "--timeout=3m"]);
}

/// Leaves the cluster with the chart and the class that the demo gave it.
fn reinstall_afterwards(case: &Case) {
    case.finally(|| {
        helm_upgrade(&[]);
        kubectl(&["delete", "acceleratorclass", DEMO_CLASS, "--ignore-not-found"]);
        make_first_class();
        ["h100", "mi300x"].into_iter().for_each(promote);
    });
}

#[test]
fn a_fresh_install_validates_nothing_and_neither_does_hardware_that_joins() {
    let case = Case::new();
    reinstall_afterwards(&case);
    uninstall().unwrap();
    purge();
    assert_contains(&try_helm_upgrade(&[]).unwrap(), &format!("polydra new-class {DEMO_CLASS}"));
    await_rollout();
    let names = |args: &[&str]| {
        Vec::from_iter(items(args).iter().map(|object| text(&object["metadata"]["name"])))
    };
    let status = || get(&["acceleratorclass", DEMO_CLASS])["status"].take();
    let counts = || {
        let status = status();
        let each = status["implementations"].as_array().into_iter().flatten();
        let each = each.map(|listed| json!([listed["name"], listed["stage"], listed["matching"]]));
        json!([status["matching"], Value::from_iter(each)])
    };

    // Once the controller has served this class, it has had the time to make any of its own.
    make_first_class();
    await_eq(counts, json!([0, [["mi300x", "canary", 8], ["h100", "canary", 8]]]));
    assert_eq!(names(&["acceleratorclasses"]), [DEMO_CLASS]);
    let variants = ["", ".impl.h100", ".impl.mi300x", ".runtime.cuda", ".runtime.rocm"];
    let generated = || names(&["deviceclasses", "-l=polydra.dev/class"]);
    let expected = variants.map(|variant| format!("{DEMO_CLASS}{variant}"));
    assert_eq!(generated(), expected);

    // The Gaudis have the class's capabilities, and take the place of its only validated model.
    promote("mi300x");
    await_eq(counts, json!([8, [["mi300x", "validated", 8], ["h100", "canary", 8]]]));
    case.simulate(AMD, "gaudi3x8", 8);
    assert_contains(&polydra(&["new-class", DEMO_CLASS], "").unwrap(), "model: gaudi3");
    await_eq(counts, json!([0, [["mi300x", "validated", 0], ["h100", "canary", 8]]]));
    case.start_with("pod", of_class(DEMO_CLASS, 1));
    case.await_event("pod", "cannot allocate all claims");
    assert_eq!(generated(), expected);
    case.end("pod");
}

#[test]
fn classes_and_runs_outlive_the_controller_and_the_release_until_they_are_purged() {
    let case = Case::new();
    reinstall_afterwards(&case);
    make_users_objects();
    await_device_class("mine.impl.h100");
    let before = users_objects();

    helm_upgrade(&["--set=controller.enabled=false", "--no-hooks"]);
    assert_eq!(users_objects(), before);
    let devices =
        json!({"requests": [request("gpu", json!({"deviceClassName": "mine.impl.h100"}))]});
    let claim = resource("ResourceClaim", "canary", json!({"devices": devices}));
    let refusal = case.try_kubectl(&["create", "-f-"], &claim.to_string()).unwrap_err();
    assert_contains(&refusal, "may not use mine.impl.h100");

    uninstall().unwrap();
    assert_eq!(users_objects(), before);
    helm_upgrade(&[]);
    await_device_class("mine.impl.h100");
    assert_eq!(users_objects(), before);

    uninstall().unwrap();
    for node in [NVIDIA, AMD] {
        assert_eq!(
            (node.slices(), node.sockets(), node.specs()),
            (vec![], String::new(), String::new())
        );
        assert_eq!(node.polydra_labels(), json!({}));
    }
    assert_eq!(kubectl(&["get", "deviceclasses", "-l=polydra.dev/class", "-o=name"]), "");
    purge();
    let kinds = "all,configmaps,secrets,serviceaccounts,roles,rolebindings,clusterroles,\
                 clusterrolebindings,customresourcedefinitions,deviceclasses,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings,leases";
    assert_eq!(kubectl(&["get", kinds, "-A", "-l=app.kubernetes.io/name=polydra", "-o=name"]), "");
    if MUTATION_API.is_some() {
        let kinds = "mutatingadmissionpolicies,mutatingadmissionpolicybindings";
        assert_eq!(kubectl(&["get", kinds, "-o=name"]), "");
    }
}

#[test]
fn uninstall_refuses_while_claims_are_prepared_and_leaves_a_release_that_can_be_upgraded() {
    let case = Case::new();
    case.finally(|| helm_upgrade(&["--no-hooks"]));
    case.run("pod", NVIDIA.first);
    assert_contains(
        &uninstall().unwrap_err(),
        &format!("refusing to uninstall while claims are in use: {}/pod", case.namespace),
    );
    assert_eq!(case.usable_gpus("pod"), "/dev/nvidia2");

    let status = cluster(&["helm", "status", "polydra", "-n=polydra"]);
    assert_contains(&status, "STATUS: deployed");
    helm_upgrade(&[]);
    case.end("pod");

    // A claim that only a ledger still knows, as after a forced deletion.
    let orphan = [case.allocated_claim("orphan", AMD, AMD.first)];
    assert_eq!(AMD.prepare(&orphan)[0].error, "");
    case.kubectl(&["delete", "resourceclaim/orphan"]);
    assert_contains(&uninstall().unwrap_err(), "1 prepared on node node2");
    AMD.unprepare(&orphan);
}
