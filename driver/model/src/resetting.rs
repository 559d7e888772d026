//! Resets of single devices, and what else a faulty device may need.

use std::path::Path;
use std::process::Command;

use crate::pci::Address;
use crate::{Device, Host, HostError};

/// What ends a fault, from the mildest to the most drastic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// A reset of the device.
    Reset,
    /// A reboot of the node.
    Reboot,
    /// Other hardware.
    Replacement,
}

impl Remedy {
    /// The word for it in a node's status.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::Reboot => "reboot",
            Self::Replacement => "replacement",
        }
    }
}

/// How far the reset of a device has come, while discovery keeps away from the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetProgress {
    /// It has not ended.
    Underway,
    /// The vendor's tool or driver has confirmed it.
    Succeeded,
    /// It has failed, or it is not known to have worked.
    Failed,
}

/// A whole device that is to be reset. Discovery may no longer find it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResetTarget {
    /// Its name.
    pub name: String,
    /// Its PCI address, if that is known.
    pub address: Option<Address>,
}

/// Does for a family whatever may hang in the kernel. All steps of one reset share one time limit.
pub trait ResetSteps {
    /// Runs a program, and fails unless the program succeeds.
    fn run(&self, command: Command) -> Result<(), HostError>;

    /// Writes to a file of the kernel.
    fn write(&self, file: &Path, value: &str) -> Result<(), HostError>;

    /// Reads a file of the kernel.
    fn read(&self, file: &Path) -> Result<String, HostError>;

    /// Waits until `has_ended` returns true, and fails if the time runs out first.
    fn wait_until(&self, has_ended: &dyn Fn() -> bool) -> Result<(), HostError>;
}

/// The part of a family that can reset one of its devices.
pub trait Resetting {
    /// What the vendor prescribes for a fault with this code, if that is known.
    fn remedy(&self, code: &str) -> Option<Remedy>;

    /// Whether a reset of this device also resets the others of its [island](Device::island).
    fn reaches_island(&self, _device: &Device) -> bool {
        false
    }

    /// Whether a reset would destroy this partition, and Polydra could not make it again.
    fn destroys(&self, _partition: &Device) -> bool {
        false
    }

    /// Whether the vendor itself refuses a reset that would reach a device which a process has
    /// open. Only then may a device be reset whose nodes and neighbours are no longer known.
    fn spares_open_devices(&self) -> bool {
        false
    }

    /// Resets the first of `targets`. The others are the neighbours that its reset reaches.
    ///
    /// Nothing holds any of them, and they are in [`Context::lent`](crate::Context::lent). This
    /// must return `Ok` only on the vendor's word that the reset has happened.
    fn reset(
        &self,
        host: &Host,
        targets: &[ResetTarget],
        steps: &dyn ResetSteps,
    ) -> Result<(), HostError>;
}
