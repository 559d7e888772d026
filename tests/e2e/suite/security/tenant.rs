//! A user with the roles that the chart offers tenants.

use super::account::*;
use crate::harness::*;

#[test]
fn a_tenant_cannot_have_admin_access_or_see_who_else_holds_a_device() {
    let case = Case::new();
    let name = &case.namespace;
    case.kubectl(&["create", "rolebinding", "own", "--clusterrole=polydra-tenant", "--user", name]);
    let group = "rbac.authorization.k8s.io";
    case.apply_globally(&json!({
        "apiVersion": format!("{group}/v1"), "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "polydra-viewer"},
        "subjects": [{"apiGroup": group, "kind": "User", "name": name}],
    }));
    let tenant = Account::user(name);
    let read = |args: &[&str]| tenant.kubectl(&[&["get"], args].concat(), "");
    let claim = |admin_access: bool| {
        let fields = json!({"deviceClassName": "gpu.polydra.dev", "adminAccess": admin_access});
        let spec = json!({"devices": {"requests": [request("gpu", fields)]}});
        tenant.create(&with_metadata(
            &resource("ResourceClaim", "a", spec),
            "namespace",
            json!(name),
        ))
    };
    wait_until("the bindings", || claim(false).is_ok() && read(&["resourceslices"]).is_ok());

    assert_refused(claim(true), "resource.kubernetes.io/admin-access");
    for hidden in [
        &["acceleratornodes"][..],
        &["resourceclaims", "-n=default"],
        &["secret/polydra-telemetry", "-n=polydra"],
    ] {
        assert_refused(read(hidden), "Forbidden");
    }
    let labels =
        tenant.kubectl(&["auth", "can-i", "patch", &format!("namespace/{name}"), "-n", name], "");
    assert!(labels.unwrap_err().starts_with("no"));
}

#[test]
fn the_fleet_viewers_role_is_enough_for_the_whole_fleet_and_changes_nothing() {
    let case = Case::new();
    case.run("pod", NVIDIA.first);
    let (name, group) = (&case.namespace, "rbac.authorization.k8s.io");
    case.apply_globally(&json!({
        "apiVersion": format!("{group}/v1"), "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "polydra-fleet-viewer"},
        "subjects": [{"apiGroup": group, "kind": "User", "name": name}],
    }));
    let config = kubectl(&["config", "view", "--raw", "--minify", "-o=json"]);
    let mut config: Value = serde_json::from_str(&config).unwrap();
    config["users"][0]["user"]["as"] = name.as_str().into();
    let file = state_dir().join("viewer.conf");
    std::fs::write(&file, config.to_string()).unwrap();
    let viewer = format!("--kubeconfig={}", file.display());
    for command in [&["devices"][..], &["usage"], &["classes"], &["explain", "pod", "-n", name]] {
        let answers = || (polydra(&[command, &[&viewer]].concat(), ""), polydra(command, ""));
        drop(wait_for(command[0], answers, |(viewers, admins)| {
            viewers.is_ok() && viewers == admins
        }));
    }
    let cordon = polydra(&["cordon", NVIDIA.name, NVIDIA.second, &viewer], "");
    assert_contains(&cordon.unwrap_err(), "cannot change node");
}
