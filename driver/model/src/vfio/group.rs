//! An IOMMU group, which is the set of PCI functions that the hardware cannot keep apart. Whoever
//! has a group's node can reach all of them.

use crate::host::{entry_names, fact, link_name};
use crate::pci::{self, Address, Function};
use crate::{Edits, Host, HostError};

/// The class and subclass of a bridge between two PCI buses, which may stay with its driver.
const BRIDGE: u32 = 0x0604;

/// Why a device cannot be passed through.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// Nothing would keep the device from the host's memory.
    #[error("it is behind no IOMMU; turn that on in the firmware and on the kernel's command line")]
    NoIommu,
    /// The function at this address is in the same group, and is no part of the device.
    #[error("it shares its IOMMU group with {0}, which its virtual machine could then reach too")]
    SharedGroup(String),
    /// Unbinding the device would remove functions that others may have.
    #[error("it has SR-IOV virtual functions")]
    HasVirtualFunctions,
    /// The device is on VFIO already, and another function of its card is not.
    #[error("{0} is in its IOMMU group, and is still bound to another driver than VFIO")]
    PartlyBound(Address),
    /// The device is on VFIO already, so only a reset stands between two of its tenants.
    #[error("the kernel cannot reset it, so a virtual machine would find what the last one left")]
    NoReset,
}

/// The group of a device that can be passed through.
#[derive(Clone, Debug)]
pub struct Group {
    /// The device's function, and then the other functions of its card, such as one for audio.
    pub functions: Vec<Function>,
    node: String,
}

impl Group {
    /// Reads the group of a device's function.
    pub fn of(host: &Host, function: &Function) -> Result<Self, Obstacle> {
        let dir = function.dir.join("iommu_group");
        // VFIO's unsafe mode invents a group for a device that has no IOMMU.
        let is_real = fact(&dir.join("name")).is_none_or(|name| name != "vfio-noiommu");
        let node = node_name(function).filter(|_| is_real).ok_or(Obstacle::NoIommu)?;
        if fact(&function.dir.join("sriov_numvfs")).is_some_and(|count| count != "0") {
            return Err(Obstacle::HasVirtualFunctions);
        }
        let mut names = entry_names(&dir.join("devices"));
        // A list that lacks the device itself could not be read.
        let itself = names.iter().position(|name| *name == function.address.to_string());
        names.remove(itself.ok_or(Obstacle::NoIommu)?);
        let mut functions = vec![function.clone()];
        for name in names {
            match name.parse().ok().and_then(|address| pci::function(host, address)) {
                Some(other) if other.class.is_some_and(|class| class >> 8 == BRIDGE) => {}
                Some(other) if is_companion(function, &other) => functions.push(other),
                _ => return Err(Obstacle::SharedGroup(name)),
            }
        }
        if is_on_vfio(function) {
            let is_in_the_way = |other: &&Function| {
                other.driver.as_ref().is_some_and(|driver| driver != "pci-stub")
                    && !is_on_vfio(other)
            };
            if let Some(other) = functions.iter().find(is_in_the_way) {
                return Err(Obstacle::PartlyBound(other.address));
            }
        }
        Ok(Self { functions, node })
    }

    /// What a container needs in order to have the device at this address, which must be on VFIO.
    pub fn edits(host: &Host, address: Address) -> Result<Edits, HostError> {
        let function = pci::function(host, address).filter(is_on_vfio);
        let function = function.ok_or_else(|| HostError::new("it is not bound to VFIO"))?;
        let group = Self::of(host, &function).map_err(|cause| HostError::new(cause.to_string()))?;
        Edits::of_nodes(host, &["vfio/vfio", &group.node])
    }
}

/// Whether the function is bound to `vfio-pci`, or to a vendor's variant of that driver.
pub fn is_on_vfio(function: &Function) -> bool {
    function.driver.as_ref().is_some_and(|driver| driver.contains("vfio"))
}

/// The name in `/dev` that the function's IOMMU group has while any of it is bound to VFIO.
pub fn node_name(function: &Function) -> Option<String> {
    let group: u32 = link_name(&function.dir.join("iommu_group"))?.parse().ok()?;
    Some(format!("vfio/{group}"))
}

/// The vendor is compared because an APU has the host's USB controllers in its GPU's slot.
fn is_companion(device: &Function, other: &Function) -> bool {
    Address { function: device.address.function, ..other.address } == device.address
        && other.vendor_id == device.vendor_id
        && !other.is_accelerator()
}
