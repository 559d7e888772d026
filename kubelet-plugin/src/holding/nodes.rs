//! The device nodes that tell one device from another.

use std::collections::BTreeMap;

use polydra_families::Families;
use polydra_model::Host;

use crate::inventory::Inventory;

pub type Nodes = BTreeMap<String, Vec<String>>;

/// Those that only it has, or all if it has none such, as a core of a chip does. Blocks on the host.
pub fn of_devices(host: &Host, families: &Families, inventory: &Inventory) -> Nodes {
    let mut all = Nodes::new();
    for (family, found) in inventory.discoveries() {
        let Some(family) = families.named(family) else { continue };
        for device in &found.devices {
            let edits = family.device_edits(host, device).unwrap_or_default();
            let paths = edits.nodes.iter().map(|node| node.container_path.display().to_string());
            all.insert(device.name.clone(), paths.collect());
        }
    }
    let is_unique = |node: &&String| all.values().filter(|nodes| nodes.contains(node)).count() == 1;
    let telling = |(device, nodes): (&String, &Vec<String>)| {
        let unique: Vec<_> = nodes.iter().filter(is_unique).cloned().collect();
        (device.clone(), if unique.is_empty() { nodes.clone() } else { unique })
    };
    all.iter().map(telling).collect()
}
