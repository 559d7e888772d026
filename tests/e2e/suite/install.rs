//! The chart's values, updates, and nodes that are set up wrongly.

use std::fs;

use crate::harness::*;

fn all_agent_logs() -> String {
    try_kubectl(&["-n=polydra", "logs", "-l=app.kubernetes.io/component=node", "--tail=20"], "")
        .unwrap_or_default()
}

fn restore_release(case: &Case) {
    case.finally(|| helm_upgrade(&[]));
}

#[test]
fn rolling_failed_and_quick_sequential_updates_leave_slices_untouched() {
    let case = Case::new();
    restore_release(&case);
    let before = [NVIDIA, AMD].map(Node::slices);

    helm_upgrade(&["--set-string=podAnnotations.update=rolling"]);

    try_helm_upgrade(&["--set=env.POLYDRA_DISCOVERY_INTERVAL=soon", "--no-hooks"]).unwrap();
    let statuses = || kubectl(&["-n=polydra", "get", "pods", "-o=jsonpath={..terminated.message}"]);
    wait_for("the new agent to fail", statuses, |messages| {
        messages.contains("invalid value 'soon' for '--discovery-interval")
    });
    let held = [NVIDIA, AMD].map(|node| (node, case.run(node.name, node.first)));

    // These agents start, but could not do the job. The update stalls on whichever node comes
    // first.
    for (value, cause) in [
        ("--set=hostRoot=/var/log", "devices, and this one has found none"),
        ("--set=cdiDir=/run/unread", "containerd reads CDI specs from"),
    ] {
        try_helm_upgrade(&[value, "--no-hooks"]).unwrap();
        wait_for("the new agent to complain", all_agent_logs, |logs| logs.contains(cause));
        for (node, claim) in &held {
            case.run("served-by-the-old", node.second);
            assert_eq!(node.sockets().lines().count(), 2, "the new agent has not registered");
            assert_contains(&node.specs(), &claim.uid);
            case.kubectl(&["delete", "pod/served-by-the-old", "resourceclaim/served-by-the-old"]);
        }
    }

    for update in 0..3 {
        let annotation = format!("--set-string=podAnnotations.update={update}");
        try_helm_upgrade(&[&annotation, "--no-hooks"]).unwrap();
    }
    await_rollout();
    case.run("afterwards", AMD.second);
    assert_eq!([NVIDIA, AMD].map(Node::slices), before);
}

#[test]
fn two_live_instances_share_one_ledger_and_one_of_them_publishes() {
    let case = Case::new();
    let slices = AMD.slices();
    let first = case.run("first", AMD.first);

    // A stand-alone twin of the agent, which would publish one device fewer if it had its way.
    let config =
        "{apiVersion: polydra.dev/v1beta1, kind: NodeConfig, exclude: [{id: e3aa140f9a5f9ee5}]}";
    AMD.sh(&format!("echo '{config}' >/var/lib/twin.yaml"));
    let mut twin = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "twin"},
        "spec": AMD.await_agent()["spec"],
    });
    twin["spec"]["containers"][0]["args"] = json!(["--config=/host/var/lib/twin.yaml"]);
    try_kubectl(&["-n=polydra", "create", "-f-"], &twin.to_string()).unwrap();
    case.finally(|| drop(kubectl(&["-n=polydra", "delete", "pod/twin"])));
    kubectl(&["-n=polydra", "wait", "--for=condition=Ready", "pod/twin", "--timeout=2m"]);
    assert_eq!(AMD.sockets().lines().count(), 4);

    case.start_allocated("second", AMD, AMD.first);
    case.await_event("second", "is still held by claim first");
    case.kubectl(&["delete", "pod/first"]);
    case.await_running("second");
    assert_eq!(AMD.slices(), slices);
    let log = kubectl(&["-n=polydra", "logs", "twin"]);
    assert!(
        log.lines().any(|line| line.contains("unprepared") && line.contains(&first.uid)),
        "the twin released what the other prepared:\n{log}"
    );
}

#[test]
fn a_runtime_with_cdi_off_is_detected_and_told_how_to_fix_it() {
    let case = Case::new();
    let set_cdi = |from: &str, to: &str| {
        let path = state_dir().join(AMD.name).join("containerd.toml");
        fs::write(
            &path,
            fs::read_to_string(&path)
                .unwrap()
                .replace(&format!("enable_cdi = {from}"), &format!("enable_cdi = {to}")),
        )
        .unwrap();
        AMD.service("restart", "containerd");
    };
    case.finally(move || {
        set_cdi("false", "true");
        AMD.await_agent();
    });
    // What the agent last heard from a containerd that is down must not count.
    AMD.service("stop", "containerd");
    let early = [case.allocated_claim("early", AMD, AMD.second)];
    let refusal = AMD.prepare(&early).remove(0).error;
    AMD.service("start", "containerd");
    assert_contains(&refusal, "containerd is restarting");
    AMD.await_agent();

    set_cdi("true", "false");
    case.start("pod", AMD.first);
    case.await_event(
        "pod",
        "CDI is turned off in containerd, so pods would start without their devices; set \
         enable_cdi = true",
    );
    wait_until("the agent to be unready", || AMD.ask_agent("readyz").is_err());

    set_cdi("false", "true");
    case.await_running("pod");
    assert_eq!(case.usable_gpus("pod"), "/dev/dri/renderD128");
}

#[test]
fn a_wrong_kubelet_directory_is_named() {
    let case = Case::new();
    restore_release(&case);
    for node in [NVIDIA, AMD] {
        node.sh("mkdir -p /var/lib/stale/plugins_registry");
    }
    try_helm_upgrade(&["--set=kubeletDir=/var/lib/stale"]).unwrap();
    let log = wait_for("the message", all_agent_logs, |log| {
        log.contains("the kubelet has not called /var/lib/stale/plugins_registry/")
    });
    assert_contains(&log, "chart value kubeletDir");
}
