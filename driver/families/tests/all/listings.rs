//! Resource names and IDs, as each vendor's device plugin gives them.

use std::collections::BTreeSet;

use polydra_model::Labels;
use polydra_sim::nvidia::{self, Layout, VERSION};
use serde_json::json;

use crate::served::{Served, families};
use crate::*;

#[test]
fn each_profile_has_its_vendors_resource_and_ids() {
    let numbers =
        |count: usize| Vec::from_iter((0..count).map(|number| number.to_string())).join(" ");
    let on_buses = |buses: &str| {
        Vec::from_iter(buses.split(' ').map(|bus| format!("0000:{bus}:00.0"))).join(" ")
    };
    for (profile, family, resource, ids) in [
        ("mi300x-x8", "amd", "amd.com/gpu", on_buses("05 27 47 65 85 a7 c7 e5").as_str()),
        ("mixed", "amd", "amd.com/gpu", "0000:23:00.0"),
        ("mixed", "intel-gpu", "gpu.intel.com/i915", "card1-0"),
        ("intel-max", "intel-gpu", "gpu.intel.com/i915", "card1-0 card2-0 card3-0 card4-0"),
        ("gaudi3x8", "gaudi", "habana.ai/gaudi", &on_buses("3b cb 4e 5d bb db 19 9b")),
        ("tpu-v4", "tpu", "google.com/tpu", "accel3 accel2 accel1 accel0"),
        ("tpu-v6e", "tpu", "google.com/tpu", "7 6 5 4 3 2 1 0"),
        ("tpu-7x", "tpu", "google.com/tpu", "0000:10:00 0000:11:00 0000:92:00 0000:93:00"),
        ("trn2x16", "neuron", "aws.amazon.com/neuron", &numbers(16)),
        ("inf2x12", "neuron", "aws.amazon.com/neuron", &numbers(12)),
        ("jetson", "jetson", "nvidia.com/gpu", "tegra"),
        ("edge", "cpu", "polydra.dev/cpu", "cpu-host"),
    ] {
        let (_dir, tree) = simulate(profile);
        let served = Served::on(&tree, family);
        let expected = Vec::from_iter(ids.split(' ').map(|id| format!("{resource}={id}")));
        assert_eq!(served.listings(), expected, "{profile}");
        let is_known =
            served.family.vendor_stack().is_some_and(|stack| stack.has_resource(resource));
        assert_eq!(is_known, family != "cpu", "{profile}");
    }
}

#[test]
fn the_resource_follows_the_kernel_driver() {
    let (_dir, tree) = simulate("intel-arc");
    assert_eq!(
        Served::on(&tree, "intel-gpu").listings(),
        ["i915=card1", "i915=card2", "xe=card3", "xe=card5", "xe=card6"]
            .map(|card| format!("gpu.intel.com/{card}-0"))
    );
    let (_dir, tree) = simulate("edge");
    assert_eq!(
        Served::on(&tree, "npu").listings(),
        ["npu.intel.com/accel=accel1-0", "polydra.dev/npu=npu-0000-65-00-1"]
    );
}

#[test]
fn an_amd_partition_goes_by_its_platform_device_and_mixed_naming_by_its_modes() {
    let mixed = |tree: &Tree| {
        Served::with(tree, "amd", json!({"amd": {"naming": "mixed"}}), Labels::new()).listings()
    };
    let (_dir, tree) = simulate("mi300x-cpx");
    let single = Served::on(&tree, "amd").listings();
    assert_eq!(BTreeSet::from_iter(&single).len(), 64);
    assert_eq!(
        single[7..10],
        ["amdgpu_xcp_6", "0000:27:00.0", "amdgpu_xcp_7"].map(|id| format!("amd.com/gpu={id}"))
    );
    assert_eq!(mixed(&tree)[63], "amd.com/cpx_nps4=amdgpu_xcp_55");
    assert_eq!(mixed(&simulate("mi300x-x8").1)[0], "amd.com/spx_nps1=0000:05:00.0");
    assert_eq!(mixed(&simulate("mixed").1), ["amd.com/gpu=0000:23:00.0"]);
}

