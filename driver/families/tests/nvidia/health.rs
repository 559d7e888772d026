//! The states in which NVIDIA says that a GPU cannot be used.

use std::time::Duration;

use polydra_sim::nvidia::{self, Gpu};

use crate::nvidia::with_gpus;
use crate::*;

/// The codes of the problems of a GPU in a clique that has these readings, and whether it keeps its
/// `fabric`.
fn with_readings(tree: &Tree, readings: &str) -> (String, bool) {
    let lines = readings.split(", ").chain(["clique 7"]).map(|line| format!("01:00.0 {line}\n"));
    nvidia::set_readings(tree, &lines.collect::<String>()).unwrap();
    let found = Found::on(tree);
    let messages = found.0["problems"]
        .as_array()
        .unwrap()
        .iter()
        .map(|problem| problem["message"].as_str().unwrap());
    let codes: String =
        messages.map(|message| message.rsplit('(').next().unwrap().trim_end_matches(')')).collect();
    assert_eq!(found.unhealthy().is_empty(), codes.is_empty(), "{readings}");
    if codes.starts_with("fabric") {
        found.assert_problem("fabric manager");
    }
    (codes, found.column("fabric")[0].is_string())
}

#[test]
fn a_gpu_is_offered_only_while_its_fabric_works() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0)]);
    for (readings, code, has_fabric) in [
        ("fabric-state 0, fabric-status 999", "", false),
        ("fabric-state 1", "fabric-not-ready", false),
        ("fabric-state 2", "fabric-not-ready", false),
        ("fabric-status 23", "fabric-failed", false),
        ("fabric-status 3", "", false),
        ("fabric-summary 2", "fabric-unhealthy", false),
        // These masks have a broken route, no partition, a route in recovery, and all well.
        ("fabric-health 16", "fabric-unhealthy", false),
        ("fabric-health 1024", "fabric-unhealthy", false),
        ("fabric-health 4", "", true),
        ("fabric-health 426, fabric-summary 1", "", true),
        ("fabric-health 1, fabric-summary 3", "", true),
    ] {
        assert_eq!(with_readings(&tree, readings), (code.into(), has_fabric), "{readings}");
    }

    nvidia::set_faults(&tree, "nvmlDeviceGetGpuFabricInfoV 13").unwrap();
    assert_eq!(with_readings(&tree, "fabric-state 2").0, "fabric-not-ready");
    assert!(
        Found::configured(&tree, "health: [{ignore: [fabric-not-ready]}]").unhealthy().is_empty()
    );
    assert_eq!(with_readings(&tree, "fabric-state 3"), (String::new(), true));
    nvidia::set_faults(&tree, "nvmlDeviceGetGpuFabricInfoV 999").unwrap();
    Found::on(&tree).assert_problem("NVML cannot read its NVLink fabric");
}

#[test]
fn a_board_that_still_registers_with_its_switches_has_no_gpu_in_a_slice() {
    let (_dir, tree) = simulate("h100x8");
    nvidia::set_readings(&tree, "00.0 fabric-state 2").unwrap();
    assert_eq!(Found::on(&tree).unhealthy().len(), 8);
    assert!(!stdout(tree.root(), &["-o=slices"]).contains("nvidia-0000"));
}

#[test]
fn an_a100_waits_for_the_fabric_manager_that_the_kernel_module_waits_for() {
    let (_dir, tree) = with_gpus(&[Gpu::a100(1, 0, None), Gpu::l4(2, 1)]);
    let unhealthy_at = |status| {
        nvidia::set_fabric_manager(&tree, status).unwrap();
        Found::on(&tree).unhealthy()
    };
    assert_eq!([1, 4, 3, 2].map(unhealthy_at), [vec![], vec![], vec![0], vec![0]]);
    Found::on(&tree).assert_problem("check that the fabric manager runs");
}

#[test]
fn bad_memory_that_is_still_in_use_needs_a_reset() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0)]);
    assert_eq!(with_readings(&tree, "remap-pending 1").0, "row-remap-pending");
    let (_dir, tree) = with_gpus(&[Gpu { capability: "7.5", ..Gpu::l4(1, 0) }]);
    assert_eq!(with_readings(&tree, "retirement-pending 1").0, "page-retirement-pending");
}

#[test]
fn each_recovery_action_has_its_own_advice() {
    let (_dir, tree) = simulate("h100x8");
    let buses = Found::on(&tree).column("resource.kubernetes.io/pciBusID");
    let lines = buses
        .iter()
        .enumerate()
        .map(|(action, bus)| format!("{} recovery-action {action}\n", bus.as_str().unwrap()));
    nvidia::set_readings(&tree, &lines.collect::<String>()).unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.unhealthy(), [1, 2, 3, 4, 5, 6, 7]);
    let endings = [
        "for a reset",
        "the node",
        "traffic",
        "then a reset",
        "IMEX domain",
        "PCIe bus",
        "whole system",
    ];
    for (action, ending) in (1..).zip(endings) {
        found.assert_problem(&format!("{ending} (recovery-action-{action})"));
    }
}

#[test]
fn a_compute_mode_is_a_fault_where_it_would_fail_a_holder() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0), Gpu::h100(2, 1), Gpu::h100(3, 2)]);
    nvidia::set_readings(&tree, "01:00.0 compute-mode 2\n02:00.0 compute-mode 3").unwrap();
    assert_eq!(Found::on(&tree).unhealthy(), [0]);
    let found = Found::configured(&tree, "sharing: [{by: shares, shares: 2}]");
    assert_eq!(found.unhealthy(), [0, 1]);
    found.assert_problem("admits only one process");
}

#[test]
fn a_start_that_outlasts_the_default_timeout_is_waited_for() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0)]);
    nvidia::set_faults(&tree, "nvmlInit hang").unwrap();
    let mut command = command(tree.root());
    let running = std::thread::spawn(move || command.output().unwrap());
    std::thread::sleep(Duration::from_secs(65));
    nvidia::set_faults(&tree, "").unwrap();
    let output = running.join().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("nvidia-0000-01-00-0"), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("still starting"));
}
