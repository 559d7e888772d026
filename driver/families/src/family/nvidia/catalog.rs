//! NVIDIA's names and rules, for the chart and the commands.

use super::hami;
use crate::catalog::{
    ANY_CLASS, ATTRIBUTES, Catalog, ChannelRule, Condition, Conversion, DraClass, ResourceRule,
    Selector, Set,
};
use crate::family::cuda::{self, vendor::GPU};

/// The name of the family, of the vendor and of the kernel module.
pub const NAME: &str = "nvidia";
pub const NVLINK: &str = "nvlink";
/// NVIDIA's DRA driver that hands out channels between GPUs.
pub const COMPUTE_DOMAINS: &str = "compute-domain.nvidia.com";

pub const CATALOG: Catalog = Catalog {
    vendors: &[NAME],
    runtimes: &["cuda"],
    links: &[NVLINK],
    class_resources: CLASS_RESOURCES,
    other_resources: &["nvidia[.]com/mig-.+"],
    resource_pattern: Some("nvidia[.]com/"),
    label_pattern: Some("nvidia[.]com/(gpu[.]|cuda[.]|mig[.-]|mps[.]capable$)"),
    conversion: Conversion {
        resource,
        domains: &["nvidia.com"],
        label_prefixes: &["nvidia.com/"],
        label,
        other_dra_drivers: &[COMPUTE_DOMAINS],
        dra_class,
        annotation: hami::annotation,
        memory_resources: &[(GPU, hami::MEMORY)],
        ray_resource: |name| (!name.ends_with(".shared")).then_some("GPU"),
        ..Conversion::NONE
    },
    // The kernel driver has 2048 channels by default. Other software gives everyone channel 0.
    channels: Some(ChannelRule { runtime: "cuda", numbers: 1..2048 }),
    probe: Some(&cuda::PROBE),
    monitors: &[
        "dcgm-exporter",
        "gpu-feature-discovery",
        "gpu-kubelet-plugin",
        "nv-fabricmanager",
        "nv-hostengine",
        "nvidia-device-plugin",
        "nvidia-gridd",
        "nvidia-imex",
        "nvidia-persistenced",
        "nvidia-powerd",
    ],
    ..Catalog::new(NAME)
};

/// Whole GPUs and the MIG profiles of 40 GB and 80 GB boards, and then the shared form of each.
const CLASS_RESOURCES: &[&str] = &[
    "nvidia.com/gpu",
    "nvidia.com/mig-1g.5gb",
    "nvidia.com/mig-2g.10gb",
    "nvidia.com/mig-3g.20gb",
    "nvidia.com/mig-4g.20gb",
    "nvidia.com/mig-7g.40gb",
    "nvidia.com/mig-1g.10gb",
    "nvidia.com/mig-1g.20gb",
    "nvidia.com/mig-2g.20gb",
    "nvidia.com/mig-3g.40gb",
    "nvidia.com/mig-4g.40gb",
    "nvidia.com/mig-7g.80gb",
    "nvidia.com/gpu.shared",
    "nvidia.com/mig-1g.5gb.shared",
    "nvidia.com/mig-2g.10gb.shared",
    "nvidia.com/mig-3g.20gb.shared",
    "nvidia.com/mig-4g.20gb.shared",
    "nvidia.com/mig-7g.40gb.shared",
    "nvidia.com/mig-1g.10gb.shared",
    "nvidia.com/mig-1g.20gb.shared",
    "nvidia.com/mig-2g.20gb.shared",
    "nvidia.com/mig-3g.40gb.shared",
    "nvidia.com/mig-4g.40gb.shared",
    "nvidia.com/mig-7g.80gb.shared",
];

fn resource(full_name: &str) -> Option<Result<ResourceRule, &'static str>> {
    let name = full_name.strip_prefix("nvidia.com/")?;
    let is_known = |name: &str| name == "gpu" || is_mig_profile(name);
    if name.strip_suffix(".shared").is_some_and(is_known) {
        return Some(Ok(ResourceRule { set: shares, ..ResourceRule::LOOSE }));
    }
    is_known(name).then_some(Ok(ResourceRule::LOOSE)).or(hami::refusal(full_name).map(Err))
}

