//! The extended resources that vendors' plugins offer.

use super::Offer;
use super::sets::Rule;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Offered(Offer),
    /// An accelerator for which no claim can stand, and why.
    Refused(&'static str),
    /// Kubernetes' own, or a network device.
    Unrelated,
    /// An extended resource that does not look like an accelerator.
    Unknown,
}

const VENDOR_DOMAINS: &[&str] = &["nvidia.com", "amd.com", "habana.ai"];
const ACCELERATOR_WORDS: &[&str] = &[
    "gpu",
    "tpu",
    "npu",
    "xpu",
    "hpu",
    "vpu",
    "ipu",
    "mlu",
    "dcu",
    "gcu",
    "fpga",
    "accel",
    "ascend",
    "gaudi",
    "neuron",
    "xilinx",
    "tenstorrent",
    "qaic",
    "cuda",
];
/// Admins name these themselves, often in the domain of the GPUs' vendor.
const NETWORK_WORDS: &[&str] =
    &["rdma", "sriov", "roce", "mlnx", "mlx", "hostdev", "nic", "efa", "eni", "ib", "net", "cx"];

pub fn resource(full_name: &str) -> Resource {
    let Some((domain, name)) = full_name.split_once('/') else { return Resource::Unrelated };
    let offered =
        |class, sets| Resource::Offered(Offer { resource: full_name.into(), class, sets });
    match (domain, name) {
        ("nvidia.com", _)
            if name == "gpu.shared" || name.strip_suffix(".shared").is_some_and(is_mig_profile) =>
        {
            offered("nvidia.polydra.dev", Rule::Shares)
        }
        ("nvidia.com", _) if name == "gpu" || is_mig_profile(name) => {
            offered("nvidia.polydra.dev", Rule::Loose)
        }
        ("amd.com", _) if name == "gpu" || is_amd_partition(name) => {
            offered("amd.polydra.dev", Rule::Loose)
        }
        ("gpu.intel.com", "i915" | "xe") | ("npu.intel.com", "accel") => {
            offered("intel.polydra.dev", Rule::Loose)
        }
        ("gpu.intel.com", _) if name.ends_with("monitoring") => {
            Resource::Refused("it watches every GPU and holds none; write a claim with adminAccess")
        }
        ("habana.ai", "gaudi") => offered("intel.polydra.dev", Rule::Gaudi),
        ("google.com", "tpu") => offered("google.polydra.dev", Rule::Tpu),
        ("aws.amazon.com", "neuron") => offered("aws.polydra.dev", Rule::Neuron),
        ("aws.amazon.com", "neuroncore") => offered("aws.polydra.dev", Rule::NeuronCore),
        ("aws.amazon.com", "neurondevice") => {
            Resource::Refused("that name is retired; write aws.amazon.com/neuron")
        }
        _ => guess(&full_name.to_ascii_lowercase(), domain),
    }
}

fn guess(full_name: &str, domain: &str) -> Resource {
    let words = || full_name.split(|c: char| !c.is_ascii_alphabetic());
    let is_accelerator = |word: &str| {
        ACCELERATOR_WORDS.iter().any(|known| word.starts_with(known) || word.ends_with(known))
    };
    let is_network = |word: &str| NETWORK_WORDS.iter().any(|known| word.starts_with(known));
    if words().any(is_network) {
        Resource::Unrelated
    } else if VENDOR_DOMAINS.contains(&domain) || words().any(is_accelerator) {
        Resource::Refused("Polydra does not know this accelerator resource")
    } else {
        Resource::Unknown
    }
}

/// Such as `mig-1g.10gb`, `mig-1c.3g.40gb` or `mig-1g.10gb.me`.
fn is_mig_profile(name: &str) -> bool {
    name.strip_prefix("mig-").is_some_and(|profile| {
        profile.starts_with(|c: char| c.is_ascii_digit())
            && profile.contains("g.")
            && profile.contains("gb")
            && profile.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    })
}

/// Such as `cpx_nps4`.
pub(super) fn is_amd_partition(name: &str) -> bool {
    name.split_once("_nps").is_some_and(|(compute, memory)| {
        ["spx", "dpx", "tpx", "qpx", "cpx"].contains(&compute)
            && ["1", "2", "3", "4", "6", "8"].contains(&memory)
    })
}
