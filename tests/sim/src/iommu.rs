//! IOMMU groups, and what else a host needs so that the preloaded library can move PCI functions to
//! VFIO and back. `standin/pci_drivers.h` describes how it does that.

use std::fs::{self, File};

use anyhow::{Context, Result};

use crate::Tree;
use crate::tree::STATE;

/// Linux gives VFIO's groups a dynamic major number, such as this.
const GROUP_MAJOR: u32 = 241;

/// Puts the functions at these addresses in one IOMMU group, and loads `vfio-pci`.
pub fn add_group(tree: &Tree, number: u32, addresses: &[&str]) -> Result<()> {
    let group = format!("sys/kernel/iommu_groups/{number}");
    add_driver(tree, "vfio-pci")?;
    tree.device_node("dev/vfio/vfio", (10, 196), None)?;
    tree.device_node(format!("{STATE}/vfio/{number}"), (GROUP_MAJOR, number), None)?;
    for address in addresses {
        let dir = tree.path(format!("sys/bus/pci/devices/{address}")).canonicalize();
        let dir = dir.with_context(|| format!("the host has no function {address}"))?;
        let dir = dir.strip_prefix(tree.root().canonicalize()?)?.to_string_lossy();
        tree.sysfs_link(&format!("{group}/devices/{address}"), &dir)?;
        tree.sysfs_link(&format!("{dir}/iommu_group"), &group)?;
        tree.facts(&dir, &[("driver_override", "(null)"), ("reset", "")])?;
        tree.write(format!("{STATE}/users/{address}"), "")?;
        if let Some(driver) = driver_of(tree, address) {
            add_driver(tree, &driver)?;
            if driver.contains("vfio") {
                let node = format!("vfio/{number}");
                tree.remove(format!("dev/{node}"))?;
                fs::hard_link(tree.path(STATE).join(&node), tree.path("dev").join(&node))?;
            }
        }
    }
    Ok(())
}

/// Loads a PCI driver.
pub fn add_driver(tree: &Tree, name: &str) -> Result<()> {
    tree.facts(&format!("sys/bus/pci/drivers/{name}"), &[("bind", ""), ("unbind", "")])
}

/// The driver of the function at this address.
pub fn driver_of(tree: &Tree, address: &str) -> Option<String> {
    let link = tree.path(format!("sys/bus/pci/devices/{address}/driver")).read_link().ok()?;
    Some(link.file_name()?.to_string_lossy().into())
}

/// Opens a function as a part of the kernel would, unseen in `/proc`. An unbind of the function
/// waits until the result is dropped.
pub fn hold_open(tree: &Tree, address: &str) -> Result<File> {
    let users = File::open(tree.path(format!("{STATE}/users/{address}")))?;
    users.lock_shared()?;
    Ok(users)
}
