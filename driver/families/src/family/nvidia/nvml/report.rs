//! What NVML says about all of the host's GPUs.

use std::collections::{BTreeMap, BTreeSet};

use polydra_model::pci::Address;
use serde::{Deserialize, Serialize};

/// Captures store this and all that it holds, so a field keeps its name and its meaning.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub gpus: Vec<Gpu>,
    /// Why GPUs could not even be identified.
    pub errors: Vec<String>,
    /// The index of each such GPU in NVML's list, with NVML's return code unless it has not
    /// answered.
    pub unopened: Vec<(u32, Option<u32>)>,
    /// How many GPUs have not answered.
    pub hung: usize,
    /// The newest CUDA that the driver runs, as major * 1000 + minor * 10.
    pub cuda_version: Option<i32>,
    /// Whether NVML has the calls that limit a cgroup's memory.
    #[serde(default)]
    pub has_memory_limits: bool,
}

impl Report {
    pub fn lists(&self, address: Address) -> bool {
        self.gpus.iter().any(|gpu| gpu.address() == Some(address))
    }

    /// The GPUs that NVML serves as it should.
    pub(super) fn working(&self) -> BTreeSet<Address> {
        self.gpus.iter().filter(|gpu| gpu.fault.is_none()).filter_map(Gpu::address).collect()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Gpu {
    /// Its place in NVML's list.
    pub index: u32,
    pub bus_id: String,
    pub device_id: u16,
    pub uuid: Option<String>,
    pub minor: Option<u32>,
    pub product: Option<String>,
    pub memory_bytes: Option<u64>,
    pub capability: Option<(i32, i32)>,
    pub ecc: bool,
    /// `None` if it could not be read.
    pub mig_capable: Option<bool>,
    pub mig_enabled: bool,
    pub mig_instances: Vec<MigInstance>,
    /// The bus IDs at the far ends of its active links. A switch hidden from a guest is `""`.
    pub nvlink_peers: BTreeSet<String>,
    pub fabric: Option<Fabric>,
    /// Whether it is a guest's virtual GPU. `None` if it could not be read.
    pub is_virtual: Option<bool>,
    /// 0 admits any number of processes, 2 admits none and 3 admits one.
    pub compute_mode: Option<u32>,
    pub vbios: Option<String>,
    pub health: Health,
    pub fault: Option<String>,
    pub errors: Vec<String>,
    /// NVML's return code for each fact that it did not give.
    pub refusals: BTreeMap<String, u32>,
}

/// A GPU's registration with its NVSwitches, in the numbers of `nvml.h`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fabric {
    pub state: u8,
    /// An NVML return code, which counts only once the registration is complete.
    pub status: u32,
    /// `None` where the switches serve only this node.
    pub cluster_uuid: Option<String>,
    pub clique_id: u32,
    /// The mask of health fields, or 0 where the driver does not give it.
    pub health_mask: u32,
    /// The summary of that mask, or 0 where the driver does not give it.
    pub health_summary: u8,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Health {
    pub lost: bool,
    pub reset_required: bool,
    pub uncorrected_errors: Option<u64>,
    pub remap_failed: bool,
    /// Whether a bad row stays in use until the next reset.
    pub remap_pending: bool,
    /// Whether a bad page does, on a GPU before Ampere.
    pub retirement_pending: bool,
    /// What the driver asks for; 0 is nothing.
    pub recovery_action: Option<u64>,
    /// The millijoules that it has used since the driver last started it.
    pub energy: Option<u64>,
    pub partial: bool,
}

/// A compute instance, inside its GPU instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MigInstance {
    /// Its place in NVML's list for its GPU.
    pub index: u32,
    pub ids: MigIds,
    pub uuid: String,
    /// The product's name, then `MIG` and the profile.
    pub name: String,
    pub memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MigIds {
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

impl Gpu {
    pub fn address(&self) -> Option<Address> {
        self.bus_id.parse().ok()
    }
}
