//! A pod under MPS, with the chart's supervisor and the stand-in daemon.

use polydra_sim::nvidia::mps::{self, ComputeMode};

use crate::harness::vendor::Plugin;
use crate::harness::*;

const ASK: &str =
    "echo get_default_active_thread_percentage | nvidia-cuda-mps-control 2>&1 || true";

fn supervisors() -> Vec<Value> {
    items(&["pods", "-n=polydra", "-l=app.kubernetes.io/component=services"])
}

#[test]
fn a_pods_daemon_outlives_the_agent_and_comes_back_when_it_is_killed() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    mps::install(&tree).unwrap();
    assert!(supervisors().is_empty());
    case.configure(
        "sharing: [{devices: {vendor: nvidia}, by: shares, shares: 4, limitCompute: true}]",
    );
    NVIDIA.await_published(32);
    let is_up = |pods: &Vec<Value>| pods.len() == 1 && is_ready(&pods[0]);
    let supervisor = wait_for("one supervisor", supervisors, is_up).remove(0);
    case.start_with("client", any_form_of(NVIDIA.first));
    case.await_running("client");
    let bus = u8::from_str_radix(NVIDIA.first.split('-').nth(2).unwrap(), 16).unwrap();
    assert_eq!(case.sh("client", ASK), "25.0");
    assert_eq!(mps::compute_mode(&tree, bus), ComputeMode::Exclusive);
    let files = "echo /dev/shm/cuda.*; : 2>&1 >/run/nvidia-mps/link || true";
    let files = case.sh("client", files);
    assert!(files.contains("/cuda.shm.") && files.contains("Read-only"), "{files}");

    let first = mps::processes(&tree);
    NVIDIA.kill_agent();
    assert_eq!(mps::processes(&tree), first);

    // The runtime ends the daemon with the supervisor, and the pod's mounts reach the next one.
    NVIDIA.kill_container(&supervisor["status"]["containerStatuses"][0]);
    let is_new =
        |now: &[Vec<_>; 2]| now.iter().zip(&first).all(|(now, was)| now.len() == 1 && now != was);
    wait_for("one new daemon and server", || mps::processes(&tree), is_new);
    assert_eq!(case.sh("client", ASK), "25.0");

    case.end("client");
    wait_for(
        "the usual mode",
        || mps::compute_mode(&tree, bus),
        |mode| *mode == ComputeMode::Default,
    );
    assert_eq!(mps::processes(&tree).map(|all| all.len()), [0, 0]);
    case.configure("");
    wait_for("no supervisor", supervisors, Vec::is_empty);
}

#[test]
fn a_node_under_mps_is_taken_over_and_its_last_pod_leaves_nothing() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    mps::install(&tree).unwrap();
    Plugin { by_operator: true, replicas: Some(2), ..Plugin::default() }.install(&case);
    case.finally(|| NVIDIA.label("nvidia.com/mps.capable-"));
    NVIDIA.label("nvidia.com/mps.capable=true");
    let refusals = || NVIDIA.family_status()["refusals"].clone();
    let has_advice = |all: &Value| all.to_string().contains("{mps: ");
    let all = wait_for("the advice", refusals, has_advice);
    let advice = text(all.as_array().unwrap().iter().find(|one| has_advice(one)).unwrap());
    case.configure(&advice[advice.find("settings:").unwrap()..]);
    wait_for("no refusal", refusals, |all| all[0].is_null());
    guide_step("takeover", NVIDIA);

    case.run_old("client", GPU, 1);
    assert_eq!(case.sh("client", ASK), "50.0");
    case.end("client");
    wait_for("no daemon", || mps::processes(&tree), |all| all.iter().all(Vec::is_empty));
    // Other tests leave notes of MIG instances in this directory, which last until a reboot.
    let journal = || {
        let files = NVIDIA.plugin_path("hardware").read_dir().unwrap().flatten();
        let names = files.map(|file| file.file_name().into_string().unwrap());
        Vec::from_iter(names.filter(|name| name.ends_with(".json") || name.ends_with(".service")))
    };
    wait_for("an empty journal", journal, Vec::is_empty);
}
