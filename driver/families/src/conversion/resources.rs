//! The extended resources that vendors' plugins offer, and the node labels that go with them.

use std::fmt;

use crate::catalog::{Catalog, Condition, DraClass, PeerRule, ResourceRule, Selector, Set};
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
#[derive(Clone)]
pub struct Offer {
    /// The resource's full name.
    pub resource: String,
    rule: ResourceRule,
    catalog: &'static Catalog,
}

impl fmt::Debug for Offer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.resource)
    }
}

impl PartialEq for Offer {
    fn eq(&self, other: &Self) -> bool {
        self.resource == other.resource
    }
}

impl Eq for Offer {}

impl Offer {
    /// The CEL expression that picks the devices from [`ANY_CLASS`](crate::catalog::ANY_CLASS).
    /// Their vendor's class would not do, because a node's config can put partitions or shares
    /// behind any resource's name.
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
        (self.catalog.conversion.label)(&self.resource, key, value)
    }

    /// The `runtime` attribute of the devices, for which an image that asks for them is built.
    pub fn runtime(&self) -> &'static str {
        self.catalog.runtimes.first().copied().unwrap_or_default()
    }

    /// The CEL for the choice that a pod's annotation makes among the devices, or why there is
    /// none. `None` if the annotation is not about them.
    pub fn annotation(&self, key: &str, value: &str) -> Option<Result<String, &'static str>> {
        (self.catalog.conversion.annotation)(key, value)
    }

    /// The resource that says how many MiB of each of the devices a container needs.
    pub fn memory_resource(&self) -> Option<&'static str> {
        let mut pairs = self.catalog.conversion.memory_resources.iter();
        pairs.find(|(devices, _)| *devices == self.resource).map(|(_, memory)| *memory)
    }

    /// What Ray calls the devices, if KubeRay counts this resource.
    pub fn ray_resource(&self) -> Option<&'static str> {
        (self.catalog.conversion.ray_resource)(&self.resource)
    }

    /// The variables that operators set because of this resource.
    pub fn peers(&self) -> Option<PeerRule> {
        self.catalog.conversion.peers
    }

    /// How many devices a job has on nodes with this value of [`PeerRule::topology_label`].
    pub fn fabric_size(&self, topology: &str) -> Option<usize> {
        (self.catalog.job.as_ref()?.fabric_size)(topology)
    }
}

/// Looks up a DeviceClass of a vendor's own DRA driver. An error says why it has no equivalent.
pub fn dra_class(name: &str) -> Option<Result<DraClass, &'static str>> {
    catalogs().iter().find_map(|catalog| (catalog.conversion.dra_class)(name))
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
        Some(match (catalog.conversion.resource)(full_name)? {
            Ok(rule) => Resource::Offered(Offer { resource: full_name.into(), rule, catalog }),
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
/// Words that mark a NIC which may do RDMA. Admins name those resources themselves, often in the
/// domain of the GPUs' vendor.
const RDMA_WORDS: &[&str] =
    &["rdma", "sriov", "roce", "mlnx", "mlx", "hostdev", "efa", "ib", "infiniband", "cx"];
/// Further words that mark a network device.
const NETWORK_WORDS: &[&str] = &["nic", "eni", "ib", "net"];

/// Whether an extended resource's name suggests that its device plugin gives out RDMA NICs.
pub fn is_rdma_resource(full_name: &str) -> bool {
    let is_rdma =
        |word: &str| word != "ibm" && RDMA_WORDS.iter().any(|known| word.starts_with(known));
    full_name.to_ascii_lowercase().split(|c: char| !c.is_ascii_alphabetic()).any(is_rdma)
}

fn guess(full_name: &str, domain: &str) -> Resource {
    let words = || full_name.split(|c: char| !c.is_ascii_alphabetic());
    let is_accelerator = |word: &str| {
        ACCELERATOR_WORDS.iter().any(|known| word.starts_with(known) || word.ends_with(known))
    };
    let is_network = |word: &str| NETWORK_WORDS.iter().any(|known| word.starts_with(known));
    let is_vendors = catalogs().iter().any(|catalog| catalog.conversion.domains.contains(&domain));
    if is_rdma_resource(full_name) || words().any(is_network) {
        Resource::Unrelated
    } else if is_vendors || words().any(is_accelerator) {
        Resource::Refused("Polydra does not know this accelerator resource")
    } else {
        Resource::Unknown
    }
}
