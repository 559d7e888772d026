//! Chooses among devices that a container gets whole.

use std::collections::BTreeSet;

use polydra_model::{Device, order};

/// Returns the best set of `size` devices, or none if there are too few.
///
/// Among the sets that the vendor's runtime accepts, the most closely connected one wins. A tie
/// goes to the set that leaves large groups whole. `devices` must be in the order of discovery.
pub fn best_set<'a>(
    devices: &[&'a Device],
    size: usize,
    is_required: impl Fn(&Device) -> bool,
    is_refused: impl Fn(&[&Device]) -> bool,
) -> Vec<&'a Device> {
    if size > devices.len() {
        return Vec::new();
    }
    let first_fit = order::for_first_fit(devices);
    let mut by_place = first_fit.clone();
    by_place.sort_by_key(|device| (&device.island, device.locality.numa_node, &device.parent));

    let mut candidates = Vec::new();
    for order in [devices, &first_fit, &by_place] {
        for start in 0..order.len() {
            let run = order.iter().cycle().skip(start).take(order.len());
            let required = order.iter().filter(|device| is_required(device));
            let chosen = required.chain(run.filter(|device| !is_required(device))).take(size);
            let chosen: BTreeSet<_> = chosen.map(|device| &device.name).collect();
            let set = devices.iter().copied().filter(|device| chosen.contains(&device.name));
            candidates.push(set.collect::<Vec<_>>());
        }
    }
    let rank = |device: &&Device| first_fit.iter().position(|other| other.name == device.name);
    let cost = |set: &Vec<&Device>| {
        (is_refused(set), spread(set), set.iter().filter_map(rank).sum::<usize>())
    };
    candidates.into_iter().min_by_key(cost).unwrap_or_default()
}

/// Counts the islands, parents, groups, NUMA nodes and PCIe roots over which the set is spread. The
/// boundary that costs the most to cross comes first.
fn spread(set: &[&Device]) -> [usize; 7] {
    let count = |place: &dyn Fn(&Device) -> Option<String>| {
        let places = set.iter().map(|device| place(device).ok_or(&device.name));
        places.collect::<BTreeSet<_>>().len()
    };
    let group = |name| count(&|device| device.groups.get(name).cloned());
    [
        count(&|device| device.island.clone()),
        count(&|device| device.parent.clone()),
        group("group8"),
        group("group4"),
        group("group2"),
        count(&|device| device.locality.numa_node.map(|node| node.to_string())),
        count(&|device| device.locality.pcie_root.clone()),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(devices: &[Device], size: usize, required: &str, refused: &str) -> String {
        let ids = |set: &[&Device]| set.iter().map(|device| device.id.as_str()).collect::<String>();
        let is_required = |device: &Device| required.contains(&device.id);
        ids(&best_set(&Vec::from_iter(devices), size, is_required, |set| ids(set) == refused))
    }

    #[test]
    fn a_set_keeps_to_one_island_and_to_what_is_required() {
        let device = |index: usize| Device {
            island: Some((index % 2).to_string()),
            ..Device::new("test", &index.to_string())
        };
        let devices = [0, 1, 2, 3].map(device);
        assert_eq!(best(&devices, 2, "", ""), "02");
        assert_eq!(best(&devices, 2, "3", ""), "13");
        assert_eq!(best(&devices, 2, "", "02"), "13");
        assert_eq!(best(&devices, 5, "", ""), "");
    }

    #[test]
    fn a_large_request_gets_a_whole_group_and_a_small_one_leaves_it() {
        let device = |index: usize| {
            let mut device = Device::new("test", &index.to_string());
            device.join_groups(index, 8, &[4]);
            device
        };
        let devices = [0, 1, 2, 3, 5, 6, 7].map(device);
        assert_eq!(best(&devices, 4, "", ""), "0123");
        assert_eq!(best(&devices, 1, "", ""), "5");
    }
}
