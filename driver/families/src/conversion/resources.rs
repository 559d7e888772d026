//! The extended resources that vendors' plugins offer, and the node labels that go with them.

use crate::catalog::{Condition, ResourceRule, Selector, Set};
use crate::family::catalogs;

/// What an extended resource stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    /// Devices that a family serves.
    Offered(Offer),
    /// An accelerator for which no claim can stand, and why.
    Refused(&'static str),
    /// One of Kubernetes' own resources, or a network device.
    Unrelated,
    /// An extended resource that does not look like an accelerator.
    Unknown,
}

/// The devices behind one extended resource. Two offers of the same resource are equal.
#[derive(Clone, Debug)]
pub struct Offer {
    /// The resource's full name.
    pub resource: String,
    /// The DeviceClass of the devices' vendor.
    pub class: &'static str,
    rule: ResourceRule,
    label: fn(&str, &str, &str) -> Option<Condition>,
}

impl PartialEq for Offer {
    fn eq(&self, other: &Self) -> bool {
        self.resource == other.resource
    }
}

impl Eq for Offer {}

impl Offer {
    /// The CEL expression that picks the devices from their class.
    pub fn selector(&self) -> String {
        Selector::equals("resourceName", &self.resource).cel()
    }

    /// Whether a container must get all of its devices of this resource from one claim.
    pub fn needs_whole_claim(&self) -> bool {
        self.rule.needs_whole_claim
    }

    /// How to ask for `count` devices that the runtime accepts together, or why no claim can.
    pub fn set(&self, count: u32) -> Result<Set, &'static str> {
        (self.rule.set)(count)
    }

    /// What this node label says of the devices, or `None` if attributes cannot say the same.
    pub fn label(&self, key: &str, value: &str) -> Option<Condition> {
        (self.label)(&self.resource, key, value)
    }
}

/// Whether a node label is one that a vendor's software writes.
pub fn is_vendor_label(key: &str) -> bool {
    let mut prefixes = catalogs().iter().flat_map(|catalog| catalog.conversion.label_prefixes);
    prefixes.any(|prefix| key.starts_with(prefix))
}

/// Looks a resource up among the families. For one that no family knows, it guesses from the name.
pub fn resource(full_name: &str) -> Resource {
    let Some((domain, _)) = full_name.split_once('/') else { return Resource::Unrelated };
    let known = catalogs().iter().find_map(|catalog| {
        let label = catalog.conversion.label;
        Some(match (catalog.conversion.resource)(full_name)? {
            Ok(rule) => Resource::Offered(Offer {
                resource: full_name.into(),
                class: rule.class,
                rule,
                label,
            }),
            Err(reason) => Resource::Refused(reason),
        })
    });
    known.unwrap_or_else(|| guess(&full_name.to_ascii_lowercase(), domain))
}

/// Words that mark an accelerator in the names of resources that no family serves.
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
/// Words that mark a network device. Admins name those resources themselves, often in the domain of
/// the GPUs' vendor.
const NETWORK_WORDS: &[&str] =
    &["rdma", "sriov", "roce", "mlnx", "mlx", "hostdev", "nic", "efa", "eni", "ib", "net", "cx"];

fn guess(full_name: &str, domain: &str) -> Resource {
    let words = || full_name.split(|c: char| !c.is_ascii_alphabetic());
    let is_accelerator = |word: &str| {
        ACCELERATOR_WORDS.iter().any(|known| word.starts_with(known) || word.ends_with(known))
    };
    let is_network = |word: &str| NETWORK_WORDS.iter().any(|known| word.starts_with(known));
    let is_vendors = catalogs().iter().any(|catalog| catalog.conversion.domains.contains(&domain));
    if words().any(is_network) {
        Resource::Unrelated
    } else if is_vendors || words().any(is_accelerator) {
        Resource::Refused("Polydra does not know this accelerator resource")
    } else {
        Resource::Unknown
    }
}
