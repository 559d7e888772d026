//! The node's network cards, and where they sit.

use polydra_api::node_status::Nic;
use polydra_model::Host;
use polydra_model::host::entry_names;
use polydra_model::pci::{self, Function, Locality};

const NETWORK_CLASS: u32 = 0x02;

/// Without virtual functions, which come by the hundred and move between pods.
pub fn of(host: &Host) -> Vec<Nic> {
    let host = &host.reading_the_bus_once();
    let is_card = |own: &Function| {
        own.class.is_some_and(|class| class >> 16 == NETWORK_CLASS)
            && !own.dir.join("physfn").exists()
    };
    let describe = |function: Function| {
        let named = |class| entry_names(&function.dir.join(class)).into_iter().next();
        let (rdma, place) = (named("infiniband"), Locality::of(host, &function));
        Nic {
            address: function.address.to_string(),
            rdma: rdma.is_some(),
            name: rdma.or_else(|| named("net")).unwrap_or_default(),
            pcie_root: place.pcie_root,
            numa_node: place.numa_node,
        }
    };
    pci::functions(host).into_iter().filter(is_card).map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cards_are_found_by_their_class_and_virtual_functions_are_not() {
        let dir = tempfile::tempdir().unwrap();
        let bus = dir.path().join("sys/bus/pci/devices");
        std::fs::create_dir_all(&bus).unwrap();
        for (address, class, entry) in [
            ("0000:01:00.0", "0x020700", "infiniband/ib0"),
            ("0000:01:00.1", "0x020000", "physfn"),
            ("0000:02:00.0", "0x020000", "net/eth0"),
            ("0000:03:00.0", "0x120000", "infiniband/own0"),
        ] {
            let own = dir.path().join("sys/devices/pci0000:00").join(address);
            std::fs::create_dir_all(own.join(entry)).unwrap();
            std::fs::write(own.join("class"), class).unwrap();
            std::fs::write(own.join("numa_node"), "1").unwrap();
            let link = format!("../../../devices/pci0000:00/{address}");
            std::os::unix::fs::symlink(link, bus.join(address)).unwrap();
        }
        let nic = |address: &str, name: &str, rdma| Nic {
            address: address.into(),
            name: name.into(),
            rdma,
            pcie_root: Some("pci0000:00".into()),
            numa_node: Some(1),
        };
        let expected = [nic("0000:01:00.0", "ib0", true), nic("0000:02:00.0", "eth0", false)];
        assert_eq!(of(&Host::new(dir.path())), expected);
    }
}
