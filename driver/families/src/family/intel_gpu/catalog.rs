//! The names and rules of Intel's GPUs, for the chart and the commands.

use super::driver::NAME;
use super::probe::PROBE;
use crate::catalog::{ANY_CLASS, Catalog, Condition, Conversion, DraClass, ResourceRule, Selector};

pub const XE_LINK: &str = "xelink";

pub const CATALOG: Catalog = Catalog {
    vendors: &["intel"],
    runtimes: &["oneapi"],
    links: &[XE_LINK],
    class_resources: &["gpu.intel.com/i915", "gpu.intel.com/xe"],
    resource_pattern: Some("[gn]pu[.]intel[.]com/"),
    label_pattern: Some("gpu[.]intel[.]com/"),
    conversion: Conversion {
        resource,
        label_prefixes: &["gpu.intel.com/", "intel.feature.node.kubernetes.io/"],
        label,
        dra_class,
        ..Conversion::NONE
    },
    probe: Some(&PROBE),
    monitors: &["xpumd"],
    ..Catalog::new(NAME)
};

/// Each value of the label `gpu.intel.com/product`, with its model.
const PRODUCTS: &[(&str, &str)] = &[
    ("Flex_140", "flex140"),
    ("Flex_170", "flex170"),
    ("Max_1100", "max1100"),
    ("Max_1550", "max1550"),
];

fn resource(full_name: &str) -> Option<Result<ResourceRule, &'static str>> {
    match full_name.strip_prefix("gpu.intel.com/")? {
        "i915" | "xe" => Some(Ok(ResourceRule::LOOSE)),
        name if name.ends_with("monitoring") => {
            Some(Err("it watches every GPU and holds none; write a claim with adminAccess"))
        }
        _ => None,
    }
}

/// Intel's class has both whole GPUs and virtual functions.
fn dra_class(name: &str) -> Option<Result<DraClass, &'static str>> {
    let devices = Selector::equals("runtime", "oneapi");
    let class = DraClass::new("gpu.intel.com", ANY_CLASS, devices);
    (name == class.driver).then_some(Ok(class))
}

fn label(_resource: &str, key: &str, value: &str) -> Option<Condition> {
    match key {
        "intel.feature.node.kubernetes.io/gpu" => (value == "true").then_some(Condition::Implied),
        "gpu.intel.com/product" => Condition::of_model(PRODUCTS, value),
        _ => None,
    }
}
