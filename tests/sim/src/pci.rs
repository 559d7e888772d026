//! What every PCI device has in sysfs, whoever made it.

use anyhow::Result;

use crate::Tree;

const DRM_MAJOR: u32 = 226;
const VERBS_MAJOR: u32 = 231;
const FIRST_VERBS_MINOR: u32 = 192;
/// The ID of the group `video`.
pub const VIDEO_GROUP: u32 = 44;
/// The ID of the group `render`.
pub const RENDER_GROUP: u32 = 109;

/// One PCI function, in domain 0.
#[derive(Clone, Copy)]
pub struct Function {
    /// Its bus.
    pub bus: u8,
    /// Its slot on the bus.
    pub slot: u8,
    /// Its number in the slot.
    pub function: u8,
    /// Its PCI vendor ID.
    pub vendor: u16,
    /// Its PCI device ID.
    pub device: u16,
    /// Its class, subclass and programming interface, one byte each.
    pub class: u32,
    /// The kernel driver that it is bound to.
    pub driver: &'static str,
}

/// The address of the first function on a bus.
pub fn address(bus: u8) -> String {
    format!("0000:{bus:02x}:00.0")
}

/// The sysfs directory of the first function on a bus. Each sixteen buses share a root complex.
pub fn dir(bus: u8) -> String {
    let root = bus & 0xf0;
    format!("sys/devices/pci0000:{root:02x}/0000:{root:02x}:01.{}/{}", bus & 7, address(bus))
}

impl Function {
    /// The first function on its bus.
    pub fn at(bus: u8, (vendor, device): (u16, u16), class: u32, driver: &'static str) -> Self {
        Self { bus, slot: 0, function: 0, vendor, device, class, driver }
    }

    /// Its address, as sysfs writes it.
    pub fn address(&self) -> String {
        format!("0000:{:02x}:{:02x}.{}", self.bus, self.slot, self.function)
    }

    /// Its directory in sysfs.
    pub fn dir(&self) -> String {
        dir(self.bus).replace(&address(self.bus), &self.address())
    }

    /// Adds it to the host, and returns its directory. The upper half of the buses is on the second
    /// socket.
    pub fn add(&self, tree: &Tree) -> Result<String> {
        let Self { bus, vendor, device, class, driver, .. } = *self;
        let (dir, address) = (self.dir(), self.address());
        let uevent = format!(
            "DRIVER={driver}\nPCI_CLASS={class:X}\nPCI_ID={vendor:04X}:{device:04X}\n\
             PCI_SLOT_NAME={address}"
        );
        tree.facts(
            &dir,
            &[
                ("uevent", &uevent),
                ("vendor", &format!("{vendor:#06x}")),
                ("device", &format!("{device:#06x}")),
                ("class", &format!("{class:#08x}")),
                ("numa_node", &(bus >> 7).to_string()),
            ],
        )?;
        tree.sysfs_link(&format!("sys/bus/pci/drivers/{driver}/{address}"), &dir)?;
        tree.sysfs_link(&format!("{dir}/driver"), &format!("sys/bus/pci/drivers/{driver}"))?;
        tree.sysfs_link(&format!("sys/bus/pci/devices/{address}"), &dir)?;
        Ok(dir)
    }
}

/// Gives the device in `dir` its DRM nodes.
pub fn add_drm(tree: &Tree, dir: &str, card: u32, render: u32) -> Result<()> {
    for (name, minor, group) in [
        (format!("card{card}"), card, VIDEO_GROUP),
        (format!("renderD{render}"), render, RENDER_GROUP),
    ] {
        add_class_device(tree, dir, "drm", &name)?;
        tree.write(format!("{dir}/drm/{name}/uevent"), format!("DEVNAME=dri/{name}\n"))?;
        tree.write(format!("{dir}/drm/{name}/dev"), format!("{DRM_MAJOR}:{minor}\n"))?;
        tree.device_node(format!("dev/dri/{name}"), (DRM_MAJOR, minor), Some(group))?;
        tree.index_node(&format!("dev/dri/{name}"), &format!("{dir}/drm/{name}"))?;
    }
    Ok(())
}

/// Adds an InfiniBand NIC on this bus, as `mlx5_INDEX`.
pub fn add_rdma_nic(tree: &Tree, bus: u8, index: usize) -> Result<()> {
    let dir = Function::at(bus, (0x15b3, 0x1021), 0x020700, "mlx5_core").add(tree)?;
    add_rdma_device(tree, &dir, &format!("mlx5_{index}"), index)
}

/// Gives the NIC in `dir` an RDMA device of this name, with the node `uverbsINDEX`.
pub fn add_rdma_device(tree: &Tree, dir: &str, name: &str, index: usize) -> Result<()> {
    let (verbs, minor) = (format!("uverbs{index}"), FIRST_VERBS_MINOR + u32::try_from(index)?);
    add_class_device(tree, dir, "infiniband", name)?;
    add_class_device(tree, dir, "infiniband_verbs", &verbs)?;
    tree.facts(&format!("{dir}/infiniband_verbs/{verbs}"), &[("ibdev", name)])?;
    tree.device_node(format!("dev/infiniband/{verbs}"), (VERBS_MAJOR, minor), None)?;
    tree.device_node("dev/infiniband/rdma_cm", (10, 58), None)
}

/// Gives the device in `dir` a child in a sysfs class, such as `accel0` in `accel`.
pub fn add_class_device(tree: &Tree, dir: &str, class: &str, name: &str) -> Result<()> {
    tree.sysfs_link(&format!("{dir}/{class}/{name}/device"), dir)?;
    tree.sysfs_link(&format!("sys/class/{class}/{name}"), &format!("{dir}/{class}/{name}"))
}
