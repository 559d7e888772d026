//! MIG instances that someone else has made.

use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};
use serde_json::json;

use crate::*;

#[test]
fn mig_instances_are_offered_in_place_of_their_gpu() {
    let (_dir, tree) = simulate("a100-mig");
    let found = Found::on(&tree);
    found.assert_no_problems();
    assert_eq!(
        found.names()[6..],
        [
            "nvidia-0000-07-00-0--1g-10gb-13-0",
            "nvidia-0000-47-00-0--3g-40gb-2-0",
            "nvidia-0000-47-00-0--2g-20gb-3-0",
            "nvidia-0000-47-00-0--1g-10gb-me-9-0",
            "nvidia-0000-87-00-0",
        ]
    );
    assert_eq!(found.devices()[9]["capacity"]["memory"], (9728u64 << 20).to_string());
    found.assert_attributes(
        9,
        json!({
            "model": "a100", "partition": "1g.10gb+me", "memoryGiB": 10,
            "id": "MIG-00000047-0009-5000-8f3a-6c0d5b1e2a47",
            "parent": Gpu::a100(0x47, 0, None).uuid(), "interconnect": "pcie", "island": null,
            "shared": false,
        }),
    );
    found.assert_attributes(
        10,
        json!({"partition": "", "memoryGiB": 80, "parent": null, "interconnect": "nvlink"}),
    );
}

#[test]
fn compute_instances_that_share_memory_say_so() {
    let (_dir, tree) = empty_host();
    let halves = vec![("3c.7g.80gb", 0, 0, 80640), ("3c.7g.80gb", 0, 1, 80640)];
    nvidia::install(&tree, &[Gpu::a100(1, 0, Some(halves))], Layout::Host, VERSION).unwrap();
    Found::on(&tree)
        .assert_attributes(1, json!({"shared": true, "memoryGiB": 80, "partition": "3c.7g.80gb"}));
}

#[test]
fn a_fault_of_a_whole_gpu_covers_its_instances_and_no_others() {
    let (_dir, tree) = simulate("a100-mig");
    nvidia::set_faults(&tree, "nvmlDeviceGetEcc 15 47:00.0").unwrap();
    for device in Found::on(&tree).devices() {
        assert_eq!(
            device["healthy"],
            !device["name"].as_str().unwrap().contains("-47-"),
            "{device}"
        );
    }
}
