//! The node labels that each vendor's own software would write.

use polydra_model::Labels;
use polydra_sim::{amd, neuron, tpu};
use serde_json::json;

use crate::served::{Served, pairs};
use crate::*;

/// The family's vendor labels that start with this prefix, with the prefix removed.
fn under(prefix: &str, tree: &Tree, family: &str) -> Labels {
    let labels = Served::on(tree, family).found.vendor_labels.into_iter();
    labels.filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value))).collect()
}

#[test]
fn each_profile_has_exactly_its_vendors_labels() {
    let instinct = "device-id=74a1 product-name=AMD_Instinct_MI300X_OAM family=AI \
                    driver-version=6.12.12
        compute-partitioning-supported=true memory-partitioning-supported=false";
    let gke = "cloud.google.com/gke-";
    for (profile, family, prefix, expected) in [
        (
            "mi300x-x8",
            "amd",
            "amd.com/gpu.",
            format!(
                "{instinct} vram=192G simd-count=1216 cu-count=304 \
                 compute-memory-partition=spx_nps1"
            )
            .as_str(),
        ),
        (
            "mi300x-cpx",
            "amd",
            "amd.com/gpu.",
            &format!(
                "{instinct} vram=24G simd-count=152 cu-count=38 compute-memory-partition=cpx_nps4"
            ),
        ),
        (
            "mi300x-cpx",
            "amd",
            "beta.amd.com/gpu.",
            "device-id=74a1 device-id.74a1=8 family=AI family.AI=64 vram=24G vram.24G=64
            product-name=AMD_Instinct_MI300X_OAM product-name.AMD_Instinct_MI300X_OAM=8
            simd-count=152 simd-count.152=64 cu-count=38 cu-count.38=64",
        ),
        (
            "intel-max",
            "intel-gpu",
            "gpu.intel.com/",
            "device-id.0380-0bd5.present=true device-id.0380-0bd5.count=4
            family=Max_Series product=Max_1550 device.count=4",
        ),
        (
            "intel-arc",
            "intel-gpu",
            "gpu.intel.com/",
            "device-id.0300-a7a0.present=true device-id.0300-a7a0.count=1
            device-id.0300-56a0.present=true device-id.0300-56a0.count=1
            device-id.0300-e211.present=true device-id.0300-e211.count=4 family=A_Series",
        ),
        (
            "gaudi3x8",
            "gaudi",
            "habana.ai/",
            "device.family=gaudi device.count=8 device.id=1060 device.type=GAUDI3
            driver.version=1.21.0 driver.hash=ca59b5a fw.version=hl-gaudi3-1.21.0-fw-59.2.1",
        ),
        ("tpu-v4", "tpu", gke, "tpu-topology=2x2x1 accelerator-count=4"),
        ("tpu-v6e", "tpu", gke, "tpu-topology=2x4 accelerator-count=8"),
        ("tpu-7x", "tpu", gke, "tpu-topology=2x2x1 accelerator-count=4"),
        ("trn2x16", "neuron", "", ""),
        ("inf2x12", "neuron", "", ""),
        ("edge", "npu", "", ""),
        ("jetson", "jetson", "", ""),
        ("mixed", "intel-gpu", "intel.feature", ""),
        ("mixed", "gaudi", "", ""),
        ("edge", "amd", "", ""),
    ] {
        assert_eq!(under(prefix, &simulate(profile).1, family), pairs(expected), "{profile}");
    }
}

#[test]
fn amd_gpus_that_differ_are_counted_by_value() {
    let (_dir, tree) = empty_host();
    amd::install(&tree, &[amd::Gpu::mi300x(5), amd::Gpu::rx7900xtx(0x23)], 0).unwrap();
    assert_eq!(under("amd.com/gpu.vram", &tree, "amd"), pairs(".192G=1 .24G=1"));
    assert_eq!(under("amd.com/gpu.family", &tree, "amd"), pairs(".AI=1 .GC_11_0_0=1"));
}

#[test]
fn an_ultraserver_is_labelled_once_it_is_elected() {
    let (_dir, tree) = simulate("trn2x16");
    neuron::join_ultraserver(&tree, 0xab00, 3).unwrap();
    assert_eq!(
        under("neuron.amazonaws.com/ultraserver-", &tree, "neuron"),
        pairs(
            "mode=1_2_4 server-id-4=000000000000ab00 node-id-4=3 server-id-2=000000000000ab02 \
             node-id-2=1"
        )
    );
    tree.facts("sys/class/neuron_device", &[("ultraserver_mode", "busy")]).unwrap();
    assert_eq!(under("", &tree, "neuron"), Labels::new());
}

#[test]
fn a_tpu_label_does_not_outlive_the_fact_that_it_came_from() {
    let (_dir, tree) = empty_host();
    tpu::install(&tree, tpu::V6E, 4).unwrap();
    let discover = |settings, labels| Served::with(&tree, "tpu", settings, labels).found;
    let topology = |shape| json!({"tpu": {"topology": shape}});
    let first = discover(topology("4x4"), Labels::new()).vendor_labels;
    assert_eq!(first, pairs("cloud.google.com/gke-tpu-topology=4x4"));
    let changed = discover(topology("4x8"), first).vendor_labels;
    assert_eq!(changed, pairs("cloud.google.com/gke-tpu-topology=4x8"));
    let unset = discover(json!({}), changed).vendor_labels;
    assert_eq!(unset, Labels::new());
    assert_eq!(discover(json!({}), unset).topology.unwrap(), "2x2");
}
