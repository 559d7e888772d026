//! TPU hosts. None claims to be on Compute Engine, so none makes anyone call its metadata server.

use anyhow::Result;

use crate::{Load, Tree, pci};

/// The PCI device ID of TPU v4.
pub const V4: u16 = 0x005e;
/// The PCI device ID of TPU v5e.
pub const V5E: u16 = 0x0063;
/// The PCI device ID of TPU v5p.
pub const V5P: u16 = 0x0062;
/// The PCI device ID of TPU v6e.
pub const V6E: u16 = 0x006f;
/// The PCI device ID of TPU 7x.
pub const V7X: u16 = 0x0076;

/// The setting without which VFIO refuses a chip. The kernel's default is `N`, but a simulated host
/// starts with `Y`, as one that has been set up.
pub const UNSAFE_INTERRUPTS: &str =
    "sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts";

/// Adds this many chips, half of them on each socket. Node numbers run against the order of the
/// bus.
pub fn install(tree: &Tree, device_id: u16, chips: u8) -> Result<()> {
    for (bus, device, class, driver) in
        [(1, 0x001f, 0x010802, "nvme"), (2, 0x0042, 0x020000, "gvnic")]
    {
        pci::Function::at(bus, (0x1ae0, device), class, driver).add(tree)?;
    }
    if device_id != V4 {
        tree.write(UNSAFE_INTERRUPTS, "Y\n")?;
    }
    let functions = if device_id == V7X { 2 } else { 1 };
    let mut numbers = (0..u32::from(chips * functions)).rev();
    for chip in 0..chips {
        let bus = if chip < chips.div_ceil(2) { 0x10 } else { 0x90 } + chip;
        for (function, number) in (0..functions).zip(&mut numbers) {
            let driver = if device_id == V4 { "accel" } else { "vfio-pci" };
            let function = pci::Function {
                function,
                ..pci::Function::at(bus, (0x1ae0, device_id), 0xff0000, driver)
            };
            let dir = function.add(tree)?;
            if device_id == V4 {
                pci::add_class_device(tree, &dir, "accel", &format!("accel{number}"))?;
                tree.device_node(format!("dev/accel{number}"), (121, number), None)?;
                tree.index_node(
                    &format!("dev/accel{number}"),
                    &format!("{dir}/accel/accel{number}"),
                )?;
                continue;
            }
            set_load(tree, &dir, &Load::default())?;
            let group = format!("sys/kernel/iommu_groups/{number}");
            tree.sysfs_link(&format!("{group}/devices/{}", function.address()), &dir)?;
            tree.sysfs_link(&format!("{dir}/iommu_group"), &group)?;
            tree.device_node(format!("dev/vfio/{number}"), (240, number), Some(0))?;
            tree.device_node("dev/vfio/vfio", (10, 196), None)?;
        }
    }
    Ok(())
}

/// Writes the file in which a TPU VM is told about its slice.
pub fn describe_slice(
    tree: &Tree,
    accelerator_type: &str,
    topology: &str,
    chip_bounds: &str,
) -> Result<()> {
    let text = format!(
        "ACCELERATOR_TYPE: '{accelerator_type}'\nCHIPS_PER_HOST_BOUNDS: \
         '{chip_bounds}'\nTOPOLOGY: '{topology}'\nZONE: 'nowhere'\n"
    );
    tree.write("etc/tpu/tpu-env", text)
}

/// `vfio-pci` enables a function for as long as a process has it open, and shows nothing more.
pub(crate) fn set_load(tree: &Tree, dir: &str, load: &Load) -> Result<()> {
    let is_open = load.processes > 0 || load.memory_bytes > 0 || load.utilization > 0.0;
    tree.facts(dir, &[("enable", if is_open { "1" } else { "0" })])
}
