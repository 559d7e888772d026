//! Removing the chart.

use crate::harness::*;

#[test]
fn uninstall_refuses_while_claims_are_prepared_and_otherwise_leaves_nothing() {
    let case = Case::new();
    case.finally(|| helm_upgrade(&[]));
    let uninstall = || try_cluster(&["helm", "uninstall", "polydra", "-n=polydra"], "");
    case.run("pod", NVIDIA.first);
    assert_contains(
        &uninstall().unwrap_err(),
        &format!("refusing to uninstall while claims are in use: {}/pod", case.namespace),
    );
    assert_eq!(case.usable_gpus("pod"), "/dev/nvidia2");

    // Helm now calls the release "uninstalling". This is the documented way back.
    cluster(&["helm", "rollback", "polydra", "-n=polydra", &revision().to_string()]);
    helm_upgrade(&[]);
    case.kubectl(&["delete", "pod/pod"]);

    // A claim that only a ledger still knows, as after a forced deletion.
    let orphan = [case.allocated_claim("orphan", AMD, AMD.first)];
    assert_eq!(AMD.prepare(&orphan)[0].error, "");
    case.kubectl(&["delete", "resourceclaim/orphan"]);
    assert_contains(&uninstall().unwrap_err(), "1 prepared on node node2");
    AMD.unprepare(&orphan);

    uninstall().unwrap();
    for node in [NVIDIA, AMD] {
        assert_eq!(
            (node.slices(), node.sockets(), node.specs()),
            (vec![], String::new(), String::new())
        );
        assert_eq!(node.own_labels(), json!({}));
    }
    let kinds = "all,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,customresourcedefinitions,deviceclasses,validatingadmissionpolicies,validatingadmissionpolicybindings,leases";
    assert_eq!(kubectl(&["get", kinds, "-A", "-l=app.kubernetes.io/name=polydra", "-o=name"]), "");
    assert_eq!(kubectl(&["get", "deviceclasses", "-l=polydra.dev/class", "-o=name"]), "");
}

fn revision() -> Value {
    serde_json::from_str::<Value>(&cluster(&["helm", "status", "polydra", "-n=polydra", "-o=json"]))
        .unwrap()["version"]
        .clone()
}
