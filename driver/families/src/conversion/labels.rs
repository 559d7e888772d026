//! The vendors' node labels that attributes can stand for.
//!
//! A value is listed only if its selector matches the same hardware and no other. No attribute
//! tells an H100 SXM from an H100 PCIe, so neither product is here.

use super::resources::is_amd_partition;
use super::{ATTRIBUTES, quoted, text_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Every node with such a device has the label.
    Implied,
    /// A CEL expression.
    Selector(String),
}

const PREFIXES: &[&str] = &[
    "nvidia.com/",
    "amd.com/",
    "beta.amd.com/",
    "gpu.intel.com/",
    "intel.feature.node.kubernetes.io/",
    "habana.ai/",
    "neuron.amazonaws.com/",
    "cloud.google.com/gke-tpu-",
];

pub fn is_vendor_label(key: &str) -> bool {
    PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

pub(super) fn condition(resource: &str, key: &str, value: &str) -> Option<Condition> {
    let (domain, _) = resource.split_once('/')?;
    let selector = match (domain, key) {
        ("nvidia.com", "nvidia.com/gpu.present")
        | ("gpu.intel.com", "intel.feature.node.kubernetes.io/gpu")
        | ("npu.intel.com", "intel.feature.node.kubernetes.io/npu") => {
            return (value == "true").then_some(Condition::Implied);
        }
        (_, "nvidia.com/gpu.product")
            if resource.trim_end_matches(".shared") == "nvidia.com/gpu" =>
        {
            nvidia_product(value)?
        }
        ("nvidia.com", "nvidia.com/gpu.family") => one_of("architecture", nvidia_family(value)?),
        ("nvidia.com", "nvidia.com/gpu.compute.major") => {
            capability(&number(value, 99)?.to_string(), "[0-9]")
        }
        ("nvidia.com", "nvidia.com/gpu.compute.minor") => {
            capability("[0-9]+", &number(value, 9)?.to_string())
        }
        ("amd.com", "amd.com/gpu.device-id" | "beta.amd.com/gpu.device-id") => {
            is("model", find(AMD_DEVICE_IDS, value)?)
        }
        // A GPU in `spx` is whole, and does not show its memory mode.
        ("amd.com", "amd.com/gpu.compute-memory-partition")
            if is_amd_partition(value) && !value.starts_with("spx") =>
        {
            is("partition", &value.replace('_', "-"))
        }
        ("gpu.intel.com", "gpu.intel.com/product") => is("model", find(INTEL_PRODUCTS, value)?),
        ("google.com", "cloud.google.com/gke-tpu-accelerator") => {
            is("model", find(TPU_ACCELERATORS, value)?)
        }
        _ => return None,
    };
    Some(Condition::Selector(selector))
}

const NVIDIA_PRODUCTS: &[(&str, &str)] = &[
    ("Tesla-T4", "t4"),
    ("NVIDIA-A10", "a10"),
    ("NVIDIA-A10G", "a10g"),
    ("NVIDIA-L4", "l4"),
    ("NVIDIA-L40S", "l40s"),
    ("NVIDIA-B200", "b200"),
    ("NVIDIA-GB200", "gb200"),
    ("NVIDIA-GeForce-RTX-4090", "rtx4090"),
    ("NVIDIA-GeForce-RTX-5090", "rtx5090"),
];

/// The models with one ID.
const AMD_DEVICE_IDS: &[(&str, &str)] = &[
    ("738c", "mi100"),
    ("740f", "mi210"),
    ("740c", "mi250"),
    ("7408", "mi250x"),
    ("74a0", "mi300a"),
];

const INTEL_PRODUCTS: &[(&str, &str)] = &[
    ("Flex_140", "flex140"),
    ("Flex_170", "flex170"),
    ("Max_1100", "max1100"),
    ("Max_1550", "max1550"),
];

/// v5e has two values, for hosts that are set up differently.
const TPU_ACCELERATORS: &[(&str, &str)] = &[
    ("tpu-v4-podslice", "v4"),
    ("tpu-v5p-slice", "v5p"),
    ("tpu-v6e-slice", "v6e"),
    ("tpu7x", "7x"),
];

/// The label of a node that offers MIG instances as GPUs has a suffix, so these mean whole ones.
fn nvidia_product(product: &str) -> Option<String> {
    let model = match product {
        "NVIDIA-H100-NVL" => {
            format!("{} && {ATTRIBUTES}.?memoryGiB.orValue(0) == 94", is("model", "h100"))
        }
        _ => is("model", find(NVIDIA_PRODUCTS, product)?),
    };
    Some(format!("{model} && {}", is("partition", "")))
}

fn nvidia_family(family: &str) -> Option<&'static [&'static str]> {
    Some(match family {
        "pascal" => &["sm_60", "sm_61", "sm_62"],
        "volta" => &["sm_70", "sm_72"],
        "turing" => &["sm_75"],
        "ampere" => &["sm_80", "sm_86", "sm_87"],
        "ada-lovelace" => &["sm_89"],
        "hopper" => &["sm_90"],
        "blackwell" => &["sm_100", "sm_101", "sm_103", "sm_120", "sm_121"],
        _ => return None,
    })
}

/// After `orValue`, the API server would not know the length of the text that is matched.
fn capability(major: &str, minor: &str) -> String {
    let architecture = format!("{ATTRIBUTES}.architecture");
    format!(r#"has({architecture}) && {architecture}.matches("^sm_{major}{minor}$")"#)
}

/// Labels compare as text, so `09` is not 9.
fn number(text: &str, most: u8) -> Option<u8> {
    text.parse().ok().filter(|number: &u8| *number <= most && number.to_string() == text)
}

fn find(table: &[(&str, &'static str)], value: &str) -> Option<&'static str> {
    table.iter().find(|(label, _)| *label == value).map(|(_, model)| *model)
}

fn is(attribute: &str, value: &str) -> String {
    format!("{} == {}", text_of(attribute), quoted(value))
}

fn one_of(attribute: &str, values: &[&str]) -> String {
    let values: Vec<_> = values.iter().map(|value| quoted(value)).collect();
    format!("{} in [{}]", text_of(attribute), values.join(", "))
}
