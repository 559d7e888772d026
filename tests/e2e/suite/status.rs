//! The AcceleratorNode, the node's labels, and what an agent may write of them.

use std::time::Duration;

use crate::harness::*;

#[test]
fn the_status_says_what_is_installed_and_who_holds_it_and_is_written_only_on_change() {
    let case = Case::new();

    let claim = case.run("pod", NVIDIA.first);
    let device = || {
        let mut device = NVIDIA.device_status(NVIDIA.first);
        (device["attributes"].take()["memoryGiB"].clone(), device)
    };
    let holder = json!({
        "namespace": claim.namespace, "claim": "pod", "uid": claim.uid, "adminAccess": false,
        "deviceClass": device_fields(NVIDIA.first)["deviceClassName"],
    });
    let expected = json!({
        "name": NVIDIA.first, "family": "nvidia", "product": "NVIDIA H100 80GB HBM3",
        "firmwareVersion": "96.00.99.00.01", "driverVersion": "550.163.01", "attributes": null,
        "health": {"state": "Healthy"}, "excluded": false, "servedBy": "DRA",
        "activity": {"active": false, "useful": false}, "holders": [holder],
    });
    await_eq(device, (json!(80), expected));
    let node = get(&["node", NVIDIA.name]);
    assert_eq!(NVIDIA.status()["kernelVersion"], node["status"]["nodeInfo"]["kernelVersion"]);
    let table = || {
        kubectl(&["get", "acceleratornode", NVIDIA.name])
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    wait_for("the table", table, |table| {
        table.starts_with(
            "NAME DEVICES FREE HELD UNHEALTHY EXCLUDED PROBLEMS MODE AGE node1 8 h100 7 1 0 0 0 \
             dra ",
        )
    });

    let versions = || {
        let objects = NVIDIA.slices().into_iter().chain([get(&["acceleratornode", NVIDIA.name])]);
        Vec::from_iter(objects.map(|object| object["metadata"]["resourceVersion"].clone()))
    };
    let before = versions();
    NVIDIA.kill_agent();
    std::thread::sleep(Duration::from_secs(5));
    assert_eq!(versions(), before, "{}", NVIDIA.agent_log());
    // A write that changes nothing leaves the version as it was.
    let no_slice_write = "polydra_operation_duration_seconds_count{operation=\"write_slice\"} 0\n";
    assert_contains(&NVIDIA.ask_agent("metrics").unwrap(), no_slice_write);

    kubectl(&["delete", "acceleratornode", NVIDIA.name]);
    NVIDIA.label("polydra.dev/count.nvidia=1");
    NVIDIA.label("polydra.dev/fabric=stale");
    wait_for("the object's return", || NVIDIA.status(), |status| !status.is_null());
    NVIDIA.await_labels(json!({"count.nvidia": "8"}));
    assert_eq!(
        get(&["acceleratornode", NVIDIA.name])["metadata"]["ownerReferences"][0]["uid"],
        node["metadata"]["uid"]
    );
}

#[test]
fn rules_are_matched_as_typed_and_one_that_matches_nothing_is_named() {
    let case = Case::new();
    case.configure(&format!(
        "exclude: [{{name: {}}}, {{vendor: NVIDIA, pciBusID: '00000000:2A:00.0'}}, {{model: L4}}]",
        NVIDIA.first
    ));
    let published = NVIDIA.await_published(6);
    assert!(!published.iter().any(|name| [NVIDIA.first, NVIDIA.second].contains(&name.as_str())));
    let unmatched = json!([{"rule": "exclude[2]", "devices": "model: L4"}]);
    let reported = || {
        let status = NVIDIA.status();
        json!([status["unmatchedRules"], status["configDocument"], status["problems"]])
    };
    await_eq(reported, json!([unmatched, 1, []]));
}

#[test]
fn devices_are_served_without_the_crd() {
    let case = Case::new();
    case.finally(|| {
        helm_upgrade(&[]);
        wait_for("the object's return", || AMD.status(), |status| !status.is_null());
    });
    kubectl(&["delete", "crd/acceleratornodes.polydra.dev"]);
    AMD.kill_agent();
    case.run("pod", AMD.first);
}

#[test]
fn an_agent_can_write_only_its_own_labels_status_and_events() {
    let _case = Case::new();
    let token = AMD.agent_token();
    let as_agent = |args: &[&str], input: &str| {
        try_kubectl(&[&["--token", &token, "--dry-run=server"], args].concat(), input)
    };
    let patch =
        |node: &str, patch: Value| as_agent(&["patch", "node", node, "-p", &patch.to_string()], "");
    let label =
        |node, key: &str, value: Value| patch(node, json!({"metadata": {"labels": {key: value}}}));
    let event = |kind, name| {
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"},
            "involvedObject": {"kind": kind, "name": name},
        });
        as_agent(&["create", "-f-"], &event.to_string())
    };
    let status = |node| {
        // The node's agent may write meanwhile, so kubectl is left to read the current version.
        let mut object = get(&["acceleratornode", node]);
        object["metadata"]["resourceVersion"] = Value::Null;
        as_agent(&["replace", "-f-"], &object.to_string())
    };
    let taints = |extra: Value| {
        let mut taints = get(&["node", "node2"])["spec"]["taints"].clone();
        taints.as_array_mut().unwrap().push(extra);
        patch("node2", json!({"spec": {"taints": taints}}))
    };
    let resources = |node: &str, status: Value| {
        let patch = json!({"status": status}).to_string();
        // Given a name and no manifest, kubectl would read the status first, which an agent cannot.
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}});
        as_agent(&["patch", "-f-", "--subresource=status", "-p", &patch], &node.to_string())
    };
    for allowed in [
        label("node2", "amd.com/gpu.vram", "1G".into()),
        taints(json!({"key": "polydra.dev/migrating", "effect": "NoSchedule"})),
        label("node2", "polydra.dev/fabric", "a".into()),
        label("node2", "polydra.dev/count.amd", Value::Null),
        event("Node", "node2"),
        status("node2"),
    ] {
        allowed.unwrap();
    }
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "a", "uid": "b"});
    for refused in [
        label("node2", "nvidia.com/gpu.deploy.driver", "false".into()),
        label("node2", "polydra.dev/takeover.amd", "true".into()),
        taints(json!({"key": "polydra.dev/migrating", "effect": "NoExecute"})),
        patch("node2", json!({"spec": {"unschedulable": true}})),
        resources("node2", json!({"capacity": {"amd.com/gpu": "8"}})),
        resources("node2", json!({"allocatable": {"cpu": null}})),
        resources("node2", json!({"nodeInfo": {"kernelVersion": "1"}})),
        label("node1", "polydra.dev/fabric", "a".into()),
        label("node2", "polydra.dev/pause.amd", "true".into()),
        label("node2", "kubernetes.io/os", Value::Null),
        label("node2", "kubernetes.io/os", "other".into()),
        patch("node2", json!({"spec": {"taints": null}})),
        patch("node2", json!({"metadata": {"annotations": {"a": "b"}}})),
        patch("node2", json!({"metadata": {"finalizers": ["a.test/b"]}})),
        patch("node2", json!({"metadata": {"ownerReferences": [owner]}})),
        event("Node", "node1"),
        status("node1"),
    ] {
        assert_contains(&refused.unwrap_err(), "this agent may");
    }
}
