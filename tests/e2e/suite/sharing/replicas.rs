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

/// The next agent would take its key in the node's status for a rival's.
fn forget_the_renamed_resource() {
    NVIDIA.stop_agent();
    NVIDIA.service("stop", "kubelet");
    NVIDIA.sh("rm -f /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint");
    let gone = json!({SHARED: null});
    let patch = json!({"status": {"capacity": gone, "allocatable": gone}}).to_string();
    kubectl(&["patch", "node", NVIDIA.name, "--subresource=status", "--type=merge", "-p", &patch]);
    NVIDIA.service("start", "kubelet");
}

#[test]
fn two_namespaces_share_a_gpu_and_a_new_config_waits_for_their_pods() {
    let case = Case::new();
    let other = Case::new();
    vendor::reset_afterwards(&case);
    case.finally(forget_the_renamed_resource);
    // The other case is dropped first, and waits for an empty ledger.
    let namespace = case.namespace.clone();
    other.finally(move || drop(try_kubectl(&["-n", &namespace, "delete", "pods", "--all"], "")));
    case.configure("sharing: [{devices: {vendor: nvidia}, by: shares, shares: 2}]");
    NVIDIA.label("polydra.dev/mode=device-plugin");
    NVIDIA.await_allocatable(GPU, 16);

    // Seven replicas are seven GPUs, and the next pod gets the eighth.
    let seven = case.run_old("seven", GPU, 7);
    assert_eq!(seven.split(' ').count(), 7, "{seven}");
    let gpu = case.run_old("first", GPU, 1);
    assert!(!seven.contains(&gpu), "{gpu} is among {seven}");
    assert_eq!(case.sh("first", SHARE), "0.5");
    assert_eq!(case.sh("first", "echo $XLA_PYTHON_CLIENT_MEM_FRACTION"), "0.5");
    assert_contains(&other.run_old("eight", GPU, 8), &gpu);
    let shown = wait_for("its share", || shares_of("first"), |shares| shares.len() == 1);
    assert_eq!(shown, [json!({"unit": "shares", "amount": 1, "total": 2, "replica": 0})]);
    assert_eq!(NVIDIA.amount("allocatable", GPU), Some(16));
    case.end("seven");
    other.end("eight");

    // The one GPU that is still held has no thirds to give, and its pod's ID stays listed.
    case.configure(&time_slicing("renameByDefault: true, failRequestsGreaterThanOne: true,", 3));
    NVIDIA.await_allocatable(SHARED, 21);
    assert_eq!([SHARED, GPU].map(|name| NVIDIA.amount("capacity", name)), [Some(24), Some(1)]);
    wait_for("the label", || vendor_label("replicas"), |replicas| replicas == "3");
    other.apply(&old_pod("greedy", SHARED, 2));
    other.await_event("greedy", "only 1 of nvidia.com/gpu.shared");
    assert_ne!(other.run_old("third", SHARED, 1), gpu);
    case.restart_container("first");
    assert_eq!((case.usable_gpus("first"), case.sh("first", SHARE)), (gpu, "0.5".into()));

    case.end("first");
    NVIDIA.await_allocatable(SHARED, 24);
}

#[test]
fn a_time_sliced_node_goes_there_and_back_and_its_pod_notices_nothing() {
    let case = Case::new();
    Plugin { by_operator: true, replicas: Some(2), ..Plugin::default() }.install(&case);
    let gpu = case.run_old("theirs", GPU, 1);
    let container = container_of(&case, "theirs");

    let refusals = || NVIDIA.status()["families"][0]["refusals"].clone();
    let refusal = text(&wait_for("the refusal", refusals, |all| all[0].is_string())[0]);
    case.configure(&refusal[refusal.find("settings:").unwrap()..]);
    wait_for("no refusal", refusals, |all| all[0].is_null());

    guide_step("takeover", NVIDIA);
    NVIDIA.await_allocatable(GPU, 16);
    assert_eq!(shares_of("theirs")[0]["total"], 2);
    wait_for("the label", || vendor_label("sharing-strategy"), |label| label == "time-slicing");
    assert_contains(&text(&vendor_label("product")), "-SHARED");
    // The vendor's pod has left its GPU's other replica free.
    assert_contains(&case.run_old("ours", GPU, 8), &gpu);
    assert!(case.is_ours("ours"));
    case.end("ours");

    guide_step("to-dra", NVIDIA);
    wait_for("the free GPUs to move", || NVIDIA.served_by("DRA"), |devices| devices.len() == 7);
    let held = NVIDIA.held_by("theirs").remove(0);
    assert!(!NVIDIA.published().iter().any(|name| name.starts_with(&held)));
    case.start_with("claim", some(1, "a.vendor == 'nvidia' && a.shared"));
    case.await_running("claim");
    assert_ne!(case.usable_gpus("claim"), gpu);
    assert_eq!(case.sh("claim", SHARE), "0.5");
    case.end("claim");

    guide_step("hand-back", NVIDIA);
    NVIDIA.await_allocatable(GPU, 16);
    assert_eq!((container_of(&case, "theirs"), case.usable_gpus("theirs")), (container, gpu));
}
