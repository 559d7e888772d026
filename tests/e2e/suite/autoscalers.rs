//! A node as an autoscaler launches it. No autoscaler runs here.

use crate::classes::class::{Class, await_no_device, rollout};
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
    let tags = || {
        polydra(&["node-group", "h100", "--like=node1", "--for=auto-scaling-group"], "")
            .unwrap_or_default()
    };
    await_contains(tags, "k8s.io/cluster-autoscaler/node-template/resources/nvidia.com/gpu=8");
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

#[test]
fn a_templates_slices_fit_only_a_node_with_its_label_and_count_as_no_device() {
    let case = Case::new();
    NVIDIA.await_published(8);
    let class = Class::create(&case, "grown", rollout("retired", &case.namespace));
    let counts = class.await_counts(&[[8, 8], [8, 8]]);
    let views = || ["devices", "usage", "classes"].map(|command| polydra(&[command], "").unwrap());
    let before = views();
    let print = |more: &[&str]| {
        polydra(&[&["node-group", "h100-x8", "--like", NVIDIA.name], more].concat(), "")
    };
    case.finally(|| drop(kubectl(&["delete", "resourceslices", "-l=polydra.dev/template"])));
    try_kubectl(&["apply", "-f-"], &print(&[]).unwrap()).unwrap();
    let labels = "labels: polydra.dev/mode=dra,polydra.dev/template=h100-x8";
    assert_contains(&print(&["--for=cluster-api"]).unwrap(), labels);
    let tag = "k8s.io_cluster-autoscaler_node-template_label_polydra.dev_template=h100-x8";
    assert_contains(&print(&["--for=scale-set"]).unwrap(), tag);

    case.start_with("all", of_class("grown", 8));
    case.await_running("all");
    case.start_with("more", of_class("grown", 1));
    await_no_device(&case, "more");
    class.await_counts(&[[8, 0], [8, 8]]);
    let report = polydra(&["doctor"], "").unwrap_or_else(|report| report);
    assert!(!report.contains("template"), "{report}");

    // The scheduler's own code is what an autoscaler runs on its template. Were a real node given
    // the label by mistake, its agent would refuse devices that it does not have.
    case.finally(|| AMD.label("polydra.dev/template-"));
    AMD.label("polydra.dev/template=h100-x8");
    case.await_event("more", "Failed to prepare");
    let result = &case.get("resourceclaim/more")["status"]["allocation"]["devices"]["results"][0];
    assert_eq!(result["pool"], "template/h100-x8");
    AMD.label("polydra.dev/template-");
    ["more", "all"].into_iter().for_each(|pod| case.end(pod));
    assert_eq!(class.await_counts(&[[8, 8], [8, 8]])["implementations"], counts["implementations"]);
    await_eq(views, before);

    case.finally(|| drop(polydra(&["uncordon", NVIDIA.name, NVIDIA.first], "")));
    polydra(&["cordon", NVIDIA.name, NVIDIA.first], "").unwrap();
    assert_contains(&print(&[]).unwrap_err(), "is out of service");
}
