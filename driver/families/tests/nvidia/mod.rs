//! NVIDIA GPUs, through the stand-in NVML.

mod facts;
mod health;
mod hosts;
mod instances;
mod mig;
mod mig_parted;
mod smi;
mod time_slicing;

use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};
use serde_json::json;

use crate::*;

pub fn with_gpus(gpus: &[Gpu]) -> (TempDir, Tree) {
    let (dir, tree) = empty_host();
    nvidia::install(&tree, gpus, Layout::Host, VERSION).unwrap();
    (dir, tree)
}

#[test]
fn nvml_is_found_under_every_driver_root_beside_an_older_leftover() {
    for layout in Layout::ALL {
        let (_dir, tree) = empty_host();
        nvidia::install(&tree, &[Gpu::l4(1, 0)], layout, VERSION).unwrap();
        tree.write("run/nvidia/driver/usr/lib64/libnvidia-ml.so.1", "").unwrap();
        tree.write("run/nvidia/driver/usr/lib64/libnvidia-ml.so.535.104.05", "").unwrap();
        let found = Found::on(&tree);
        found.assert_no_problems();
        assert_eq!(found.names(), ["nvidia-0000-01-00-0"], "{layout:?}");
    }
}

#[test]
fn another_driver_root_can_be_named() {
    let (_dir, tree) = empty_host();
    nvidia::install(&tree, &[Gpu::l4(1, 0)], Layout::Gke, VERSION).unwrap();
    std::fs::rename(tree.path("home/kubernetes/bin/nvidia"), tree.path("opt")).unwrap();
    Found::on(&tree).assert_problem("libnvidia-ml.so.550.163.01 is under none of");
    assert_eq!(Found::at(tree.root(), &["--nvidia-driver-root=/opt"]).devices().len(), 1);
}

#[test]
fn names_and_order_do_not_follow_enumeration() {
    let (_one, first) = with_gpus(&[Gpu::h100(1, 0), Gpu::h100(2, 1)]);
    let (_two, second) = with_gpus(&[Gpu::h100(2, 0), Gpu::h100(1, 1)]);
    assert_eq!(Found::on(&first).devices().len(), 2);
    assert_eq!(Found::on(&first).0, Found::on(&second).0);
}

#[test]
fn a_model_that_no_table_knows_has_what_it_reports() {
    let future = Gpu {
        device_id: 0x7fff,
        product: "NVIDIA Z900 SXM9 500GB",
        memory_mib: 511_000,
        capability: "13.0",
        ..Gpu::l4(1, 0)
    };
    let unified = Gpu {
        device_id: 0x2e12,
        product: "NVIDIA GB10",
        memory_mib: 0,
        ecc: false,
        ..Gpu::l4(2, 1)
    };
    let (_dir, tree) = with_gpus(&[future, unified]);
    let found = Found::on(&tree);
    found.assert_no_problems();
    found.assert_attributes(
        0,
        json!({
            "model": "z900", "memoryGiB": 500, "architecture": "sm_130", "interconnect": "pcie",
            "island": null,
        }),
    );
    found.assert_attributes(
        1,
        json!({"model": "gb10", "kind": "igpu", "memoryGiB": 61, "ecc": false}),
    );
    assert_eq!(found.devices()[1]["capacity"]["memory"], "65893621760", "the host's");
}

#[test]
fn a_failing_query_costs_one_fact_or_one_device() {
    let (_dir, tree) = simulate("h100x8");
    let faults = "nvmlDeviceGetHandle 15 2a:00.0\nnvmlDeviceGetMemory 999 \
                  18:00.0\nnvmlDeviceGetEcc 15 3a:00.0";
    nvidia::set_faults(&tree, faults).unwrap();
    let found = Found::on(&tree);
    let healthy: Vec<_> = found.devices().iter().map(|device| device["healthy"] == true).collect();
    assert_eq!(healthy, [true, false, true, true, true, true, true]);
    assert_eq!(found.devices()[0]["capacity"], json!({}));
    found.assert_attributes(0, json!({"memoryGiB": 80}));
    for problem in [
        "NVML cannot read its memory",
        "NVML cannot open GPU 1",
        "nvidia-0000-2a-00-0",
        "fallen off the bus",
    ] {
        found.assert_problem(problem);
    }
}

#[test]
fn a_gpu_that_needs_a_reset_or_may_be_in_mig_mode_is_not_offered() {
    for (fault, problem) in [
        ("nvmlDeviceGetMemory 16", "it needs a reset"),
        ("nvmlDeviceGetMigMode 999", "whole or in MIG mode"),
    ] {
        let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0)]);
        nvidia::set_faults(&tree, fault).unwrap();
        let found = Found::on(&tree);
        assert_eq!(found.devices()[0]["healthy"], false);
        found.assert_problem(problem);
    }
}

