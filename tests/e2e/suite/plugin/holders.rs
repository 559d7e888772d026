//! Holders that the kubelet does not list, or has lost count of.

use std::time::Duration;

use polydra_proto::device_plugin::device_plugin_client::DevicePluginClient;
use polydra_proto::device_plugin::{AllocateRequest, ContainerAllocateRequest};

use crate::harness::*;

#[test]
fn an_ordinary_init_container_holds_its_gpus_and_passes_them_on() {
    let case = Case::new();
    NVIDIA.await_allocatable(GPU, 8);
    let observer = Observer::start(NVIDIA);
    let mut pod = old_pod("pod", GPU, 1);
    let script = "echo /dev/nvidia[0-9]*; until [[ -e /tmp/done ]]; do sleep 0.2; done";
    pod["spec"]["initContainers"] = json!([old_container("init", script, GPU, 2)]);
    case.apply(&pod);
    wait_until("the init container", || observer.count("pod") == 1);
    let held = wait_for("its GPUs", || NVIDIA.held_by("pod"), |held| held.len() == 2);

    // The wait is longer than a ledger record outlives its pod.
    case.run_old("rest", GPU, 6);
    std::thread::sleep(Duration::from_secs(10));
    assert_eq!(NVIDIA.held_by("pod"), held);

    // The kubelet named one of these IDs in two calls.
    case.kubectl(&["exec", "pod", "-c=init", "--", "bash", "-c", ": >/tmp/done"]);
    case.await_running("pod");
    let gpu = case.usable_gpus("pod");
    assert!(case.kubectl(&["logs", "pod", "-c=init"]).split(' ').any(|had| had == gpu), "{gpu}");
    observer.assert_no_double_grant();
}

#[test]
fn a_force_deleted_pod_keeps_its_gpus_for_as_long_as_it_runs() {
    let case = Case::new();
    NVIDIA.await_allocatable(GPU, 8);
    let observer = Observer::start(NVIDIA);
    let mut pod = old_pod("stubborn", GPU, 8);
    pod["spec"]["containers"][0]["command"] = json!(["sleep", "infinity"]);
    pod["spec"]["terminationGracePeriodSeconds"] = 300.into();
    case.apply(&pod);
    case.await_running("stubborn");
    let container = case.pod("stubborn")["status"]["containerStatuses"][0].clone();
    case.kubectl(&["delete", "pod/stubborn", "--force", "--grace-period=0"]);

    // This pod comes before the Node's status can say that the GPUs are held, and the next one
    // after.
    let mut early = old_pod("early", GPU, 1);
    early["spec"]["nodeName"] = NVIDIA.name.into();
    case.apply(&early);
    let phase = || case.pod("early")["status"]["phase"].clone();
    assert_eq!(wait_for("its admission", phase, |phase| phase != "Pending"), "Failed");
    NVIDIA.await_allocatable(GPU, 0);
    case.apply(&old_pod("patient", GPU, 1));
    case.await_event("patient", "0/2 nodes are available");

    NVIDIA.kill_container(&container);
    case.await_running("patient");
    observer.assert_no_double_grant();
    NVIDIA.await_allocatable(GPU, 8);
}

/// Under churn the kubelet now and then picks an ID twice. It cannot be made to, so the test calls.
#[test]
fn a_gpu_of_a_pod_that_has_yet_to_start_is_not_given_out_again() {
    let case = Case::new();
    NVIDIA.await_allocatable(GPU, 8);
    let mut pod = old_pod("pod", GPU, 1);
    pod["spec"]["volumes"] = json!([{"name": "absent", "configMap": {"name": "absent"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "absent", "mountPath": "/a"}]);
    case.apply(&pod);
    let held = wait_for("its GPU", || NVIDIA.held_by("pod"), |held| held.len() == 1);

    let device_ids = vec![text(&NVIDIA.device_status(&held[0])["attributes"]["id"])];
    let request =
        AllocateRequest { container_requests: vec![ContainerAllocateRequest { device_ids }] };
    let socket = NVIDIA.path(&NVIDIA.sh("echo /var/lib/kubelet/device-plugins/polydra*"));
    let answer = block_on(async {
        let channel = polydra_proto::connect(&socket).await.unwrap();
        DevicePluginClient::new(channel).allocate(request).await
    });
    assert_contains(answer.unwrap_err().message(), "is still in another pod");
}
