//! The taint that a new node starts with.

use polydra_sim::nvidia::set_faults;

use super::*;

const STARTUP: &str = "startup-taint.cluster-autoscaler.kubernetes.io/polydra";

fn taint(rig: &Rig, keys: &[&str]) {
    let taints = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"}));
    rig.cluster.patch_node(&json!({"spec": {"taints": Value::from_iter(taints)}}));
}

#[test]
fn the_start_up_taint_waits_for_the_driver_and_then_for_the_kubelets_count() {
    let mut rig = Rig::new(&[h100()]);
    taint(&rig, &[STARTUP, "example.com/other"]);
    set_faults(&rig.bench.tree, "nvmlInit 9\n").unwrap();
    rig.kubelet.is_stalled.send_replace(true);
    rig.bench.start(None);
    rig.await_problem("driver has not answered");

    set_faults(&rig.bench.tree, "").unwrap();
    rig.prompt();
    rig.await_problem("have not reached the scheduler");
    assert!(rig.cluster.has_taint(STARTUP));
    rig.kubelet.is_stalled.send_replace(false);
    rig.await_taint(STARTUP, false);
    assert_eq!(rig.cluster.state().node["status"]["allocatable"][RESOURCE], "1");
    assert!(rig.cluster.has_taint("example.com/other"));
}

#[test]
fn a_node_without_accelerators_loses_the_start_up_taint_once_karpenter_has_registered_it() {
    let mut rig = Rig::new(&[]);
    rig.bench.tree.remove("proc/driver/nvidia").unwrap();
    taint(&rig, &[STARTUP, "karpenter.sh/unregistered"]);
    rig.bench.start(None);
    let log = || std::fs::read_to_string(rig.bench.path("log")).unwrap();
    wait_for("the agent to wait", log, |log| log.contains("waiting for Karpenter"));
    assert!(!rig.bench.path(PLUGIN_DIR).join("serving.json").exists());
    taint(&rig, &[STARTUP]);
    rig.await_taint(STARTUP, false);
}
