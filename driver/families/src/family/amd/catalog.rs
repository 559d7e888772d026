//! AMD's names and rules, for the chart and the commands.

use super::driver::NAME;
use super::probe::PROBE;
use super::vendor::GPU;
use crate::catalog::{ANY_CLASS, Catalog, Condition, Conversion, DraClass, ResourceRule, Selector};

pub const XGMI: &str = "xgmi";

pub const CATALOG: Catalog = Catalog {
    vendors: &[NAME],
    runtimes: &["rocm"],
    links: &[XGMI],
    class_resources: &[GPU, "amd.com/spx_nps1", "amd.com/cpx_nps1", "amd.com/cpx_nps4"],
    other_resources: &["amd[.]com/.px_.+"],
    resource_pattern: Some("amd[.]com/"),
    label_pattern: Some("(beta[.])?amd[.]com/gpu[.]"),
    conversion: Conversion {
        resource,
        domains: &["amd.com"],
        label_prefixes: &["amd.com/", "beta.amd.com/"],
        label,
        dra_class,
        ray_resource: |name| (name == GPU).then_some("GPU"),
        ..Conversion::NONE
    },
    probe: Some(&PROBE),
    monitors: &["amd-metrics-exporter", "gpuagent"],
    ..Catalog::new(NAME)
};

fn resource(full_name: &str) -> Option<Result<ResourceRule, &'static str>> {
    let name = full_name.strip_prefix("amd.com/")?;
    (name == "gpu" || is_partition_mode(name)).then_some(Ok(ResourceRule::LOOSE))
}

/// AMD's class has both whole GPUs and partitions.
fn dra_class(name: &str) -> Option<Result<DraClass, &'static str>> {
    let attribute = |name: &str, value: &str| match (name, value) {
        ("type", "amdgpu") => Some(Selector::lacks("partition").cel()),
        ("type", "amdgpu-partition") => Some(Selector::Has("parent".into()).cel()),
        _ => None,
    };
    let class = DraClass::new("gpu.amd.com", ANY_CLASS, Selector::equals("runtime", "rocm"));
    (name == class.driver).then_some(Ok(DraClass { attribute, ..class }))
}

fn label(_resource: &str, key: &str, value: &str) -> Option<Condition> {
    match key {
        "amd.com/gpu.device-id" | "beta.amd.com/gpu.device-id" => {
            Condition::of_model(DEVICE_IDS, value)
        }
        // A GPU in `spx` mode is whole, and its attributes do not show its memory mode.
        "amd.com/gpu.compute-memory-partition"
            if is_partition_mode(value) && !value.starts_with("spx") =>
        {
            Some(Selector::equals("partition", &value.replace('_', "-")).into())
        }
        _ => None,
    }
}

/// Only the models that have a single device ID, since the label then means the same as the model.
const DEVICE_IDS: &[(&str, &str)] = &[
    ("738c", "mi100"),
    ("740f", "mi210"),
    ("740c", "mi250"),
    ("7408", "mi250x"),
    ("74a0", "mi300a"),
];

/// Whether this names a compute mode and a memory mode, as `cpx_nps4` does.
fn is_partition_mode(name: &str) -> bool {
    name.split_once("_nps").is_some_and(|(compute, memory)| {
        ["spx", "dpx", "tpx", "qpx", "cpx"].contains(&compute)
            && ["1", "2", "3", "4", "6", "8"].contains(&memory)
    })
}
