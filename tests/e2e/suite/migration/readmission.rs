//! A running pod that a new kubelet refuses to admit again.

use crate::harness::*;

#[test]
fn a_new_kubelet_without_a_plugin_ends_a_running_pod_whose_gpu_then_moves_to_dra() {
    let case = Case::new();
    vendor::reset_afterwards(&case);
    let observer = Observer::start(NVIDIA);
    NVIDIA.label("polydra.dev/mode=device-plugin");
    NVIDIA.await_allocatable(GPU, 8);
    // A new kubelet wants healthy IDs for each container that is not running.
    let mut pod = old_pod("failed", GPU, 1);
    pod["spec"]["initContainers"] = json!([old_container("init", "true", GPU, 1)]);
    case.apply(&pod);
    case.await_running("failed");
    let held = wait_for("its GPU", || NVIDIA.held_by("failed"), |held| held.len() == 1);
    NVIDIA.label("polydra.dev/mode=dra");
    NVIDIA.await_published(7);
    case.start("next", &held[0]);

    NVIDIA.stop_agent();
    NVIDIA.service("restart", "kubelet");
    await_eq(|| case.pod("failed")["status"]["reason"].take(), "UnexpectedAdmissionError");
    NVIDIA.start_agent();
    case.await_running("next");
    observer.assert_no_double_grant();
}