#[test]
fn mig_instances_are_named_by_the_strategy() {
    let gpu = json!("nvidia.com/gpu");
    let with = |tree: &Tree, name: &str| {
        Found::configured(tree, &format!("settings: {{nvidia: {{migStrategy: {name}}}}}"))
    };
    for (profile, count) in [("h100x8", 8), ("h100-nvl", 4)] {
        assert_eq!(
            Found::on(&simulate(profile).1).column("resourceName"),
            vec![gpu.clone(); count]
        );
    }
    let (_dir, tree) = simulate("a100-mig");
    let names = ["mig-1g.10gb", "mig-3g.40gb", "mig-2g.20gb", "mig-1g.10gb.me", "gpu"];
    assert_eq!(
        Found::on(&tree).column("resourceName")[6..],
        names.map(|name| format!("nvidia.com/{name}"))
    );
    let only_whole = [vec![Value::Null; 10], vec![gpu.clone()]].concat();
    assert_eq!(with(&tree, "none").column("resourceName"), only_whole);
    assert_eq!(with(&tree, "single").column("resourceName"), only_whole);
    with(&tree, "single").assert_problem("needs one profile on every GPU");

    let (_dir, tree) = empty_host();
    let halves = vec![("3g.40gb", 1, 0, 40192), ("3g.40gb", 2, 0, 40192)];
    nvidia::install(&tree, &[nvidia::Gpu::a100(7, 0, Some(halves))], Layout::Host, VERSION)
        .unwrap();
    assert_eq!(with(&tree, "single").column("resourceName"), vec![gpu; 2]);
}

#[test]
fn a_custom_model_gives_a_valid_resource_that_no_other_family_has() {
    let (_dir, tree) = empty_host();
    tree.device_node("dev/apex_0", (120, 0), None).unwrap();
    for (model, name) in [("u55c", "u55c"), ("edge tpu+", "edge-tpu"), ("npu", "custom-npu")] {
        let attributes = json!({"vendor": "acme", "kind": "asic", "model": model});
        let settings =
            json!({"custom": [{"match": {"node": "/dev/apex_*"}, "attributes": attributes}]});
        let served = Served::with(&tree, "custom", settings, Labels::new());
        assert_eq!(served.listings(), [format!("polydra.dev/{name}=custom-apex-0")]);
    }
}

#[test]
fn an_unknown_choice_is_refused_with_the_known_ones() {
    let (_dir, tree) = empty_host();
    for (setting, known) in [
        ("nvidia: {migStrategy: all}", "single"),
        ("amd: {naming: none}", "mixed"),
        ("neuron: {resource: neurondevice}", "neuroncore"),
    ] {
        let output = run(tree.root(), &[&config(&tree, &format!("settings: {{{setting}}}"))]);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(known)
        );
    }
}

#[test]
fn plugins_and_dra_drivers_are_recognized_and_labellers_are_not() {
    let families = families();
    for (image, program, expected) in [
        ("mirror/nvidia/k8s-device-plugin:v0.17.1", "nvidia-device-plugin", "nvidia jetson"),
        ("mirror/nvidia/k8s-device-plugin:v0.17.1", "/usr/bin/gpu-feature-discovery", ""),
        ("mirror/nvidia/k8s-device-plugin:v0.17.1", "config-manager", ""),
        ("mirror/nvidia-gpu-device-plugin@sha256:0", "", "nvidia jetson"),
        ("mirror/nvidia/dra-driver-nvidia-gpu:v0.5.1", "bash", "nvidia jetson"),
        ("rocm/k8s-device-plugin", "", "amd"),
        ("rocm/k8s-device-plugin:labeller-latest", "", ""),
        ("intel/intel-gpu-plugin:0.36.0", "", "intel-gpu"),
        ("intel/intel-npu-plugin:0.36.0", "", "npu"),
        ("mirror/docker-k8s-device-plugin/docker-k8s-device-plugin:latest", "", "gaudi"),
        ("mirror/gke-release/tpu-device-plugin:1.35.7-gke.0", "", "tpu"),
        ("mirror/neuron/neuron-device-plugin:2.29.16.0", "", "neuron"),
        ("mirror/neuron/neuron-scheduler:2.29.16.0", "", ""),
    ] {
        let served_by = families.iter().filter(|family| {
            family.vendor_stack().is_some_and(|stack| stack.is_driver(image, &[program.into()]))
        });
        assert_eq!(
            Vec::from_iter(served_by.map(|family| family.name())).join(" "),
            expected,
            "{image}"
        );
    }
}

#[test]
fn switching_an_operators_plugin_does_not_pause_the_family() {
    let family = families().named("nvidia").unwrap().clone();
    let polydra_model::SwitchLabel { key, on, off } =
        family.vendor_stack().unwrap().switch_labels[0];
    let plugin = family.vendor_plugin().unwrap();
    assert!(!plugin.is_pause_label(key, on) && !plugin.is_pause_label(key, off));
    assert!(plugin.is_pause_label(key, "paused-for-driver-upgrade"));
}
