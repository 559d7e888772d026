//! The mode label, and old manifests once a node is on DRA.

use std::time::Duration;

use polydra_test_support::Wait;

use crate::harness::vendor::{self, Plugin};
use crate::harness::*;

#[test]
fn a_held_gpu_moves_when_its_pod_ends_and_an_unknown_label_or_none_changes_nothing() {
    let case = Case::new();
    vendor::reset_afterwards(&case);
    let observer = Observer::start(NVIDIA);
    case.run("claim", NVIDIA.first);

    NVIDIA.label("polydra.dev/mode=device-plugin");
    // Until then, the scheduler would give the pod its GPUs through DRA.
    NVIDIA.await_allocatable(GPU, 7);
    case.run_old("most", GPU, 7);
    await_eq(|| NVIDIA.served_by("DRA"), [NVIDIA.first]);
    case.apply(&old_pod("last", GPU, 1));
    case.await_event("last", "Insufficient nvidia.com/gpu");
    case.end("claim");
    case.await_running("last");
    assert_eq!(case.usable_gpus("last"), "/dev/nvidia2");
    case.end("most");

    // A fresh node would choose DRA here, as would one that forgot its mode.
    NVIDIA.label("polydra.dev/mode=plugin");
    NVIDIA.await_problem("polydra.dev/mode");
    NVIDIA.kill_agent();
    // An agent is ready before it has registered, and until then the kubelet would fail the pod.
    await_contains(|| NVIDIA.agent_log(), "registered the device plugin");
    case.run_old("mislabelled", GPU, 1);
    NVIDIA.label("polydra.dev/mode-");
    let status =
        wait_for("no problem", || NVIDIA.status(), |status| status["problems"] == json!([]));
    assert_eq!(status["mode"], "device-plugin");
    case.run_old("unlabelled", GPU, 1);
    assert_eq!(NVIDIA.published(), [""; 0]);
    observer.assert_no_double_grant();
}

#[test]
fn an_old_manifest_on_dra_holds_up_the_move_back_and_no_other_joins_it() {
    let case = Case::new();
    vendor::reset_afterwards(&case);
    case.run_old("through-dra", GPU, 1);
    NVIDIA.label("polydra.dev/mode=device-plugin");
    NVIDIA.await_problem("through-dra");
    let unserved = || NVIDIA.family_status()["unservedResources"].to_string();
    wait_for("the cause", unserved, |causes| causes.contains("waiting to move"));
    wait_until("the offer to end", || NVIDIA.offered_as(GPU) == 0);
    case.apply(&old_pod("next", GPU, 1));
    case.await_event("next", "cannot allocate all claims");
    case.end("through-dra");
    case.await_running("next");
    assert_contains(&case.sh("next", "env"), "POLYDRA_SERVED_BY=device-plugin");

    // Only a 1.34 node must wait for the kubelet to forget the resource.
    NVIDIA.label("polydra.dev/mode=dra");
    NVIDIA.await_published(7);
    NVIDIA.await_allocatable(GPU, 0);
    if *MINOR < 35 {
        wait_for("the cause", unserved, |causes| causes.contains("five minutes"));
    } else {
        wait_for("no cause", unserved, |causes| causes == "{}");
        assert_ne!(case.run_old("at-once", GPU, 1), case.usable_gpus("next"));
    }
}

#[test]
fn a_newer_class_of_another_driver_shows_among_the_unserved_resources() {
    let case = Case::new();
    let unserved = || NVIDIA.family_status()["unservedResources"].to_string();
    wait_for("no cause", unserved, |causes| causes == "{}");
    let selectors = json!([{"cel": {"expression": "device.driver == 'gpu.example.com'"}}]);
    let spec = json!({"extendedResourceName": GPU, "selectors": selectors});
    case.apply_globally(&resource("DeviceClass", "a.example.com", spec));
    wait_for("the other class", unserved, |causes| causes.contains("a.example.com"));
}

#[test]
#[ignore = "takes 7 minutes"]
fn the_first_old_manifest_after_the_last_gpu_has_moved_runs_through_dra() {
    let case = Case::new();
    Plugin { by_operator: true, ..Plugin::default() }.install(&case);
    case.run_old("theirs", GPU, 1);
    guide_step("operator-takeover", NVIDIA);
    case.run_old("ours", GPU, 1);
    guide_step("to-dra", NVIDIA);
    case.kubectl(&["delete", "pod/theirs", "pod/ours"]);
    NVIDIA.await_published(8);

    // The kubelet keeps a stopped plugin's resource for five minutes.
    let wait = Wait::up_to(Duration::from_secs(7 * 60)).every(Duration::from_secs(1));
    wait.for_value(
        "the key to leave the status",
        || NVIDIA.amount("capacity", GPU),
        Option::is_none,
    );
    for pod in ["first", "after-a-restart"] {
        let gpu = case.run_old(pod, GPU, 1);
        assert!(gpu.starts_with("/dev/nvidia") && !gpu.contains(' '), "{gpu}");
        let claim = &case.pod(pod)["status"]["extendedResourceClaimStatus"]["resourceClaimName"];
        let claim = case.get(&format!("resourceclaim/{}", text(claim)));
        assert!(NVIDIA.held().contains(&text(&claim["metadata"]["uid"])));
        assert_eq!(NVIDIA.amount("allocatable", GPU), None);
        case.end(pod);
        NVIDIA.restart_kubelet();
    }
    await_eq(|| NVIDIA.await_family("Served")["unservedResources"].take(), json!({}));
}
