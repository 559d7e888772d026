//! What holds a share to its size, and how a container gets its limit on memory.
//!
//! A driver limits memory by cgroup, and a container's cgroup exists only once the runtime creates
//! the container. So `polydra-hook` sends the agent a [`LimitRequest`] at that moment, as a line of
//! JSON, and gets a [`Verdict`](crate::guard::Verdict) back. A hook and an agent of different
//! releases may meet, so fields can only be added.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Cgroup, Device, Host, HostError};

/// How firmly a share is held to its part of one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Limit {
    /// The driver refuses more, and nothing that a container can do lifts that.
    Enforced,
    /// A daemon of the host holds each process to the limit. So a container with several processes
    /// gets it several times, and one that runs as root can tell the daemon to lift it.
    PerProcess,
    /// The vendor's runtime keeps to the limit, unless the process changes a variable.
    Advisory,
    /// The share is only accounted for. A value of a later release reads as this too.
    #[default]
    #[serde(other)]
    None,
}

impl Limit {
    /// Whether a limit of this kind on compute changes the device for all of its holders.
    pub fn needs_set_up(self) -> bool {
        matches!(self, Self::Enforced | Self::PerProcess)
    }
}

/// The limits on one share, or on every share of a device. Ledgers store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// The limit on the device's memory.
    pub memory: Limit,
    /// The limit on the device's compute units.
    pub compute: Limit,
}

impl Limits {
    /// The resources that the attribute `enforced` can list.
    pub const RESOURCES: [&str; 2] = ["memory", "compute"];

    /// Whether nothing is limited.
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// Those of the [`RESOURCES`](Self::RESOURCES) whose limit is enforced.
    pub fn enforced(&self) -> Vec<&'static str> {
        let limits = Self::RESOURCES.into_iter().zip([self.memory, self.compute]);
        limits.filter(|(_, limit)| *limit == Limit::Enforced).map(|(name, _)| name).collect()
    }
}

/// The limits that the node's config asks for on a shared device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WantedLimits {
    /// Whether to limit memory, if the device's driver can.
    pub memory: bool,
    /// Whether to limit compute. It is a problem of the device if its driver cannot.
    pub compute: bool,
}

/// The part of a family that limits how much of a device's memory a cgroup may have.
///
/// The caller passes only devices that [`can_limit_memory`](Device::can_limit_memory), or once
/// could. Each method may be repeated.
pub trait MemoryLimits {
    /// Sets the cgroup's limit in bytes, or removes it if `bytes` is `None`.
    ///
    /// A driver may ignore a limit that is below what the cgroup uses, and report no error.
    fn set(
        &self,
        host: &Host,
        device: &Device,
        cgroup: &Cgroup,
        bytes: Option<u64>,
    ) -> Result<(), HostError>;

    /// The limit that is in force on the cgroup, and how much the cgroup uses.
    fn read(&self, host: &Host, device: &Device, cgroup: &Cgroup) -> Result<MemoryUse, HostError>;
}

/// One cgroup's account of one device's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// `None` if the cgroup has no limit.
    pub limit: Option<u64>,
    /// `None` if the driver keeps no account of the cgroup.
    pub used: Option<u64>,
}

/// What one request of a claim has of one device's memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryShare {
    /// The UID of the holder's record in the ledger.
    pub holder: String,
    /// The name of the request. It is empty for the replicas of a device plugin.
    pub request: String,
    /// The name of the device.
    pub device: String,
    /// The size of the share.
    pub bytes: u64,
}

/// The hook's argument in a CDI spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryLimit {
    /// The directory that has a socket for each of the node's agents.
    pub sockets: PathBuf,
    /// The share that the container is to be held to.
    pub share: MemoryShare,
}

/// Asks the agent to limit a container that has yet to run its first instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitRequest {
    /// The container's cgroup, as `/proc/PID/cgroup` names it.
    pub cgroup: String,
    /// The UID of the container's pod, or `None` if the runtime does not say.
    pub pod: Option<String>,
    /// All of the container's shares whose memory is limited, from every claim.
    pub shares: Vec<MemoryShare>,
}
