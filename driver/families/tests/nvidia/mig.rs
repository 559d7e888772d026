//! What a rule under `partitions` makes of NVIDIA GPUs.

use polydra_sim::nvidia::{self, Gpu, Instance, Layout, VERSION};
use serde_json::json;

use crate::*;

const WHOLE: &str = "nvidia-0000-01-00-0";
const ON_DEMAND: &str = "partitions: [{onDemand: true}]";
const DUE: &str = "will change its layout";
const HALF: Instance = ("3g.40gb", 2, 0, 40448);

/// Discovers these GPUs under a config. It also checks that each device is in a ResourceSlice, and
/// that the discovery changed no hardware.
fn found_on(gpus: &[Gpu], config: &str, set_up: impl Fn(&Tree)) -> Found {
    let (_dir, tree) = empty_host();
    nvidia::install(&tree, gpus, Layout::Host, VERSION).unwrap();
    set_up(&tree);
    let found = Found::configured(&tree, config);
    let slices = stdout(tree.root(), &["-o=slices", &crate::config(&tree, config)]);
    let slices: Vec<Value> = serde_saphyr::from_multiple(&slices).unwrap();
    let published = slices.iter().filter_map(|slice| slice["spec"]["devices"].as_array()).flatten();
    let is_published =
        |device: &Value| published.clone().any(|other| other["name"] == device["name"]);
    assert!(found.0["devices"].as_array().unwrap().iter().all(is_published));
    assert_eq!(nvidia::journal(&tree), [""; 0]);
    found
}

fn found(gpu: Gpu, config: &str) -> Found {
    found_on(&[gpu], config, |_| {})
}

fn h100_with(instances: &[Instance]) -> Gpu {
    Gpu { mig: Some(instances.into()), ..Gpu::h100(1, 0) }
}

fn parts(found: &Found) -> Vec<&str> {
    let all = found.0["onDemand"].as_array().into_iter().flatten();
    all.map(|part| part["name"].as_str().unwrap().split_once("--").unwrap().1).collect()
}

#[test]
fn each_profile_and_placement_is_a_part_with_an_id_of_its_own() {
    let found = found(Gpu::h100(1, 0), ON_DEMAND);
    found.assert_no_problems();
    assert_eq!((found.names(), parts(&found).len()), (vec![WHOLE], 25));
    assert_eq!(parts(&found)[..2], ["1g-10gb-at6", "1g-10gb-at5"]);
    let parts = Found(json!({"devices": found.0["onDemand"]}));
    parts.assert_attributes(
        21,
        json!({
            "partition": "3g.40gb", "memoryGiB": 40, "parent": Gpu::h100(1, 0).uuid(),
            "resourceName": null, "interconnect": "pcie", "island": null,
        }),
    );
    let ids: std::collections::BTreeSet<_> =
        parts.column("id").iter().map(Value::to_string).collect();
    assert_eq!(ids.len(), 25);
}

#[test]
fn nothing_is_offered_that_overlaps_anothers_instance_or_needs_its_engines() {
    let found = found(h100_with(&[HALF, ("1g.10gb+me", 7, 0, 9856)]), ON_DEMAND);
    found.assert_no_problems();
    assert_eq!(
        found.names(),
        ["3g-40gb-2-0", "1g-10gb-me-7-0"].map(|suffix| format!("{WHOLE}--{suffix}"))
    );
    assert_eq!(
        parts(&found),
        ["1g-10gb-at3", "1g-10gb-at2", "1g-10gb-at1", "1g-20gb-at2", "2g-20gb-at2"]
    );
}

#[test]
fn an_ampere_gpu_is_split_only_if_it_is_in_mig_mode_and_is_then_never_whole() {
    let split = found(Gpu::a100(1, 0, Some(Vec::new())), ON_DEMAND);
    assert_eq!((split.names().len(), parts(&split).len()), (0, 25));
    for config in [ON_DEMAND, "partitions: [{layout: [7g.80gb]}]"] {
        let whole = found(Gpu::a100(1, 0, None), config);
        whole.assert_problem("needs a reset to enter MIG mode; run `nvidia-smi -i GPU-");
        assert_eq!((whole.names(), parts(&whole)), (vec![WHOLE], vec![]));
        assert_eq!(whole.0["problems"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_gpu_that_cannot_be_split_says_why_and_is_served_whole_beside_those_that_can() {
    let gpus = [Gpu::l4(1, 0), Gpu::h100(2, 1), Gpu::h100(3, 2), Gpu::h100(4, 3)];
    let found = found_on(&gpus, ON_DEMAND, |tree| {
        nvidia::set_readings(tree, "02:00.0 virtualization 2").unwrap();
        nvidia::set_faults(tree, "nvmlDeviceGetGpuInstanceProfile 4 03:00.0").unwrap();
    });
    for cause in ["does not support MIG", "only its hypervisor", "cannot read its MIG state"] {
        found.assert_problem(cause);
    }
    assert_eq!((found.names().len(), parts(&found).len()), (4, 25));
}

#[test]
fn a_layout_is_due_only_if_it_can_stand_and_does_not() {
    for (standing, layout, problem) in [
        (None, "3g.40gb, 1g.10gb", Some(DUE)),
        (None, "3g.20gb", Some("its profiles are 1g.10gb (up to 7), 1g.10gb+me (up to 1)")),
        (None, "7g.80gb, 1g.10gb", Some("7g.80gb (up to 1, on slices 0-7)")),
        (Some(HALF), "3g.40gb", None),
        (Some(HALF), "3g.40gb, 4g.40gb", Some(DUE)),
        (Some(HALF), "7g.80gb", Some("will not destroy: 3g.40gb at slice 4 (GPU instance 2)")),
    ] {
        let gpu = standing.map_or(Gpu::h100(1, 0), |instance| h100_with(&[instance]));
        let served = found(gpu.clone(), "");
        let found = found(gpu, &format!("partitions: [{{layout: [{layout}]}}]"));
        problem.into_iter().for_each(|problem| found.assert_problem(problem));
        assert_eq!(found.0["problems"].as_array().unwrap().len(), problem.iter().len(), "{layout}");
        assert_eq!(found.devices(), served.devices());
    }
}
