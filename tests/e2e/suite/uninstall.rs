//! Removing the chart.

use crate::harness::*;

const KEPT: [&str; 2] = ["acceleratorclasses", "acceptanceruns"];
const SHIPPED: &str = "acceleratorclass/high-memory-training";

fn uninstall() -> Result<String, String> {
    try_cluster(&["helm", "uninstall", "polydra", "-n=polydra"], "")
}

/// Each class and run, without what a controller writes.
fn users_objects() -> Vec<[Value; 2]> {
    let all = items(&[&KEPT.join(",")]);
    all.iter().map(|object| [object["metadata"]["uid"].clone(), object["spec"].clone()]).collect()
}

/// Makes a class with a canary, and a run, and retires the hardware of a shipped class.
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
    let retire =
        r#"[{"op": "replace", "path": "/spec/implementations/0/stage", "value": "retired"}]"#;
    kubectl(&["patch", SHIPPED, "--type=json", "-p", retire]);
}

fn await_device_class(name: &str) {
    wait_until(name, || try_kubectl(&["get", "deviceclass", name], "").is_ok());
}

#[test]
fn classes_and_runs_outlive_the_controller_and_the_release_until_they_are_purged() {
    let case = Case::new();
    case.finally(|| {
        helm_upgrade(&[]);
        await_device_class("high-memory-training");
    });
    await_device_class("high-memory-training");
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
    try_step_of("install.md", "purge", &["UNUSED="]).unwrap();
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
    case.kubectl(&["delete", "pod/pod"]);

    // A claim that only a ledger still knows, as after a forced deletion.
    let orphan = [case.allocated_claim("orphan", AMD, AMD.first)];
    assert_eq!(AMD.prepare(&orphan)[0].error, "");
    case.kubectl(&["delete", "resourceclaim/orphan"]);
    assert_contains(&uninstall().unwrap_err(), "1 prepared on node node2");
    AMD.unprepare(&orphan);
}
