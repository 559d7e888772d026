//! Passthrough: a PCI device that is bound to the kernel's VFIO driver, so that a virtual machine
//! can have it.
//!
//! ```text
//! its own driver ─► Loan, on disk ─► VFIO ─► a container gets the node of its IOMMU Group
//! ```
//!
//! A device keeps its name while it is lent, so no second claim can have it in its other form.

mod group;
mod loan;

use std::path::PathBuf;

pub use group::{Group, Obstacle, is_on_vfio, node_name};
pub use loan::{Binding, Loan, Loans, Stage};

pub use crate::passthrough::Passthrough;
use crate::pci::Address;
use crate::{Host, HostError};

/// The attribute `partition` of a device that is bound to VFIO. It keeps the device out of every
/// class of whole devices, including those that were written before passthrough existed.
pub const PARTITION: &str = "vfio";

/// A program of the host, or of a driver container on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostCommand {
    /// The directory of the host that the program must see as `/`.
    pub root: PathBuf,
    /// The program's name, and then its arguments.
    pub words: Vec<String>,
}

/// The part of a family whose vendor runs a daemon that keeps idle devices open. A driver does not
/// let go of a device that is open.
pub trait Detaching {
    /// The file name of the daemon's program.
    fn daemon(&self) -> &'static str;

    /// The command that makes the daemon close this device. It may be run twice.
    fn detach_command(&self, host: &Host, address: Address) -> Result<HostCommand, HostError>;

    /// Restores what the daemon did for a device, once discovery has found the device again.
    fn reattach(&self, address: Address) -> Result<(), HostError>;
}
