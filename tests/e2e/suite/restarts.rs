//! Running pods keep their devices, whatever restarts around them.

use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};

use crate::harness::*;

/// Checks that the pod has its GPU and its libraries, and that a second claim cannot have that GPU.
#[track_caller]
fn assert_keeps_its_device(case: &Case, node: &str, second: &str) {
    assert_eq!(case.usable_gpus("pod"), node);
    assert_contains(&case.sh("pod", "nvidia-smi"), VERSION);
    let second = [case.allocated_claim(second, NVIDIA, NVIDIA.first)];
    assert_contains(&NVIDIA.prepare(&second)[0].error, "is still held by claim pod");
}

#[test]
fn a_pod_outlives_an_agent_sigkill_a_kubelet_restart_and_a_rolling_update() {
    let case = Case::new();
    case.run("pod", NVIDIA.first);
    let container = || case.pod("pod")["status"]["containerStatuses"][0]["containerID"].clone();
    let original = container();

    NVIDIA.kill_agent();
    assert_keeps_its_device(&case, "/dev/nvidia2", "after-sigkill");
    assert_eq!(NVIDIA.sockets().lines().count(), 2, "the killed agent's sockets are gone");

    let wiped = NVIDIA.slices()[0]["metadata"]["uid"].clone();
    NVIDIA.service("restart", "kubelet");
    wait_for(
        "the slice that the kubelet wipes to return",
        || NVIDIA.slices(),
        |slices| slices.len() == 1 && slices[0]["metadata"]["uid"] != wiped,
    );
    case.run("after-kubelet", NVIDIA.second);
    assert_keeps_its_device(&case, "/dev/nvidia2", "after-restart");

    let old_agent = NVIDIA.await_agent()["metadata"]["uid"].clone();
    kubectl(&["-n=polydra", "rollout", "restart", "daemonset/polydra-node"]);
    await_rollout();
    assert_ne!(NVIDIA.await_agent()["metadata"]["uid"], old_agent);
    // This is what frees the rollout if the old agent's readiness flaps at the wrong moment.
    let conditions = || NVIDIA.await_agent()["status"]["conditions"].to_string();
    wait_for("the new agent's mark", conditions, |all| all.contains("polydra.dev/ChecksPassed"));
    case.run("after-update", "nvidia-0000-3a-00-0");
    assert_keeps_its_device(&case, "/dev/nvidia2", "after-rollout");

    assert_eq!(container(), original);
    case.restart_container("pod");
    assert_eq!(case.usable_gpus("pod"), "/dev/nvidia2");
}

#[test]
fn a_pod_gets_the_same_gpu_after_a_reboot_that_empties_the_cdi_directory_and_renumbers_it() {
    let case = Case::new();
    let claim = case.run("pod", NVIDIA.first);
    let id = || {
        case.try_kubectl(
            &["exec", "pod", "--", "bash", "-c", &format!("echo ${}", variable(NVIDIA.first))],
            "",
        )
    };
    let before = id().unwrap();

    assert_contains(&NVIDIA.specs(), &claim.uid);

    // Between its start and the kubelet's, the node is as a reboot leaves it.
    let (config, aside) = (state_dir().join("node1/kubelet.yaml"), state_dir().join("node1/aside"));
    std::fs::rename(&config, &aside).unwrap();
    cluster(&["reboot", NVIDIA.name]);
    wait_until("the node to start", || {
        try_cluster(&["on", NVIDIA.name, "test", "-e", "/run/kubelet.pid"], "").is_ok()
    });
    let specs = NVIDIA.specs();
    nvidia::install(
        &case.hardware(NVIDIA),
        &[Gpu::h100(0x2a, 2), Gpu::h100(0x18, 3)],
        Layout::Host,
        VERSION,
    )
    .unwrap();
    std::fs::rename(&aside, &config).unwrap();
    assert_eq!(specs, "");

    assert_eq!(wait_for("the pod to start again", id, Result::is_ok).unwrap(), before);
    let facts = "cat /var/run/kubernetes.io/dra-device-attributes/resourceclaims/pod/gpu/*.json";
    assert_contains(&case.sh("pod", facts), &before);
    NVIDIA.await_agent();
    assert_keeps_its_device(&case, "/dev/nvidia3", "second");
}

#[test]
fn a_deleted_spec_is_restored_without_a_new_prepare() {
    let case = Case::new();
    let claim = case.run("pod", AMD.first);
    AMD.sh("rm /var/run/cdi/*");
    wait_until("the spec", || AMD.specs().contains(&claim.uid));
    case.restart_container("pod");
    assert_eq!(case.usable_gpus("pod"), "/dev/dri/renderD128");
}

#[test]
fn pods_created_while_the_kubelet_or_the_agent_is_down_run_afterwards() {
    let case = Case::new();
    case.finally(|| AMD.service("start", "kubelet"));
    AMD.service("stop", "kubelet");
    case.start("no-kubelet", AMD.first);
    AMD.service("start", "kubelet");
    case.await_running("no-kubelet");

    case.finally(|| AMD.start_agent());
    AMD.stop_agent();
    case.start_allocated("no-agent", AMD, AMD.second);
    case.await_event("no-agent", "polydra.dev");
    AMD.start_agent();
    case.await_running("no-agent");
    assert_eq!(case.usable_gpus("no-agent"), "/dev/dri/renderD136");
}

#[test]
fn an_agent_whose_sockets_are_deleted_is_restarted() {
    let case = Case::new();
    AMD.sh(&format!("rm {}", AMD.sockets().replace('\n', " ")));
    assert_contains(&AMD.ask_agent("healthz").unwrap_err(), "ServiceUnavailable");
    wait_until("new sockets", || AMD.sockets().lines().count() == 2);
    AMD.await_agent();
    case.run("pod", AMD.first);
}

/// Kubelets 1.34.0 and 1.34.1 deadlock here.
#[test]
#[ignore = "takes 32 minutes"]
fn a_kubelet_connection_that_has_been_idle_still_prepares() {
    let case = Case::new();
    case.run("before", AMD.first);
    let agent = AMD.await_agent()["status"]["containerStatuses"].clone();
    std::thread::sleep(std::time::Duration::from_secs(31 * 60));
    case.run("after", AMD.second);
    assert_eq!(AMD.await_agent()["status"]["containerStatuses"], agent);
}
