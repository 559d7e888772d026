//! AMD GPUs and their partitions.

use polydra_sim::amd::{self, Gpu};
use serde_json::json;

use crate::*;

const FIRST: &str = "sys/bus/pci/devices/0000:05:00.0";
const FIRST_NODE: &str = "sys/class/kfd/kfd/topology/nodes/2";

/// Replaces a file with a directory, because root could read any file whatever its mode.
fn make_unreadable(tree: &Tree, path: &str) {
    tree.remove(path).unwrap();
    std::fs::create_dir(tree.path(path)).unwrap();
}

#[test]
fn an_mi300x_is_one_device_whatever_partition_nodes_it_reserves() {
    let (_dir, tree) = simulate("mi300x-x8");
    let found = Found::on(&tree);
    found.assert_no_problems();
    assert_eq!(found.devices().len(), 8);
    assert_eq!(found.devices()[0]["capacity"], json!({"memory": "206141652992"}));
    found.assert_attributes(
        0,
        json!({
            "vendor": "amd", "kind": "gpu", "model": "mi300x", "architecture": "gfx942",
            "runtime": "rocm", "id": "e3aa140f9a5f9e05", "memoryGiB": 192,
            "precisions": "fp64,tf32,fp16,bf16,fp8fnuz,int8", "interconnect": "xgmi",
            "island": "xgmi-d2ca1ad46147c377", "ecc": true, "rdma": true,
            "driverVersion": "6.12.12", "resource.kubernetes.io/numaNode": 0,
        }),
    );
}

#[test]
fn on_a_mixed_host_each_device_has_its_own_drivers_facts() {
    let (_dir, tree) = simulate("mixed");
    tree.remove("sys/module/amdgpu/version").unwrap();
    let found = Found::on(&tree);
    assert_eq!(
        found.names(),
        ["amd-0000-23-00-0", "nvidia-0000-11-00-0", "intel-gpu-0000-00-02-0"]
    );
    found.assert_attributes(
        0,
        json!({"driverVersion": "0.0.0", "ecc": false, "rdma": false, "island": null}),
    );
    found.assert_attributes(1, json!({"driverVersion": "550.163.1", "ecc": true}));
}

#[test]
fn an_unknown_model_has_what_it_reports_and_shared_serials_give_way_to_addresses() {
    let (_dir, tree) = empty_host();
    let future = |bus| Gpu {
        device_id: 0x7fff,
        product: "AMD Instinct MI999X OAM",
        gfx_target_version: 150_001,
        unique_id: 7,
        ..Gpu::mi300x(bus)
    };
    amd::install(&tree, &[future(1), future(2)], 0).unwrap();
    Found::on(&tree).assert_attributes(
        1,
        json!({
            "model": "mi999x", "architecture": "gfx1501", "memoryGiB": 192, "precisions": "",
            "id": "0000:02:00.0",
        }),
    );
}

#[test]
fn any_one_unreadable_or_garbled_file_costs_no_more_than_its_device() {
    let (_dir, tree) = simulate("mi300x-x8");
    let intact = Found::on(&tree);
    let files = [
        "uevent",
        "vendor",
        "device",
        "revision",
        "numa_node",
        "unique_id",
        "product_name",
        "mem_info_vram_total",
        "current_compute_partition",
    ];
    let node_files =
        ["properties", "mem_banks/0/properties"].map(|file| format!("{FIRST_NODE}/{file}"));
    for path in files.map(|file| format!("{FIRST}/{file}")).iter().chain(&node_files) {
        let original = std::fs::read(tree.path(path)).unwrap();
        tree.write(path, b"\xff\x00 -1 99999999999999999999999").unwrap();
        let garbled = Found::on(&tree);
        make_unreadable(&tree, path);
        for found in [garbled, Found::on(&tree)] {
            assert_eq!(found.devices()[1..], intact.devices()[1..], "{path}");
            found.assert_attributes(0, json!({"model": "mi300x", "memoryGiB": 192}));
        }
        tree.remove(path).unwrap();
        tree.write(path, original).unwrap();
    }
}

#[test]
fn what_cannot_be_read_is_reported_and_left_out() {
    let (_dir, tree) = simulate("mi300x-x8");
    make_unreadable(&tree, &format!("{FIRST_NODE}/properties"));
    make_unreadable(&tree, &format!("{FIRST}/mem_info_vram_total"));
    let found = Found::on(&tree);
    assert_eq!(
        (&found.devices()[0]["healthy"], &found.devices()[0]["capacity"]),
        (&json!(true), &json!({}))
    );
    found.assert_problem("nodes/2/properties");
    found.assert_problem("cannot read mem_info_vram_total");
}

#[test]
fn a_hung_sysfs_file_costs_only_its_family() {
    let (_dir, tree) = simulate("mixed");
    tree.hang("sys/bus/pci/devices/0000:23:00.0/mem_info_vram_total").unwrap();
    let found = Found::at(tree.root(), &["--discovery-timeout=2"]);
    assert_eq!(found.names(), ["nvidia-0000-11-00-0", "intel-gpu-0000-00-02-0"]);
    found.assert_problem("did not finish in time");
}

