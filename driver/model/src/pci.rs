//! Finds a host's PCI functions, and where each sits in the machine.

use std::path::{Path, PathBuf};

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
    /// The RDMA NIC that the platform pairs with the device, wherever that sits on the bus.
    pub paired_nic: Option<Address>,
}

impl Locality {
    /// Reads where this function sits.
    pub fn of(host: &Host, function: &Function) -> Self {
        let root = dir_of(host, function.address).and_then(|dir| pcie_root(&dir));
        let shares_root = |root: &String| match &host.bus {
            Some(bus) => bus.rdma_roots.get_or_init(|| rdma_roots(host).collect()).contains(root),
            None => rdma_roots(host).any(|other| other == *root),
        };
        Self {
            near_rdma_nic: root.as_ref().is_some_and(shares_root),
            paired_nic: None,
            numa_node: numa_node(&function.dir),
            pcie_root: root,
        }
    }
}

/// An RDMA device, and the PCI function that carries its traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RdmaNic {
    /// Its name in sysfs, such as `mlx5_0`.
    pub name: String,
    /// The function's address.
    pub address: Address,
    /// The function's sysfs directory, as the host names it.
    pub dir: PathBuf,
}

/// The host's RDMA devices. Some accelerators show their own ports as such devices, and those are
/// left out, because they serve no other accelerator.
pub fn rdma_nics(host: &Host) -> Vec<RdmaNic> {
    let class = Path::new("/sys/class/infiniband");
    let nic = |name: String| {
        // A device in software, such as soft RoCE, names the network interface that it runs on.
        let carrier = match fact(&host.path(class.join(&name).join("parent"))) {
            Some(interface) => Path::new("/sys/class/net").join(interface),
            None => class.join(&name),
        };
        let device = host.resolve(carrier.join("device")).ok()?;
        let with_address =
            |dir: &Path| Some((dir.to_owned(), dir.file_name()?.to_str()?.parse().ok()?));
        let (dir, address) = device.ancestors().find_map(with_address)?;
        let function = Function::read(host.path(&dir))?;
        (!function.is_accelerator()).then_some(RdmaNic { name, address, dir })
    };
    entry_names(&host.path(class)).into_iter().filter_map(nic).collect()
}

/// The sysfs directory of the function at this address, as the host names it. Its path leads
/// through each bridge above the function.
pub(crate) fn dir_of(host: &Host, address: Address) -> Option<PathBuf> {
    host.resolve(Path::new(DEVICES).join(address.to_string())).ok()
}

fn rdma_roots(host: &Host) -> impl Iterator<Item = String> {
    rdma_nics(host).into_iter().filter_map(|nic| pcie_root(&nic.dir))
}

fn pcie_root(dir: &Path) -> Option<String> {
    let first = dir.strip_prefix("/sys/devices").ok()?.iter().next()?.to_str()?;
    first.starts_with("pci").then(|| first.to_owned())
}

pub(crate) fn numa_node(dir: &Path) -> Option<u16> {
    fact(&dir.join("numa_node"))?.parse().ok()
}
