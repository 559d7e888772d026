//! What holds for every device of every family.

use std::collections::BTreeSet;

use polydra_model::{Interconnect, Kind, Precision, RUNTIMES};

use crate::*;

const TEXTS: [&str; 10] = [
    "vendor",
    "kind",
    "model",
    "architecture",
    "runtime",
    "id",
    "precisions",
    "interconnect",
    "partition",
    "stack",
];
const GROUPINGS: [&str; 8] =
    ["enforced", "parent", "island", "fabric", "group2", "group4", "group8", "resourceName"];

pub fn assert_schema(device: &Value) {
    let (name, attributes) =
        (device["name"].as_str().unwrap(), device["attributes"].as_object().unwrap());
    let text = |key: &str| attributes[key].as_str().unwrap();
    assert!(
        name.len() <= 63
            && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
            && !name.ends_with('-')
    );
    assert!(attributes.len() + device["capacity"].as_object().unwrap().len() <= 32);
    for (key, value) in attributes {
        match key.as_str() {
            "memoryGiB" | "resource.kubernetes.io/numaNode" => assert!(value.is_u64()),
            "shared" | "rdma" | "ecc" => assert!(value.is_boolean()),
            "driverVersion" => assert_eq!(
                text(key)
                    .split('.')
                    .filter(|part| part.parse::<u32>().is_ok_and(|n| n.to_string() == *part))
                    .count(),
                3
            ),
            key if TEXTS.contains(&key) => assert!(text(key).len() <= 64),
            key => {
                let is_foreign = key.starts_with("resource.kubernetes.io/pci")
                    || key.starts_with("resource.aws.com/devicegroup");
                assert!(
                    (GROUPINGS.contains(&key) || is_foreign) && (1..=64).contains(&text(key).len()),
                    "{key}"
                );
            }
        }
    }
    assert!(
        TEXTS
            .iter()
            .chain(&["memoryGiB", "shared", "rdma", "ecc", "driverVersion"])
            .all(|key| attributes.contains_key(*key))
    );
    assert!(
        ["vendor", "model", "architecture", "runtime", "id"]
            .iter()
            .all(|key| !text(key).is_empty())
    );
    assert_eq!(text("model"), text("model").to_lowercase());
    assert!(Kind::NAMES.contains(&text("kind")));
    assert!(Interconnect::NAMES.contains(&text("interconnect")), "{name}: link not in its catalog");
    assert!(text("precisions").split_terminator(',').all(|word| Precision::NAMES.contains(&word)));
    let is_linked = !matches!(text("interconnect"), "pcie" | "none");
    assert_eq!(attributes.contains_key("island"), is_linked);
    assert_eq!(attributes.contains_key("parent"), !text("partition").is_empty());
}

#[test]
fn every_profile_fits_the_one_schema_with_or_without_ioctls() {
    for profile in polydra_sim::PROFILES {
        let (_dir, tree) = simulate(profile.name);
        let (found, blind) = (Found::on(&tree), Found::without_ioctls(&tree));
        assert!(!found.devices().is_empty() && found.names() == blind.names(), "{}", profile.name);
        for found in [found, blind] {
            println!("{}: {:#}", profile.name, found.0);
            found.assert_no_problems();
            found.devices().iter().for_each(assert_schema);
            assert!(found.column("resourceName").iter().all(Value::is_string));
            let ids: BTreeSet<_> = found.column("id").iter().map(Value::to_string).collect();
            assert_eq!(
                [ids.len(), BTreeSet::from_iter(found.names()).len()],
                [found.devices().len(); 2]
            );
            assert!(found.column("parent").iter().all(|parent| !ids.contains(&parent.to_string())));
            for size in [2, 4, 8] {
                let groups = found.column(&format!("group{size}"));
                assert!(groups.iter().all(|group| group.is_null()
                    || groups.iter().filter(|other| *other == group).count() == size));
            }
        }
    }
}

#[test]
fn the_values_that_have_been_released_stay() {
    for (names, released) in [
        (Kind::NAMES, "gpu,igpu,tpu,asic,npu,fpga,cpu"),
        (Interconnect::NAMES, "nvlink,xgmi,xelink,roce,ici,neuronlink,pcie,none"),
        (Precision::NAMES, "fp64,tf32,fp16,bf16,fp8,fp8fnuz,fp6,fp4,int8,int4"),
        (RUNTIMES, "cpu,cuda,neuron,oneapi,openvino,rocm,synapse,xla,xrt"),
    ] {
        assert!(released.split(',').all(|name| names.contains(&name)), "{names:?}");
    }
}

#[test]
fn each_familys_catalog_has_the_names_that_its_devices_publish() {
    for profile in polydra_sim::PROFILES {
        for device in Found::on(&simulate(profile.name).1).devices() {
            let name = device["name"].as_str().unwrap();
            let mut catalogs = polydra_families::catalogs().iter();
            let catalog =
                catalogs.find(|catalog| polydra_model::is_of_family(name, catalog.family)).unwrap();
            let text = |key: &str| device["attributes"][key].as_str().unwrap();
            assert!(catalog.vendors.contains(&text("vendor")), "{name}: vendor");
            assert!(catalog.runtimes.contains(&text("runtime")), "{name}: runtime");
        }
    }
}

#[test]
fn no_code_outside_the_families_names_a_vendor() {
    let repo = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut grep = Command::new("grep");
    grep.current_dir(repo).args([
        "-rniwE",
        "--include=*.rs",
        "--include=*.proto",
        "--exclude=generated.rs",
        "nvidia|nvml|cuda|jetson|amd|amdgpu|rocm|intel|i915|gaudi|habana(labs)?|google|aws|neuron",
    ]);
    let dirs = [
        "cli/src",
        "driver/api",
        "driver/config",
        "driver/kubernetes/src",
        "driver/controller/src",
        "driver/model",
        "driver/slices",
        "driver/families/src/catalog",
        "driver/families/src/common",
        "kubelet-plugin",
        "proto",
    ];
    let output = grep.args(dirs).output().unwrap();
    assert_eq!(
        (String::from_utf8_lossy(&output.stdout).as_ref(), output.status.code()),
        ("", Some(1))
    );
}
