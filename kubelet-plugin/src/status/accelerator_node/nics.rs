//! Finds the node's network cards, and where they sit on the PCI bus.

use std::time::Duration;

use anyhow::Result;
use polydra_api::node_status::Nic;
use polydra_model::Host;
use polydra_model::host::entry_names;
use polydra_model::pci::{self, Function, Locality};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::state::inventory::Inventory;

/// The PCI base class of network controllers.
const NETWORK_CLASS: u32 = 0x02;
const MAX_AGE: Duration = Duration::from_secs(10);

/// Remembers the cards, because finding them reads the whole PCI bus, and a busy node composes its
/// status for every claim.
pub struct NicCache {
    host: Host,
    last: Option<Reading>,
}

struct Reading {
    nics: Vec<Nic>,
    taken_at: Instant,
    /// The accelerators at that time. If they change, the cards may have changed too.
    inventory: Inventory,
}

impl NicCache {
    pub fn new(host: Host) -> Self {
        Self { host, last: None }
    }

    /// Returns the cards, from a new reading if the last is old or the inventory has changed.
    pub async fn current(&mut self, inventory: Inventory) -> Result<Vec<Nic>> {
        if let Some(last) = &self.last
            && last.taken_at.elapsed() <= MAX_AGE
            && last.inventory == inventory
        {
            return Ok(last.nics.clone());
        }
        let host = self.host.clone();
        let nics = spawn_blocking(move || read(&host)).await?;
        self.last = Some(Reading { nics: nics.clone(), taken_at: Instant::now(), inventory });
        Ok(nics)
    }
}

/// Virtual functions are left out, because a node has hundreds, and they move between pods.
fn read(host: &Host) -> Vec<Nic> {
    let host = &host.reading_the_bus_once();
    let is_card = |function: &Function| {
        function.class.is_some_and(|class| class >> 16 == NETWORK_CLASS)
            && !function.dir.join("physfn").exists()
    };
    let describe = |function: Function| {
        let name_in = |class| entry_names(&function.dir.join(class)).into_iter().next();
        let (rdma, locality) = (name_in("infiniband"), Locality::of(host, &function));
        Nic {
            address: function.address.to_string(),
            rdma: rdma.is_some(),
            name: rdma.or_else(|| name_in("net")).unwrap_or_default(),
            pcie_root: locality.pcie_root,
            numa_node: locality.numa_node,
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
            let function = dir.path().join("sys/devices/pci0000:00").join(address);
            std::fs::create_dir_all(function.join(entry)).unwrap();
            std::fs::write(function.join("class"), class).unwrap();
            std::fs::write(function.join("numa_node"), "1").unwrap();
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
        assert_eq!(read(&Host::new(dir.path())), expected);
    }
}
