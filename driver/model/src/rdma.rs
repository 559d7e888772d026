//! Which RDMA NICs serve a device, and the device nodes through which a container uses them.

use std::path::Path;

use crate::device::Device;
use crate::edits::DeviceNode;
use crate::error::HostError;
use crate::host::{Host, entry_names, fact};
use crate::pci::{self, Address, RdmaNic};

const VERBS_CLASS: &str = "/sys/class/infiniband_verbs";

/// The host's RDMA NICs at one moment.
pub struct Nics<'a> {
    host: &'a Host,
    all: Vec<RdmaNic>,
}

impl<'a> Nics<'a> {
    /// Reads them from sysfs. A NIC's virtual functions are left out, because they are made to be
    /// given to single pods by an SR-IOV driver.
    pub fn read(host: &'a Host) -> Self {
        let mut all = pci::rdma_nics(host);
        all.retain(|nic| !host.path(&nic.dir).join("physfn").is_symlink());
        Self { host, all }
    }

    /// The NIC that the platform pairs with the device. Without one, these are the NICs that have
    /// the most PCI bridges in common with it, or else those of its NUMA node.
    pub fn nearest(&self, device: &Device) -> Vec<&RdmaNic> {
        let those = |holds: &dyn Fn(&RdmaNic) -> bool| {
            Vec::from_iter(self.all.iter().filter(|nic| holds(nic)))
        };
        if let Some(paired) = device.locality.paired_nic {
            return those(&|nic| nic.address == paired);
        }
        let Some(dir) = device.address.and_then(|address| pci::dir_of(self.host, address)) else {
            return Vec::new();
        };
        let closeness = |nic: &RdmaNic| common_levels(&dir, &nic.dir);
        if let Some(most) = self.all.iter().map(closeness).max().filter(|most| *most > 0) {
            return those(&|nic| closeness(nic) == most);
        }
        let numa_node = device.locality.numa_node;
        those(&|nic| numa_node.is_some() && pci::numa_node(&self.host.path(&nic.dir)) == numa_node)
    }

    /// The verbs nodes of the NIC at this address, and the connection manager's node if the host
    /// has one. Their numbers change with every load of the NIC's driver.
    pub fn nodes(&self, address: Address) -> Result<Vec<DeviceNode>, HostError> {
        let class = self.host.path(VERBS_CLASS);
        let is_of_nic = |verbs: &String| {
            let name = fact(&class.join(verbs).join("ibdev")).unwrap_or_default();
            self.all.iter().any(|nic| nic.address == address && nic.name == name)
        };
        let node = |name: &str| DeviceNode::on_host(self.host, &format!("infiniband/{name}"));
        let verbs = entry_names(&class).into_iter().filter(is_of_nic);
        let mut nodes = verbs.map(|name| node(&name)).collect::<Result<Vec<_>, _>>()?;
        if nodes.is_empty() {
            return Err(HostError::new(format!(
                "its RDMA NIC at {address} has no verbs node; check that the NIC's driver and \
                 the module ib_uverbs are loaded"
            )));
        }
        nodes.extend(node("rdma_cm"));
        Ok(nodes)
    }
}

/// How many levels of the PCI tree two functions' directories have in common. A shared root complex
/// is the first.
fn common_levels(left: &Path, right: &Path) -> usize {
    let common = left.iter().zip(right).take_while(|(left, right)| left == right);
    common.skip_while(|(name, _)| !name.to_string_lossy().starts_with("pci")).count()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    fn link(host: &Host, path: &str, target: &str) {
        fs::create_dir_all(host.path(path).parent().unwrap()).unwrap();
        symlink(target, host.path(path)).unwrap();
    }

    /// Adds a function at this path below `/sys/devices`, and returns its directory.
    fn add(host: &Host, path: &str, numa_node: i8) -> String {
        let dir = format!("/sys/devices/{path}");
        fs::create_dir_all(host.path(&dir)).unwrap();
        fs::write(host.path(&dir).join("numa_node"), numa_node.to_string()).unwrap();
        link(host, &format!("/sys/bus/pci/devices/{}", path.rsplit('/').next().unwrap()), &dir);
        dir
    }

    fn add_nic(host: &Host, name: &str, path: &str, numa_node: i8) -> String {
        let dir = add(host, path, numa_node);
        link(host, &format!("/sys/class/infiniband/{name}/device"), &dir);
        dir
    }

    fn nearest(host: &Host, path: &str, numa_node: i8, paired: Option<&str>) -> Vec<String> {
        add(host, path, numa_node);
        let mut gpu = Device::on_pci("gpu", path.rsplit('/').next().unwrap().parse().unwrap());
        gpu.locality.numa_node = numa_node.try_into().ok();
        gpu.locality.paired_nic = paired.map(|address| address.parse().unwrap());
        Nics::read(host).nearest(&gpu).into_iter().map(|nic| nic.name.clone()).collect()
    }

    #[test]
    fn a_pairing_comes_before_a_switch_a_root_and_a_numa_node() {
        let dir = tempfile::tempdir().unwrap();
        let host = &Host::new(dir.path());
        add_nic(host, "a", "bus/pci0000:00/0000:00:01.0/0000:01:00.0", 0);
        add_nic(host, "b", "bus/pci0000:00/0000:00:02.0/0000:02:00.0", 0);
        add_nic(host, "c", "bus/pci0000:80/0000:80:01.0", 1);
        add_nic(host, "d", "bus/pci0000:c0/0000:c0:01.0", -1);
        let function = add_nic(host, "virtual", "bus/pci0000:00/0000:00:01.0/0000:01:00.1", 0);
        link(host, &format!("{function}/physfn"), "../0000:01:00.0");
        for (path, numa_node, paired, expected) in [
            ("pci0000:00/0000:00:01.0/0000:01:01.0", 0, None, &["a"][..]),
            ("pci0000:00/0000:00:01.0/0000:01:02.0", 0, Some("0000:80:01.0"), &["c"]),
            ("pci0000:00/0000:00:03.0", 0, None, &["a", "b"]),
            ("pci0000:90/0000:90:01.0", 1, None, &["c"]),
            ("pci0000:a0/0000:a0:01.0", 2, None, &[]),
            ("pci0000:b0/0000:b0:01.0", -1, None, &[]),
        ] {
            assert_eq!(
                nearest(host, &format!("bus/{path}"), numa_node, paired),
                expected,
                "{path}"
            );
        }
    }

    #[test]
    fn a_device_in_software_is_where_its_interface_is() {
        let dir = tempfile::tempdir().unwrap();
        let host = &Host::new(dir.path());
        let carrier = add(host, "pci0000:00/0000:00:01.0", -1) + "/virtio0";
        fs::create_dir(host.path(&carrier)).unwrap();
        link(host, "/sys/class/net/eth0/device", &carrier);
        for (name, interface) in [("rxe0", "eth0"), ("rxe1", "dummy0")] {
            let device = host.path("/sys/class/infiniband").join(name);
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("parent"), interface).unwrap();
        }
        assert_eq!(nearest(host, "pci0000:00/0000:00:02.0", -1, None), ["rxe0"]);
    }
}
