//! A node as an autoscaler launches it. No autoscaler runs here.

use crate::harness::*;

const STARTUP: &str = "startup-taint.cluster-autoscaler.kubernetes.io/polydra";

fn taints(node: Node) -> Vec<Value> {
    get(&["node", node.name])["spec"]["taints"].as_array().cloned().unwrap_or_default()
}

fn add_startup_taint(case: &Case, node: Node) {
    kubectl(&["taint", "node", node.name, &format!("{STARTUP}=true:NoSchedule")]);
    case.finally(move || {
        drop(try_kubectl(&["taint", "node", node.name, &format!("{STARTUP}-")], ""))
    });
}

fn await_no_startup_taint(node: Node) {
    wait_for(
        "the taint to go",
        || taints(node),
        |all| all.iter().all(|taint| taint["key"] != STARTUP),
    );
}

#[test]
fn a_new_node_of_an_autoscaled_group_is_untainted_only_with_its_resource_and_an_old_one_keeps_dra()
{
    let case = Case::new();
    vendor::reset_afterwards(&case);
    case.finally(|| NVIDIA.label("cluster-api/accelerator-"));
    NVIDIA.label("cluster-api/accelerator=h100");
    NVIDIA.await_problem("Cluster Autoscaler");
    assert_eq!(NVIDIA.status()["mode"], "dra");

    NVIDIA.stop_agent();
    std::fs::remove_file(NVIDIA.plugin_path("serving.json")).unwrap();
    kubectl(&["delete", "resourceslices", "--field-selector=spec.nodeName=node1"]);
    add_startup_taint(&case, NVIDIA);
    NVIDIA.label("no-agent-");
    await_no_startup_taint(NVIDIA);
    assert_eq!(NVIDIA.amount("allocatable", GPU), Some(8));
    case.run_old("pod", GPU, 1);
    await_eq(|| NVIDIA.status()["mode"].take(), "device-plugin");
}

#[test]
fn an_agent_removes_the_start_up_taint_once_it_publishes_and_may_not_add_or_change_it() {
    let case = Case::new();
    let token = format!("--token={}", AMD.agent_token());
    let write = |taints: &[Value]| {
        let patch = json!({"spec": {"taints": taints}}).to_string();
        let args =
            [&token, "patch", "node/node2", "--dry-run=server", "--type=merge", "-p", &patch];
        try_kubectl(&args, "")
    };
    let usual = taints(AMD);
    let with_startup = [&usual[..], &[json!({"key": STARTUP, "effect": "NoSchedule"})]].concat();
    assert_contains(&write(&with_startup).unwrap_err(), "may change only the taint");

    case.finally(|| AMD.label("polydra.dev/pause.amd-"));
    AMD.label("polydra.dev/pause.amd=true");
    AMD.await_published(0);
    add_startup_taint(&case, AMD);
    AMD.await_problem(STARTUP);
    write(&usual).unwrap();
    for refused in [&with_startup[..], &[]] {
        assert_contains(&write(refused).unwrap_err(), "may change only the taint");
    }
    AMD.label("polydra.dev/pause.amd-");
    await_no_startup_taint(AMD);
    assert_eq!(AMD.published().len(), 8);
}
