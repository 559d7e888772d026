//! PCI functions as sysfs shows them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;

use crate::host::{entry_names, fact, field, link_name};
use crate::{Host, HostError};

const DEVICES: &str = "/sys/bus/pci/devices";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl Address {
    /// The form that Kubernetes defines, which has no room for a domain above `ffff`.
    pub(crate) fn standard_bus_id(self) -> Option<String> {
        (self.domain <= 0xffff).then(|| self.to_string())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl FromStr for Address {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let parse = || {
            let (domain, rest) = text.split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            Some(Self {
                domain: hex(domain)?,
                bus: hex(bus)?,
                device: hex(device).filter(|device| *device < 32)?,
                function: hex(function).filter(|function| *function < 8)?,
            })
        };
        parse().ok_or_else(|| HostError::new(format!("{text:?} is not a PCI address")))
    }
}

pub fn hex<T: TryFrom<u64>>(text: &str) -> Option<T> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()?.try_into().ok()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub address: Address,
    /// Its sysfs directory, as this process sees it.
    pub dir: PathBuf,
    pub vendor_id: Option<u16>,
    pub device_id: Option<u16>,
    pub class: Option<u32>,
    pub driver: Option<String>,
}

impl Function {
    /// Every fact is in `uevent` and again in a file of its own, so one unreadable file costs none.
    fn read(dir: PathBuf) -> Option<Self> {
        let uevent = fact(&dir.join("uevent")).unwrap_or_default();
        let stated = |key| field(&uevent, key, '=');
        let own = |name| fact(&dir.join(name));

        let named = dir.file_name().and_then(|name| name.to_str()?.parse().ok());
        let ids = stated("PCI_ID").and_then(|ids| ids.split_once(':'));
        Some(Self {
            address: named.or_else(|| stated("PCI_SLOT_NAME")?.parse().ok())?,
            vendor_id: ids.and_then(|(vendor, _)| hex(vendor)).or_else(|| hex(&own("vendor")?)),
            device_id: ids.and_then(|(_, device)| hex(device)).or_else(|| hex(&own("device")?)),
            class: stated("PCI_CLASS").and_then(hex).or_else(|| hex(&own("class")?)),
            driver: stated("DRIVER").map(str::to_owned).or_else(|| link_name(&dir.join("driver"))),
            dir,
        })
    }

    pub fn is_bound_to(&self, drivers: &[&str]) -> bool {
        self.driver.as_deref().is_some_and(|driver| drivers.contains(&driver))
    }

    /// A display controller or a processing accelerator, as opposed to a card's audio function.
    pub fn is_accelerator(&self) -> bool {
        self.class.is_some_and(|class| matches!(class >> 16, 0x03 | 0x12))
    }

    /// Its `card<N>` and `renderD<M>` names under `/dev/dri`.
    pub fn drm_nodes(&self) -> Vec<String> {
        let mut names = entry_names(&self.dir.join("drm"));
        names.retain(|name| name.starts_with("card") || name.starts_with("renderD"));
        names
    }
}

/// What [`Host::reading_the_bus_once`] has read.
#[derive(Debug, Default)]
pub(crate) struct Bus {
    functions: OnceLock<Vec<Function>>,
    rdma_roots: OnceLock<Vec<String>>,
}

/// Whether the host shows its PCI bus at all. Sandboxes and partial copies of sysfs do not.
pub fn has_bus(host: &Host) -> bool {
    host.path(DEVICES).is_dir()
}

/// Every function in address order. Without the bus, those that the DRM class leads to.
pub fn functions(host: &Host) -> Vec<Function> {
    host.bus.as_ref().map_or_else(
        || read_functions(host),
        |bus| bus.functions.get_or_init(|| read_functions(host)).clone(),
    )
}

fn read_functions(host: &Host) -> Vec<Function> {
    let (parent, child) = if has_bus(host) { (DEVICES, "") } else { ("/sys/class/drm", "device") };
    let parent = host.path(parent);
    let dirs = entry_names(&parent).into_iter().map(|name| parent.join(name).join(child));
    let mut functions: Vec<_> = dirs.filter_map(Function::read).collect();
    functions.sort_by_key(|function| function.address);
    functions.dedup_by_key(|function| function.address);
    functions
}

pub fn function(host: &Host, address: Address) -> Option<Function> {
    Some(host.path(DEVICES).join(address.to_string()))
        .filter(|dir| dir.is_dir())
        .and_then(Function::read)
}

/// Where a device sits in the machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality {
    pub pcie_root: Option<String>,
    pub numa_node: Option<u16>,
    /// An RDMA NIC is under the same PCIe root.
    pub near_rdma_nic: bool,
}

impl Locality {
    pub fn of(host: &Host, function: &Function) -> Self {
        let root = pcie_root(host, &Path::new(DEVICES).join(function.address.to_string()));
        let shares_root = |root: &String| match &host.bus {
            Some(bus) => bus.rdma_roots.get_or_init(|| rdma_roots(host).collect()).contains(root),
            None => rdma_roots(host).any(|other| other == *root),
        };
        Self {
            near_rdma_nic: root.as_ref().is_some_and(shares_root),
            numa_node: fact(&function.dir.join("numa_node")).and_then(|node| node.parse().ok()),
            pcie_root: root,
        }
    }
}

fn rdma_roots(host: &Host) -> impl Iterator<Item = String> {
    let nics = Path::new("/sys/class/infiniband");
    // Some accelerators show their own ports in this class, and those serve no other device.
    let is_accelerator = |device: &Path| {
        let function = host.resolve(device).ok().and_then(|dir| Function::read(host.path(dir)));
        function.is_some_and(|function| function.is_accelerator())
    };
    let devices =
        entry_names(&host.path(nics)).into_iter().map(|nic| nics.join(nic).join("device"));
    devices
        .filter(move |device| !is_accelerator(device))
        .filter_map(|device| pcie_root(host, &device))
}

fn pcie_root(host: &Host, device: &Path) -> Option<String> {
    let path = host.resolve(device).ok()?;
    let first = path.strip_prefix("/sys/devices").ok()?.iter().next()?.to_str()?;
    first.starts_with("pci").then(|| first.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_the_kernel_form() {
        let address: Address = "00000000:1B:00.0".parse().unwrap();
        assert_eq!(address.standard_bus_id().unwrap(), "0000:1b:00.0");
        let wide: Address = "10000:01:00.0".parse().unwrap();
        assert_eq!((wide.to_string().as_str(), wide.standard_bus_id()), ("10000:01:00.0", None));
        assert!("amdgpu_xcp_3".parse::<Address>().is_err());
    }
}
