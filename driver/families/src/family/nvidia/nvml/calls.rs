//! What the parent can ask of one GPU, apart from its report.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{MigIds, MigInstance};

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Gives a `Reading` of the GPU, or of this instance.
    Measure {
        instance: Option<MigIds>,
        sees_all_processes: bool,
    },
    /// Gives a [`MigState`].
    Inspect,
    Change(Change),
    /// Gives whether it changed the mode. With `only_from`, any other mode is left as it is.
    SetComputeMode {
        mode: ComputeMode,
        only_from: Option<ComputeMode>,
    },
    /// Gives whether the driver has such limits for the GPU. `cgroup` is a directory.
    SetMemoryLimit {
        cgroup: PathBuf,
        bytes: Option<u64>,
    },
    /// Turns persistence mode on, if it is off.
    Persist,
    /// Gives a `MemoryUse`.
    ReadMemoryLimit {
        cgroup: PathBuf,
    },
}

/// How many processes a GPU admits, by the numbers of `nvml.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ComputeMode {
    Default = 0,
    Prohibited = 2,
    Exclusive = 3,
}

/// One call to NVML that changes a GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    SetMigMode(bool),
    CreateGpuInstance(Placement),
    /// Makes a compute instance that fills the GPU instance with this ID.
    CreateComputeInstance(u32),
    DestroyComputeInstance(MigIds),
    DestroyGpuInstance(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    InUse,
    Refused(String),
    /// The call may yet have its effect.
    Unanswered(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::InUse => f.write_str("a process is using it"),
            Self::Refused(cause) | Self::Unanswered(cause) => f.write_str(cause),
        }
    }
}

/// Captures store this and all that it holds, so a field keeps its name and its meaning.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MigState {
    pub uuid: String,
    pub is_capable: bool,
    /// Whether its mode changes without a reset.
    pub is_switchable: bool,
    /// A guest's virtual GPU, which only the hypervisor can split.
    pub is_virtual: bool,
    pub is_enabled: bool,
    /// Whether MIG mode is to be on after the next change of mode.
    pub is_pending: bool,
    pub profiles: Vec<Profile>,
    pub instances: Vec<GpuInstance>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub id: u32,
    pub compute_slices: u32,
    /// How many instances of the profile a GPU can have at once.
    pub most: u32,
    pub memory_bytes: u64,
    /// The number of memory slices that an instance takes.
    pub size: u32,
    /// The memory slices at which an instance can start.
    pub starts: Vec<u32>,
}

/// A profile at one of the slices where it can start. Journal entries and captures store it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Placement {
    pub profile: String,
    pub start: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuInstance {
    pub id: u32,
    pub spot: Placement,
    pub compute: Vec<MigInstance>,
}