#[test]
fn a_driver_containers_nodes_may_be_split_with_the_hosts() {
    let (_dir, tree) = empty_host();
    nvidia::install(&tree, &[Gpu::l4(1, 0)], Layout::GpuOperator, VERSION).unwrap();
    std::fs::rename(tree.path("run/nvidia/driver/dev/nvidia-uvm"), tree.path("dev/nvidia-uvm"))
        .unwrap();
    assert_eq!(Found::on(&tree).devices()[0]["healthy"], true);
}

#[test]
fn a_broken_nvml_costs_only_its_family() {
    for (fault, problem) in [
        ("nvmlInit hang", "NVML did not answer within 2 s"),
        ("nvmlDeviceGetUUID hang", "NVML did not answer within 2 s"),
        ("nvmlDeviceGetName crash", "the NVML process crashed"),
        ("nvmlInit 18", "NVML did not start"),
    ] {
        let (_dir, tree) = simulate("mixed");
        nvidia::set_faults(&tree, fault).unwrap();
        let found = Found::at(tree.root(), &["--discovery-timeout=2"]);
        assert_eq!(found.names(), ["amd-0000-23-00-0", "intel-gpu-0000-00-02-0"], "{fault}");
        found.assert_problem(problem);
    }
}

#[test]
fn hardware_that_cannot_be_offered_says_why() {
    let (_dir, tree) = with_gpus(&[Gpu { mig: Some(vec![]), ..Gpu::h100(1, 0) }, Gpu::h100(2, 1)]);
    let found = Found::on(&tree);
    assert_eq!(found.names(), ["nvidia-0000-02-00-0"]);
    found.assert_problem("it is in MIG mode and has no compute instance");

    tree.remove("dev/nvidia-uvm").unwrap();
    tree.write("proc/devices", "Character devices:\n195 nvidia\n").unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.devices()[0]["healthy"], false);
    found.assert_problem("/dev/nvidia-uvm is missing, and its kernel module is not loaded");
    assert!(!stdout(tree.root(), &["-o=slices"]).contains("nvidia-0000"));

    tree.remove("proc/driver/nvidia").unwrap();
    Found::on(&tree).assert_problem("the nvidia kernel module is not loaded");
}

#[test]
fn a_gpu_that_hangs_costs_no_other() {
    let (_dir, tree) = simulate("h100x8");
    nvidia::set_faults(&tree, "nvmlDeviceGetMemory hang 2a:00.0").unwrap();
    let found = Found::at(tree.root(), &["--discovery-timeout=4"]);
    assert_eq!((found.devices().len(), found.unhealthy()), (7, vec![]));
    found.assert_problem("NVML does not answer for GPU 1");
}

#[test]
fn uncorrected_errors_are_faults_unless_the_config_says_otherwise() {
    let (_dir, tree) = simulate("h100x8");
    nvidia::set_readings(
        &tree,
        "18:00.0 ecc 2\n2a:00.0 remap-failed 1\n3a:00.0 recovery-action 1\n5d:00.0 \
         recovery-action 0",
    )
    .unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.unhealthy(), [0, 1, 2]);
    found.assert_problem("2 uncorrected memory errors since its last reset (ecc-uncorrected)");
    assert_eq!(
        Found::configured(&tree, "health: [{ignore: [row-remap-failed, recovery-action-1]}]")
            .unhealthy(),
        [0]
    );
}

/// Each such problem also marks the GPU's vitals as partial.
#[test]
fn a_health_query_that_fails_is_a_problem_unless_it_is_unsupported() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0)]);
    nvidia::set_readings(&tree, "01:00.0 recovery-action 1").unwrap();
    for (function, what) in [("FieldValues", "recovery action"), ("TotalEnergy", "energy counter")]
    {
        nvidia::set_faults(&tree, &format!("nvmlDeviceGet{function} 999")).unwrap();
        Found::on(&tree).assert_problem(&format!("NVML cannot read its {what}"));
    }
    for unsupported in [2, 3, 13] {
        nvidia::set_faults(&tree, &format!("nvmlDeviceGetFieldValues {unsupported}")).unwrap();
        Found::on(&tree).assert_no_problems();
    }
}

#[test]
fn a_clique_is_a_fabric_and_islands_lie_together_in_a_slice() {
    let (_dir, tree) = simulate("h100x8");
    nvidia::set_readings(&tree, "18:00.0 clique 32766").unwrap();
    assert_eq!(
        Found::on(&tree).column("fabric")[..2],
        [json!("nvlink-00112233-4455-6677-8899-aabbccddeeff.32766"), Value::Null]
    );

    let (_dir, tree) = simulate("h100-nvl");
    let slice = stdout(tree.root(), &["-o=slices"]);
    let buses: Vec<_> = slice.split("name: nvidia-0000-").skip(1).map(|rest| &rest[..2]).collect();
    assert_eq!(buses, ["17", "97", "37", "b7"]);
}
