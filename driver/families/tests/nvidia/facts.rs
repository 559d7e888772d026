//! What is published of boards whose own report would mislead.

use polydra_sim::nvidia::{self, Gpu};
use serde_json::json;

use crate::nvidia::with_gpus;
use crate::*;

/// A board's PCI ID, name, memory in MiB and compute capability.
type Card = (u16, &'static str, u64, &'static str);

fn host_with(cards: impl IntoIterator<Item = Card>) -> (TempDir, Tree) {
    let gpu = |(bus, (device_id, product, memory_mib, capability)): (u8, Card)| Gpu {
        device_id,
        product,
        memory_mib,
        capability,
        ..Gpu::l4(bus, bus.into())
    };
    with_gpus(&(1..).zip(cards).map(gpu).collect::<Vec<_>>())
}

#[test]
fn memory_is_as_sold_whether_or_not_the_board_is_listed() {
    let boards = [
        ((0x102d, "Tesla K80", 11441, "3.7"), "k80", 12),
        ((0x1b38, "Tesla P40", 22919, "6.1"), "p40", 24),
        ((0x2235, "NVIDIA A40", 46068, "8.6"), "a40", 48),
        ((0x20b7, "NVIDIA A30", 24576, "8.0"), "a30", 24),
        ((0x26b5, "NVIDIA L40", 46068, "8.9"), "l40", 48),
        ((0x2342, "NVIDIA GH200 480GB", 97871, "9.0"), "gh200", 96),
        ((0x2348, "NVIDIA GH200 144G HBM3e", 146831, "9.0"), "gh200", 144),
        ((0x31c2, "NVIDIA GB300", 284208, "10.3"), "gb300", 288),
        // No table has these. The first three give a part of their memory to ECC.
        ((0x25b6, "NVIDIA A16", 15356, "8.6"), "a16", 16),
        ((0x2230, "NVIDIA RTX A6000", 46068, "8.6"), "rtxa6000", 48),
        ((0x17fd, "Tesla M40 24GB", 22945, "5.2"), "m40", 24),
        ((0x7f01, "NVIDIA X1", 24576, "8.6"), "x1", 24),
        ((0x7f02, "NVIDIA X2", 97871, "12.0"), "x2", 96),
    ];
    let (_dir, tree) = host_with(boards.map(|(card, ..)| card));
    let found = Found::on(&tree);
    for (index, (_, model, gib)) in boards.into_iter().enumerate() {
        found.assert_attributes(index, json!({"model": model, "memoryGiB": gib, "partition": ""}));
    }
}

#[test]
fn a_card_without_tensor_cores_has_no_precisions() {
    let (_dir, tree) = host_with([
        (0x1f82, "NVIDIA GeForce GTX 1650", 4096, "7.5"),
        (0x1f0a, "NVIDIA GeForce GTX 1650", 4096, "7.5"),
        (0x2189, "NVIDIA CMP 30HX", 6144, "7.5"),
        (0x1fb2, "NVIDIA T400", 2048, "7.5"),
        (0x1f97, "NVIDIA GeForce MX450", 2048, "7.5"),
        (0x1f08, "NVIDIA GeForce RTX 2060", 6144, "7.5"),
    ]);
    assert_eq!(Found::on(&tree).column("precisions"), ["", "", "", "", "", "fp16,int8,int4"]);
}

#[test]
fn a_vgpu_is_a_partition_that_is_still_listed_as_a_gpu() {
    let (_dir, tree) = host_with([
        (0x2236, "NVIDIA A10-8Q", 8192, "8.6"),
        (0x2236, "NVIDIA A10-24Q", 24512, "8.6"),
        (0x20b2, "GRID A100DX-2-20C", 20475, "8.0"),
        (0x25b6, "NVIDIA A16-16Q", 15356, "8.6"),
        (0x2236, "Some Cloud GPU", 4096, "8.6"),
    ]);
    nvidia::set_readings(&tree, "00.0 virtualization 2").unwrap();
    let found = Found::on(&tree);
    found.assert_no_problems();
    assert_eq!(
        found.column("partition"),
        ["vgpu-8q", "vgpu-24q", "vgpu-2-20c", "vgpu-16q", "vgpu"]
    );
    assert_eq!(found.column("model"), ["a10", "a10", "a100", "a16", "a10"]);
    assert_eq!(found.column("memoryGiB"), [8, 24, 20, 16, 4]);
    found.assert_attributes(0, json!({"resourceName": "nvidia.com/gpu", "parent": null}));

    nvidia::set_faults(&tree, "nvmlDeviceGetVirtualizationMode 999").unwrap();
    assert_eq!(Found::on(&tree).column("partition")[0], "vgpu-8q");
}

#[test]
fn mig_profiles_are_the_same_where_nvml_names_none_outside_mig_mode() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0)]);
    let on_demand = || Found::configured(&tree, "partitions: [{onDemand: true}]").0;
    let named = on_demand();
    assert_eq!(named["onDemand"].as_array().unwrap().len(), 25);
    nvidia::set_faults(&tree, "nvmlDeviceGetGpuInstanceProfileInfoV 3").unwrap();
    assert_eq!(on_demand(), named);
}

#[test]
fn wsl2_is_named_as_the_reason_for_finding_nothing() {
    let (_dir, tree) = empty_host();
    Found::on(&tree).assert_no_problems();
    tree.device_node("dev/dxg", (4095, 0), None).unwrap();
    let found = Found::on(&tree);
    assert!(found.devices().is_empty());
    found.assert_problem("WSL2, which gives its GPUs only through /dev/dxg");
}
