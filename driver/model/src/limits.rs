//! What holds a share to its size.

use serde::{Deserialize, Serialize};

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
