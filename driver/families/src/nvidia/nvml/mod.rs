//! NVML in a process of its own. The parent writes a line of JSON to the child's standard input,
//! which is a socket, and the child answers on it with another. Events come unasked, in the same way.

mod calls;
mod child;
mod client;
mod measure;
mod partition;
mod process;
mod profile_name;
mod query;
mod raw;
mod raw_mig;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use polydra_model::pci::Address;
use serde::{Deserialize, Serialize};

pub use calls::{Call, Change, Failure, GpuInstance, MigState, Profile, Spot};
pub use child::run_as_child;
pub use client::{Client, NoReport, Target};

const CHILD_ARGUMENT: &str = "--nvml-child";

type Answer = Result<Report, String>;
type Reply = Result<serde_json::Value, Failure>;

#[derive(Debug, Serialize, Deserialize)]
enum Question {
    Report,
    Call { id: u64, bus_id: String, call: Call, within: Duration },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Answer(Answer),
    Reply {
        id: u64,
        result: Reply,
    },
    /// Without a GPU instance, it concerns the whole GPU.
    Xid {
        bus_id: String,
        gpu_instance: Option<u32>,
        number: u64,
    },
    /// The wait for an XID failed, or the GPU that one names did not answer, as when it is lost.
    WaitFailed,
}

/// Captures store this and all that it holds, so a field keeps its name and its meaning.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub gpus: Vec<Gpu>,
    /// About GPUs that could not even be identified.
    pub errors: Vec<String>,
    /// Those GPUs' places in NVML's list, each with NVML's return code unless it has not answered.
    pub unopened: Vec<(u32, Option<u32>)>,
    /// How many GPUs have not answered.
    pub hung: usize,
    /// The newest CUDA that the driver runs, as major * 1000 + minor * 10.
    pub cuda_version: Option<i32>,
}

impl Report {
    pub fn lists(&self, address: Address) -> bool {
        self.gpus.iter().any(|gpu| gpu.address() == Some(address))
    }

    /// The GPUs that NVML serves as it should.
    fn sound(&self) -> BTreeSet<Address> {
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
    /// This and the next are 0 where the driver does not give them.
    pub health_mask: u32,
    pub health_summary: u8,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Health {
    pub lost: bool,
    pub reset_required: bool,
    pub uncorrected_errors: Option<u64>,
    pub remap_failed: bool,
    /// Whether a bad row, or before Ampere a bad page, stays in use until the next reset.
    pub remap_pending: bool,
    pub retirement_pending: bool,
    /// What the driver asks for; 0 is nothing.
    pub recovery_action: Option<u64>,
    /// Since the driver last started it.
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
