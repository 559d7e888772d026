//! Finds a host's PCI functions, and where each sits in the machine.

use std::path::Path;

pub use crate::function::{Address, Function, hex};
use crate::host::{Host, entry_names, fact};

const DEVICES: &str = "/sys/bus/pci/devices";

/// Whether the host shows its PCI bus at all. Sandboxes and partial copies of sysfs do not.
pub fn has_bus(host: &Host) -> bool {
    host.path(DEVICES).is_dir()
}

/// Every function, in the order of their addresses. On a host that does not show its bus, these are
/// the functions that the DRM class leads to.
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

/// The function at this address, or `None` if the bus has none there.
pub fn function(host: &Host, address: Address) -> Option<Function> {
    Some(host.path(DEVICES).join(address.to_string()))
        .filter(|dir| dir.is_dir())
        .and_then(Function::read)
}

/// Where a device sits in the machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locality {
    /// The name of its PCIe root complex, such as `pci0000:00`.
    pub pcie_root: Option<String>,
    /// Its NUMA node, or `None` on a host that has none.
    pub numa_node: Option<u16>,
    /// Whether an RDMA NIC is under the same PCIe root.
    pub near_rdma_nic: bool,
}

impl Locality {
    /// Reads where this function sits.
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
