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
    set_faults(&rig.node.tree, "nvmlInit 9\n").unwrap();
    rig.kubelet.is_stalled.send_replace(true);
    rig.node.start(None);
    rig.await_problem("driver has not answered");

    set_faults(&rig.node.tree, "").unwrap();
    rig.prompt();
    rig.await_problem("have not reached the scheduler");
    assert!(rig.cluster.has_taint(STARTUP));
    rig.kubelet.is_stalled.send_replace(false);
    rig.await_taint(STARTUP, false);
    assert_eq!(rig.cluster.node()["status"]["allocatable"][RESOURCE], "1");
    assert!(rig.cluster.has_taint("example.com/other"));
}

#[test]
fn a_node_without_accelerators_loses_the_start_up_taint_once_karpenter_has_registered_it() {
    let mut rig = Rig::new(&[]);
    rig.node.tree.remove("proc/driver/nvidia").unwrap();
    taint(&rig, &[STARTUP, "karpenter.sh/unregistered"]);
    rig.node.start(None);
    let log = || std::fs::read_to_string(rig.node.path("log")).unwrap();
    wait_for("the agent to wait", log, |log| log.contains("waiting for Karpenter"));
    assert!(!rig.node.path(PLUGIN_DIR).join("serving.json").exists());
    taint(&rig, &[STARTUP]);
    rig.await_taint(STARTUP, false);
}

#[test]
fn hardware_without_its_kernel_driver_keeps_the_start_up_taint_until_its_family_is_turned_off() {
    let mut rig = Rig::new(&[]);
    polydra_sim::build("mi300x-x8", rig.node.tree.root()).unwrap();
    for function in std::fs::read_dir(rig.node.tree.path("sys/bus/pci/devices")).unwrap() {
        // Both of these name the driver.
        let dir = function.unwrap().path();
        drop(["driver", "uevent"].map(|name| std::fs::remove_file(dir.join(name))));
    }
    rig.node.tree.remove("sys/class/kfd").unwrap();
    taint(&rig, &[STARTUP]);
    rig.node.start(None);
    rig.await_problem("its amd devices have no working driver");
    assert!(rig.cluster.has_taint(STARTUP));

    rig.node.stop();
    rig.node.configure("families: {amd: false}");
    rig.node.start(None);
    rig.await_taint(STARTUP, false);
}

#[test]
fn on_a_node_that_is_left_to_the_vendor_the_start_up_taint_waits_for_the_vendors_count() {
    let mut rig = Rig::new(&[h100()]);
    rig.cluster.label("polydra.dev/takeover.nvidia", Value::Null);
    let _vendor = rig.vendor_plugin("nvidia-gpu.sock");
    taint(&rig, &[STARTUP]);
    rig.node.start(None);
    rig.await_problem("not yet offered by their vendor's driver");
    assert!(rig.cluster.has_taint(STARTUP));
    rig.cluster.patch_node(&json!({"status": {"allocatable": {RESOURCE: "1"}}}));
    rig.await_taint(STARTUP, false);
}
