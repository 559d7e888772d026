//! An agent's token. `slices`, `status` and `classes::records` show that it stays on its node.

use super::account::*;
use crate::harness::*;

#[test]
fn an_agent_cannot_hold_up_a_deletion_or_take_over_a_slice() {
    let _case = Case::new();
    let agent = Account::agent(AMD);
    // The version is left out, since the agent may write meanwhile. kubectl reads the current one.
    let status =
        with_metadata(&get(&["acceleratornode", AMD.name]), "resourceVersion", Value::Null);
    let pool = json!({"name": AMD.name, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "polydra.dev", "nodeName": AMD.name, "pool": pool});
    let slice = resource("ResourceSlice", "00009-polydra.dev-node2", spec);
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"},
        "involvedObject": {"kind": "Node", "name": AMD.name},
    });
    let owner = |kind: &str, name: &str, blocks: bool| {
        json!([{
            "apiVersion": "v1", "kind": kind, "name": name, "uid": "a",
            "blockOwnerDeletion": blocks,
        }])
    };
    for object in [&status, &slice, &event] {
        let write = |field, value| {
            let changed = with_metadata(object, field, value);
            if *object == status { agent.replace(&changed) } else { agent.create(&changed) }
        };
        write("ownerReferences", owner("Node", AMD.name, false)).unwrap();
        for refused in [
            write("finalizers", json!(["a.test/b"])),
            write("ownerReferences", owner("Node", AMD.name, true)),
            write("ownerReferences", owner("Node", NVIDIA.name, false)),
            write("ownerReferences", owner("Namespace", AMD.name, false)),
        ] {
            assert_refused(refused, "may add no finalizer, and no owner but its node");
        }
    }

    // The policy judges an update by its result, so the API server must refuse a change of the
    // node.
    let mut others = NVIDIA.slices().remove(0);
    assert_refused(agent.replace(&others), "only the polydra.dev slices of node node2");
    others["spec"]["nodeName"] = AMD.name.into();
    assert_refused(agent.replace(&others), "field is immutable");
}

#[test]
fn an_agent_cannot_lift_an_admins_taint_or_have_the_uninstall_remove_a_label() {
    const TAINT: &str = "polydra.dev/migrating";
    let case = Case::new();
    let agent = Account::agent(AMD);
    let patch = |patch: Value| agent.patch("node/node2", &patch);
    let claim = |keys: &str| {
        patch(json!({"metadata": {"annotations": {"polydra.dev/vendor-labels": keys}}}))
    };
    claim("amd.com/gpu.vram,amd.com/gpu.family").unwrap();
    for keys in ["amd.com/gpu.vram,kubernetes.io/os", "nvidia.com/gpu.deploy.driver"] {
        assert_refused(claim(keys), "may name only vendor labels");
    }

    // An agent reports on a node's MIG config, and only an admin chooses it.
    let label = |key: &str, value: Value| patch(json!({"metadata": {"labels": {key: value}}}));
    label("nvidia.com/mig.config.state", "success".into()).unwrap();
    label("nvidia.com/mig.config.state", Value::Null).unwrap();
    assert_refused(label("nvidia.com/mig.config", "all-disabled".into()), "and vendor labels");

    let reason = "may change only the taint";
    let held = json!({"key": TAINT, "value": "other", "effect": "NoSchedule"});
    assert_refused(patch(replacing_taints(TAINT, std::slice::from_ref(&held))), reason);
    add_taints(&case, &["polydra.dev/migrating=admin:NoSchedule"]);
    assert_refused(patch(replacing_taints(TAINT, &[])), reason);
    assert_refused(patch(replacing_taints(TAINT, &[held])), reason);

    // Nor does an admin's choice of effect keep the agent from its labels.
    add_taints(&case, &["polydra.dev/migrating=admin:PreferNoSchedule"]);
    patch(json!({"metadata": {"labels": {"polydra.dev/fabric": "a"}}})).unwrap();
}

#[test]
fn an_agent_can_mark_only_its_own_pod() {
    let _case = Case::new();
    let agent = Account::agent(AMD);
    let patch = |node: Node, patch: Value| {
        // Given only a name, kubectl would first read the status, which the agent may not.
        let (pod, patch) = (node.await_agent().to_string(), patch.to_string());
        let args = ["patch", "-f-", "--subresource=status", "--dry-run=server", "-p", &patch];
        agent.kubectl(&args, &pod)
    };
    let unset = |name: &str| json!({"status": {"conditions": [{"type": name, "status": "False"}]}});
    patch(AMD, unset("polydra.dev/ChecksPassed")).unwrap();
    for refused in [
        patch(NVIDIA, unset("polydra.dev/ChecksPassed")),
        patch(AMD, unset("Ready")),
        patch(AMD, json!({"status": {"message": "changed"}})),
        patch(AMD, json!({"metadata": {"labels": {"a": "b"}}})),
    ] {
        assert_refused(refused, "only the condition polydra.dev/ChecksPassed of its own pod");
    }
}

#[test]
fn an_agent_can_tell_only_its_own_pods_of_a_fault_and_set_only_its_own_conditions() {
    let _case = Case::new();
    let agent = Account::agent(AMD);
    let event = |node: Node, reason: &str| {
        let pod = &node.await_agent()["metadata"];
        let labels = json!({"polydra.dev/recorded-by": "agent"});
        json!({
            "apiVersion": "v1", "kind": "Event", "reason": reason,
            "metadata": {"name": "agent.e", "namespace": "polydra", "labels": labels},
            "involvedObject": {
                "kind": "Pod", "namespace": "polydra", "name": pod["name"], "uid": pod["uid"],
            },
        })
    };
    let allowed = event(AMD, "DeviceUnhealthy");
    agent.create(&allowed).unwrap();
    assert_refused(agent.create(&event(NVIDIA, "DeviceUnhealthy")), "only of the pods of node");
    for refused in [
        event(AMD, "Started"),
        with_metadata(&allowed, "labels", Value::Null),
        with_metadata(&allowed, "name", "polydra.dev-0123".into()),
    ] {
        assert_refused(agent.create(&refused), "and of its pods' devices");
    }

    let set = |node: Node, name: &str| {
        let patch = json!({"status": {"conditions": [{"type": name, "status": "Unknown"}]}});
        let (node, patch) = (get(&["node", node.name]).to_string(), patch.to_string());
        agent.kubectl(
            &["patch", "-f-", "--subresource=status", "--dry-run=server", "-p", &patch],
            &node,
        )
    };
    set(AMD, "AcceleratorNeedsReboot").unwrap();
    assert_refused(set(AMD, "Ready"), "set its two conditions");
    assert_refused(set(NVIDIA, "AcceleratorNeedsReboot"), "set its two conditions");
}
