//! What the cluster or a node lacks.

use std::fs;

use crate::harness::*;

fn set_cdi(is_on: bool) {
    let path = state_dir().join(NVIDIA.name).join("containerd.toml");
    let [from, to] = [!is_on, is_on].map(|value| format!("enable_cdi = {value}"));
    fs::write(&path, fs::read_to_string(&path).unwrap().replace(&from, &to)).unwrap();
    NVIDIA.service("restart", "containerd");
}

#[test]
fn without_cdi_a_pod_gets_plain_nodes_and_mounts_and_the_status_says_so() {
    let case = Case::new();
    case.finally(|| {
        set_cdi(true);
        wait_for("no problem", || NVIDIA.status()["problems"].clone(), |all| *all == json!([]));
    });
    set_cdi(false);
    NVIDIA.await_problem("CDI");
    NVIDIA.await_agent();
    let gpu = case.run_old("pod", GPU, 1);
    assert!(gpu.starts_with("/dev/nvidia") && !gpu.contains(' '), "{gpu}");
    assert!(case.is_ours("pod"));
    // It runs only if the loader finds the driver's library, for which there is no hook here.
    assert_contains(&case.sh("pod", "nvidia-smi"), &format!("GPU 0: {gpu}"));
    case.restart_container("pod");
    assert_eq!(case.usable_gpus("pod"), gpu);
}

#[test]
fn asking_for_dra_is_refused_before_anything_changes() {
    let case = Case::new();
    NVIDIA.await_allocatable(GPU, 8);
    let labels = NVIDIA.polydra_labels();
    let asked = polydra(&["migrate", "--to", "dra", NVIDIA.name, "--yes", "--force"], "");
    assert_contains(&asked.unwrap_err(), "DRA");
    assert_eq!(NVIDIA.polydra_labels(), labels);

    case.finally(|| NVIDIA.label("polydra.dev/mode-"));
    NVIDIA.label("polydra.dev/mode=dra");
    NVIDIA.await_problem("DRA");
    let status = NVIDIA.status();
    assert_eq!([&status["mode"], &status["migrating"]], [&json!("device-plugin"), &json!(false)]);
    assert_eq!(case.run_old("pod", GPU, 8).matches("/dev/nvidia").count(), 8);
}