#[test]
fn hardware_that_cannot_be_offered_says_why() {
    let (_dir, tree) = simulate("mi300x-x8");
    tree.write(format!("{FIRST}/current_compute_partition"), "CPX\n").unwrap();
    tree.remove(FIRST_NODE).unwrap();
    tree.remove("dev/dri/renderD136").unwrap();
    tree.remove("sys/class/kfd/kfd/topology/nodes/4").unwrap();
    let found = Found::on(&tree);
    let healthy: Vec<_> = found.devices().iter().map(|device| device["healthy"] == true).collect();
    assert_eq!(healthy, [false, false, true, true, true, true, true]);
    for problem in
        ["KFD shows none of its partitions", "/dev/dri/renderD136 is missing", "it has no KFD node"]
    {
        found.assert_problem(problem);
    }
}

#[test]
fn only_uncorrectable_errors_are_faults_and_they_cover_every_partition() {
    let (_dir, tree) = simulate("mi300x-cpx");
    for (bus, file) in [
        (0x05, ("ras/aca_umc", "ue: 0\nce: 900\nde: 0")),
        (0x27, ("ras/gfx_err_count", "ue: 1\nce: 0")),
        (0x47, ("ras/aca_umc", "Query currently inaccessible")),
        (0x65, ("ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R")),
        (
            0x85,
            ("ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : F\n0x00000002 : 0x00001000 : R"),
        ),
    ] {
        tree.facts(&polydra_sim::pci::dir(bus), &[file]).unwrap();
    }
    let found = Found::on(&tree);
    assert_eq!(found.unhealthy(), Vec::from_iter((8..16).chain(32..40)));
    found.assert_problem("(ras-gfx-ue)");
}

#[test]
fn aca_counters_count_and_a_deferred_error_is_told_without_taking_the_gpu_out() {
    let (_dir, tree) = simulate("mi300x-x8");
    for (bus, counter) in [
        (0x05, ("ras/aca_umc", "ue: 2\nce: 0\nde: 0")),
        (0x27, ("ras/aca_xgmi_wafl", "ue: 1\nce: 0\nde: 0")),
        (0x47, ("ras/aca_umc", "ue: 0\nce: 5\nde: 3")),
    ] {
        tree.facts(&polydra_sim::pci::dir(bus), &[counter]).unwrap();
    }
    let found = Found::on(&tree);
    assert_eq!(found.unhealthy(), [0, 1]);
    found.assert_problem("(ras-umc-ue)");
    found.assert_problem("(ras-xgmi-wafl-ue)");
    let served = crate::served::Served::on(&tree, "amd");
    let deferred = &served.found.devices[2];
    assert_eq!(deferred.vitals.signals[0].code, "ras-umc-de");
    let reading = served.family.telemetry(&served.host, deferred);
    assert_eq!((reading.corrected_errors, reading.uncorrected_errors), (Some(5), Some(3)));
}

#[test]
fn error_counters_that_are_missing_or_garbled_are_a_problem_but_not_during_a_reset() {
    let (_dir, tree) = simulate("mi300x-x8");
    tree.facts(FIRST, &[("ras/aca_umc", "Query currently inaccessible")]).unwrap();
    Found::on(&tree).assert_no_problems();
    tree.facts(FIRST, &[("ras/aca_umc", "uncorrectable=1")]).unwrap();
    Found::on(&tree)
        .assert_problem("its faults would go unseen: amdgpu gives no count of errors for umc");
    tree.remove(format!("{FIRST}/ras")).unwrap();
    Found::on(&tree).assert_problem("no ras/BLOCK_err_count or ras/aca_BLOCK");
    tree.facts(FIRST, &[("ras/features", "feature mask: 0x8f")]).unwrap();
    Found::on(&tree).assert_problem("no ras/BLOCK_err_count or ras/aca_BLOCK");
}

#[test]
fn a_process_whose_memory_cannot_be_read_makes_the_sums_unknown() {
    let (_dir, tree) = simulate("mi300x-x8");
    tree.facts("sys/class/kfd/kfd/proc/77", &[("vram_40002", "")]).unwrap();
    let served = crate::served::Served::on(&tree, "amd");
    let reading = served.family.telemetry(&served.host, &served.found.devices[0]);
    assert_eq!((reading.processes, reading.memory_used_bytes), (None, None));
}

#[test]
fn a_board_that_states_no_name_has_the_model_of_its_id() {
    for (device_id, model) in [(0x74b6, "mi308x"), (0x74bd, "mi300x")] {
        let (_dir, tree) = empty_host();
        let gpu =
            polydra_sim::amd::Gpu { device_id, product: "", ..polydra_sim::amd::Gpu::mi300x(0x05) };
        polydra_sim::amd::install(&tree, &[gpu], 0).unwrap();
        Found::on(&tree).assert_attributes(0, json!({"model": model}));
    }
}

#[test]
fn amd_partitions_have_their_own_memory_and_keep_their_names_if_one_is_missing() {
    let (_dir, tree) = simulate("mi300x-cpx");
    let found = Found::on(&tree);
    found.assert_no_problems();
    assert_eq!((found.devices().len(), found.names()[10]), (64, "amd-0000-27-00-0--cpx-2"));
    found.assert_attributes(
        10,
        json!({
            "partition": "cpx-nps4", "memoryGiB": 24, "parent": "e3aa140f9a5f9e27",
            "id": "e3aa140f9a5f9e27-2",
        }),
    );

    tree.remove("sys/class/kfd/kfd/topology/nodes/3").unwrap();
    tree.remove("sys/bus/pci/devices/0000:05:00.0/current_compute_partition").unwrap();
    let mut expected = found.devices().to_vec();
    expected.remove(1);
    assert_eq!(Found::on(&tree).devices(), expected);
}
