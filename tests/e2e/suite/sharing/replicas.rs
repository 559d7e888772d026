//! Shared devices through the device plugin, and a takeover of a time-sliced node.

use crate::harness::vendor::{self, Plugin};
use crate::harness::*;

const SHARED: &str = "nvidia.com/gpu.shared";
const SHARE: &str = "for name in ${!POLYDRA_SHARE_*}; do echo ${!name}; done";

fn time_slicing(options: &str, replicas: usize) -> String {
    let slicing = format!("{{{options} resources: [{{name: {GPU}, replicas: {replicas}}}]}}");
    let file = json!(format!("version: v1\nsharing:\n  timeSlicing: {slicing}\n"));
    format!("settings: {{nvidia: {{devicePluginConfig: {file}}}}}")
}

fn vendor_label(name: &str) -> Value {
    get(&["node", NVIDIA.name])["metadata"]["labels"][format!("{GPU}.{name}")].clone()
}

/// What the node's status says that the pod has.
fn shares_of(pod: &str) -> Vec<Value> {
    let devices = NVIDIA.status()["devices"].as_array().cloned().unwrap_or_default();
    let holders = devices.iter().filter_map(|device| device["holders"].as_array()).flatten();
    holders.filter(|holder| holder["pod"] == pod).map(|holder| holder["share"].clone()).collect()
}

fn container_of(case: &Case, pod: &str) -> Value {
    case.pod(pod)["status"]["containerStatuses"][0]["containerID"].clone()
}

/// The next agent would take this resource in the Node's status for a sign of a vendor's plugin.
fn forget_the_renamed_resource(namespaces: &[String]) {
    for namespace in namespaces {
        kubectl(&["-n", namespace, "delete", "pods", "--all"]);
    }
    wait_for("an empty ledger", || NVIDIA.held(), Vec::is_empty);
    NVIDIA.stop_agent();
    NVIDIA.service("stop", "kubelet");
    NVIDIA.sh("rm -f /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint");
    let gone = json!({SHARED: null});
    let patch = json!({"status": {"capacity": gone, "allocatable": gone}}).to_string();
    kubectl(&["patch", "node", NVIDIA.name, "--subresource=status", "--type=merge", "-p", &patch]);
    NVIDIA.service("start", "kubelet");
}

/// These steps are one test, since each change of a node's counts takes the kubelet ten seconds.
#[test]
fn a_time_sliced_node_is_taken_over_reconfigured_and_handed_back_under_a_running_pod() {
    let other = Case::new();
    let case = Case::new();
    Plugin { by_operator: true, replicas: Some(2), ..Plugin::default() }.install(&case);
    // The node is reset only once its pods have ended.
    let namespace = other.namespace.clone();
    case.finally(move || drop(try_kubectl(&["-n", &namespace, "delete", "pods", "--all"], "")));
    let gpu = case.run_old("theirs", GPU, 1);
    let container = container_of(&case, "theirs");

    let refusals = || NVIDIA.family_status()["refusals"].clone();
    let refusal = text(&wait_for("the refusal", refusals, |all| all[0].is_string())[0]);
    case.configure(&refusal[refusal.find("settings:").unwrap()..]);
    wait_for("no refusal", refusals, |all| all[0].is_null());
    guide_step("takeover", NVIDIA);
    NVIDIA.await_allocatable(GPU, 16);
    wait_for("the label", || vendor_label("sharing-strategy"), |label| label == "time-slicing");
    await_contains(|| vendor_label("product").to_string(), "-SHARED");

    // Pods spread, and a replica leaves its sibling free for another namespace.
    assert_ne!(case.run_old("ours", GPU, 1), gpu);
    assert_eq!(case.sh("ours", SHARE), "0.5");
    assert_eq!(other.run_old("eight", GPU, 8).split(' ').count(), 8);
    let shown = wait_for("its share", || shares_of("ours"), |shares| shares.len() == 1);
    assert_eq!(shown, [json!({"unit": "shares", "amount": 1, "total": 2, "replica": 0})]);
    assert_eq!(shares_of("theirs")[0]["total"], 2);

    // A GPU has thirds to give only once its last half has ended.
    case.configure("sharing: [{devices: {vendor: nvidia}, by: shares, shares: 3}]");
    other.end("eight");
    NVIDIA.await_allocatable(GPU, 18);
    await_eq(|| NVIDIA.amount("capacity", GPU), Some(24));
    case.end("ours");

    guide_step("to-dra", NVIDIA);
    wait_for("the free GPUs to move", || NVIDIA.served_by("DRA"), |devices| devices.len() == 7);
    case.start_with("claim", some(1, "a.vendor == 'nvidia' && a.shared"));
    case.await_running("claim");
    assert_eq!(case.sh("claim", "echo $XLA_PYTHON_CLIENT_MEM_FRACTION"), "0.3333");
    let held = NVIDIA.held_by("theirs").remove(0);
    assert!(!NVIDIA.published().iter().any(|name| name.starts_with(&held)));
    case.end("claim");

    guide_step("hand-back", NVIDIA);
    NVIDIA.await_allocatable(GPU, 16);
    assert_eq!((container_of(&case, "theirs"), case.usable_gpus("theirs")), (container, gpu));
}

#[test]
#[ignore = "takes 2 minutes"]
fn a_renamed_resource_waits_for_the_pods_of_the_old_name() {
    let other = Case::new();
    let case = Case::new();
    vendor::reset_afterwards(&case);
    let namespaces = [case.namespace.clone(), other.namespace.clone()];
    case.finally(move || forget_the_renamed_resource(&namespaces));
    case.configure(&time_slicing("", 3));
    NVIDIA.label("polydra.dev/mode=device-plugin");
    NVIDIA.await_allocatable(GPU, 24);
    let gpu = case.run_old("first", GPU, 1);

    case.configure(&time_slicing("renameByDefault: true, failRequestsGreaterThanOne: true,", 3));
    NVIDIA.await_allocatable(SHARED, 21);
    let listed = || [SHARED, GPU].map(|name| NVIDIA.amount("capacity", name));
    wait_for("the held ID beside the new ones", listed, |all| *all == [Some(24), Some(1)]);
    other.apply(&old_pod("greedy", SHARED, 2));
    other.await_event("greedy", "only 1 of nvidia.com/gpu.shared");
    assert_ne!(other.run_old("second", SHARED, 1), gpu);
    case.restart_container("first");
    assert_eq!((case.usable_gpus("first"), case.sh("first", SHARE)), (gpu, "0.333333".into()));

    case.end("first");
    NVIDIA.await_allocatable(SHARED, 24);
}
