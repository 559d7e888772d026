//! The labels of AMD's node labeller.

use std::collections::BTreeMap;

use polydra_model::host::fact;
use polydra_model::{Host, Labels};

use super::driver::KERNEL_DRIVER;
use super::gpu::Gpu;
use crate::common::labels::{common, put};

pub fn of(host: &Host, gpus: &[&Gpu]) -> Labels {
    let mut labels = Labels::new();
    if gpus.is_empty() {
        return labels;
    }
    let functions = || gpus.iter().filter_map(|gpu| gpu.function.as_ref());
    let nodes = || gpus.iter().flat_map(|gpu| gpu.nodes_at_rest());
    let product = |name: String| name.replace(' ', "_").replace(['(', ')'], "");
    let gib = |bytes: u64| format!("{}G", ((bytes >> 20) + 512) >> 10);
    let mut count =
        |kind, values: &mut dyn Iterator<Item = String>| counted(&mut labels, kind, values);
    count(
        "device-id",
        &mut functions().filter_map(|function| Some(format!("{:04x}", function.device_id?))),
    );
    count(
        "product-name",
        &mut functions()
            .filter_map(|function| fact(&function.dir.join("product_name")).map(product)),
    );
    count(
        "family",
        &mut nodes().filter_map(|node| family(node.architecture.as_ref()?).map(Into::into)),
    );
    count("vram", &mut nodes().filter_map(|node| node.memory_bytes.map(gib)));
    count("simd-count", &mut nodes().map(|node| node.simds.to_string()));
    count("cu-count", &mut nodes().filter_map(|node| Some(node.compute_units?.to_string())));

    let mut set = |kind: &str, value| put(&mut labels, format!("amd.com/gpu.{kind}"), value);
    let of_module = |file| fact(&host.path(format!("/sys/module/{KERNEL_DRIVER}/{file}")));
    set("driver-version", of_module("version"));
    set("driver-src-version", of_module("srcversion"));
    set("compute-memory-partition", common(gpus.iter().filter_map(|gpu| gpu.stated_modes())));
    for kind in ["compute", "memory"] {
        let file = format!("available_{kind}_partition");
        let is_supported = functions().map(|function| function.dir.join(&file).exists()).max();
        set(
            &format!("{kind}-partitioning-supported"),
            is_supported.map(|supported| supported.to_string()),
        );
    }
    labels
}

/// Adds the labels of one fact. Where the devices differ, only the count of each value is given.
fn counted(labels: &mut Labels, kind: &str, values: impl Iterator<Item = String>) {
    let mut counts = BTreeMap::<_, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    for (value, count) in &counts {
        put(labels, format!("beta.amd.com/gpu.{kind}.{value}"), Some(count));
        if counts.len() == 1 {
            put(labels, format!("beta.amd.com/gpu.{kind}"), Some(value));
            put(labels, format!("amd.com/gpu.{kind}"), Some(value));
        } else {
            put(labels, format!("amd.com/gpu.{kind}.{value}"), Some(count));
        }
    }
}

/// The chip family of an architecture. AMD's labeller opens the GPU to ask for it, which we avoid.
fn family(architecture: &str) -> Option<&'static str> {
    Some(match architecture.strip_prefix("gfx")? {
        "900" | "904" | "906" | "908" | "90a" | "940" | "941" | "942" | "950" => "AI",
        "902" | "909" | "90c" => "RV",
        "1010" | "1011" | "1012" | "1030" | "1031" | "1032" | "1034" => "NV",
        "1100" | "1101" | "1102" => "GC_11_0_0",
        "1103" => "GC_11_0_1",
        "1150" | "1151" | "1152" => "GC_11_5_0",
        "1200" | "1201" => "GC_12_0_0",
        _ => return None,
    })
}