fn dra_class(name: &str) -> Option<Result<DraClass, &'static str>> {
    const DRIVER: &str = "gpu.nvidia.com";
    let is_gpu = Selector::equals("kind", "gpu");
    Some(match name {
        "gpu.nvidia.com" => {
            let devices = Selector::All(vec![is_gpu, Selector::lacks("partition")]);
            let class = DraClass::new(DRIVER, "nvidia.polydra.dev", devices);
            Ok(DraClass { attribute: gpu_attribute, ..class })
        }
        "mig.nvidia.com" => {
            // A virtual GPU has a partition too, but no parent.
            let devices =
                vec![Selector::equals("vendor", NAME), is_gpu, Selector::Has("parent".into())];
            Ok(DraClass {
                attribute: mig_attribute,
                matching: &[("parentUUID", "parent")],
                ..DraClass::new(DRIVER, ANY_CLASS, Selector::All(devices))
            })
        }
        "vfio.gpu.nvidia.com" => Err(
            "it passes a GPU through to a virtual machine; use the class passthrough.polydra.dev, \
             once an admin has allowed that",
        ),
        _ => return None,
    })
}

fn gpu_attribute(name: &str, value: &str) -> Option<String> {
    match name {
        "type" => (value == "gpu").then(|| Selector::lacks("partition").cel()),
        "uuid" => Some(Selector::equals("id", value).cel()),
        "productName" => product(&value.replace(' ', "-")),
        "architecture" => {
            let family = value.to_ascii_lowercase().replace(' ', "-");
            Some(Selector::OneOf("architecture", architectures(&family)?).cel())
        }
        _ => None,
    }
}

fn mig_attribute(name: &str, value: &str) -> Option<String> {
    match name {
        "type" => (value == "mig").then(|| Selector::Has("parent".into()).cel()),
        "parentUUID" => Some(Selector::equals("parent", value).cel()),
        // The two drivers may spell a profile's suffix, such as `+me`, differently.
        "profile" if value.ends_with("gb") => Some(Selector::equals("partition", value).cel()),
        "architecture" => gpu_attribute(name, value),
        _ => None,
    }
}

fn shares(_count: u32) -> Result<Set, &'static str> {
    let caveat = "only nodes whose settings.nvidia.devicePluginConfig has renameByDefault offer it";
    Ok(Set::default().with_caveat(caveat))
}

fn label(resource: &str, key: &str, value: &str) -> Option<Condition> {
    Some(Condition::Selector(match key.strip_prefix("nvidia.com/gpu.")? {
        "present" => return (value == "true").then_some(Condition::Implied),
        "product" if resource.trim_end_matches(".shared") == GPU => product(value)?,
        "family" => Selector::OneOf("architecture", architectures(value)?).cel(),
        "compute.major" => capability(&number(value, 99)?.to_string(), "[0-9]"),
        "compute.minor" => capability("[0-9]+", &number(value, 9)?.to_string()),
        _ => return None,
    }))
}

/// The values of `gpu.product` that mean exactly one model. No attribute tells an H100 SXM from an
/// H100 PCIe, so neither of those is here.
const PRODUCTS: &[(&str, &str)] = &[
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

/// The CEL for a product. It selects whole GPUs, because the label has a suffix on a node that
/// offers MIG instances as GPUs.
fn product(product: &str) -> Option<String> {
    let equals = |attribute, value| Selector::equals(attribute, value).cel();
    let model = if product == "NVIDIA-H100-NVL" {
        format!("{} && {ATTRIBUTES}.?memoryGiB.orValue(0) == 94", equals("model", "h100"))
    } else {
        let (_, model) = PRODUCTS.iter().find(|(label, _)| *label == product)?;
        equals("model", model)
    };
    Some(format!("{model} && {}", equals("partition", "")))
}

fn architectures(family: &str) -> Option<&'static [&'static str]> {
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

/// The CEL for a compute capability, whose two parts are regular expressions. It uses `has`,
/// because after `orValue` the API server cannot bound the length of the text that is matched.
fn capability(major: &str, minor: &str) -> String {
    let architecture = format!("{ATTRIBUTES}.architecture");
    format!(r#"has({architecture}) && {architecture}.matches("^sm_{major}{minor}$")"#)
}

/// Labels compare as text, so `09` is not 9.
fn number(text: &str, most: u8) -> Option<u8> {
    text.parse().ok().filter(|number: &u8| *number <= most && number.to_string() == text)
}

/// Whether this is a name such as `mig-1g.10gb`, `mig-1c.3g.40gb` or `mig-1g.10gb.me`.
fn is_mig_profile(name: &str) -> bool {
    name.strip_prefix("mig-").is_some_and(|profile| {
        profile.starts_with(|c: char| c.is_ascii_digit())
            && profile.contains("g.")
            && profile.contains("gb")
            && profile.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    })
}
