//! What the shipped AcceleratorClasses make of each simulated host.

use std::collections::BTreeSet;

use polydra_api::classes::{AcceleratorClass, Attributes, Variant};
use polydra_kubernetes::objects;
use serde::Deserialize;

use crate::*;

fn shipped(name: &str) -> AcceleratorClass {
    let path =
        format!("{}/../chart/deviceclasses/accelerator/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

fn published(profile: &str) -> Vec<Attributes> {
    let (_dir, tree) = simulate(profile);
    let slices: Vec<Value> =
        serde_saphyr::from_multiple(&stdout(tree.root(), &["-o=slices"])).unwrap();
    let devices = slices.iter().flat_map(|slice| slice["spec"]["devices"].as_array().unwrap());
    let devices = devices.map(|device| objects::Device::deserialize(device).unwrap());
    devices.map(|device| Attributes::from(&device.attributes)).collect()
}

#[test]
fn each_shipped_class_takes_its_own_hardware_and_has_a_class_for_every_runtime() {
    let devices: Vec<_> =
        polydra_sim::PROFILES.iter().flat_map(|profile| published(profile.name)).collect();
    for (name, expected) in [
        ("high-memory-training", "7x, a100, gaudi3, h100, mi300x, trainium2"),
        (
            "cost-optimized-inference",
            "a100 1g.10gb, a100 1g.10gb+me, a100 2g.20gb, b60, b60 vf, l4, rx7900xtx",
        ),
        ("edge-inference", "lunarlake, npu4, orin, raptorlake"),
    ] {
        let spec = shipped(name).spec;
        let taken = devices.iter().filter(|device| spec.rules().selects(Variant::Whole, device));
        let described =
            taken.map(|device| format!("{} {}", device.text("model"), device.text("partition")));
        let described: BTreeSet<_> = described.map(|text| text.trim().to_owned()).collect();
        assert_eq!(Vec::from_iter(described).join(", "), expected);
        for device in &devices {
            assert!(
                spec.variants().contains(&Variant::Runtime(device.text("runtime"))),
                "{device:?}"
            );
        }
    }
}
