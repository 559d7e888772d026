//! Joins what Nodes, AcceleratorNodes, slices, claims and pods say into one list of devices.
//!
//! A device may be in its agent's report, in a slice several times over as replicas or partitions,
//! and in a device plugin's count. The join keeps each real device once.

mod holders;
mod node;
mod plugins;
mod published;

use std::collections::HashMap;

pub use node::{NodeObjects, by_node};

use super::device::Device;
use super::kinds::AcceleratorKinds;
use super::read::Objects;

/// The devices, sorted by node and name. `is_narrowed` says that only some Nodes were listed, so
/// that devices which are on no one node do not belong to the answer.
pub fn devices<'a>(
    objects: &'a Objects,
    kinds: &AcceleratorKinds,
    is_narrowed: bool,
) -> Vec<Device<'a>> {
    let (mut all, mut index) = (Vec::new(), holders::DeviceIndex::new());
    let mut pods = HashMap::<_, Vec<_>>::new();
    for pod in &objects.bound_pods.items {
        pods.entry(pod.spec.node_name.as_str()).or_default().push(pod);
    }
    for (name, of_node) in by_node(objects, kinds) {
        // What a deleted Node has left behind is no capacity.
        let needs_node = objects.nodes.is_read() && (is_narrowed || !name.is_empty());
        if of_node.node.is_none() && needs_node {
            continue;
        }
        let mut devices = of_node.devices(name, objects, kinds, |published, position| {
            for entry in &published.entries {
                index.insert(published.key(&entry.name), all.len() + position);
            }
        });
        if let Some(node) = of_node.node {
            let pods = pods.get(name).map_or(&[][..], Vec::as_slice);
            plugins::add_capacity(&mut devices, node, pods, objects, kinds);
        }
        devices.iter_mut().for_each(|device| of_node.add_node_facts(device));
        all.extend(devices);
    }
    holders::add(&mut all, index, objects, kinds);
    // While a node changes API, neither API offers a held device, which still serves its holder.
    for device in &mut all {
        if !device.is_withheld() && !device.excluded && !device.is_stale {
            device.allocatable = device.allocatable.max(device.held(None));
        }
    }
    all.sort_by_key(|device| (device.node, device.name));
    all
}
