//! How a container gets its limit on memory.
//!
//! A driver limits memory by cgroup, and a container's cgroup exists only once the runtime creates
//! the container. So `polydra-hook` sends the agent a [`LimitRequest`] at that moment, as a line of
//! JSON, and gets a [`Verdict`](crate::guard::Verdict) back. A hook and an agent of different
//! releases may meet, so fields can only be added.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Cgroup, Device, Host, HostError};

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

    /// Whether the driver may keep a limit after its cgroup has gone, and apply it to a later one.
    /// The caller then also removes the limit of each container that is to have none.
    fn outlasts_cgroups(&self) -> bool {
        false
    }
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
    /// The size of the share, or [`UNLIMITED`](Self::UNLIMITED).
    pub bytes: u64,
}

impl MemoryShare {
    /// Stands for a holder that must have no limit, on a device where it could inherit one.
    pub const UNLIMITED: u64 = u64::MAX;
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
    /// The runtime's ID for the container, or `None` if it does not say.
    pub id: Option<String>,
    /// The UID of the container's pod, or `None` if the runtime does not say.
    pub pod: Option<String>,
    /// All of the container's shares whose memory is limited, from every claim.
    pub shares: Vec<MemoryShare>,
}
