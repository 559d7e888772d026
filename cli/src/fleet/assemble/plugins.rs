//! Device plugins' resources that no agent tells apart into devices.

use std::collections::BTreeMap;

use polydra_api::node_status::HealthState;
use polydra_families::capacity::{advertised, in_whole_devices};
use polydra_kubernetes::objects::{Node, Pod};
use polydra_model::DRIVER;

use crate::cluster::Reach;
use crate::fleet::device::{Api, Device, Holder, health};
use crate::fleet::kinds::{AcceleratorKinds, to_number};
use crate::fleet::read::Objects;

/// Adds one entry for each resource of the node that none of its `devices` accounts for.
pub fn add_capacity<'a>(
    devices: &mut Vec<Device<'a>>,
    node: &'a Node,
    pods: &[&'a Pod],
    objects: &Objects,
    kinds: &AcceleratorKinds,
) {
    let capacity: BTreeMap<_, _> = kinds.counts(&node.status.capacity).collect();
    // A plugin may count the same hardware twice, for example as devices and as their cores.
    let as_devices = |name| in_whole_devices(name).filter(|whole| capacity.contains_key(whole));
    let known = devices.len();
    for (&name, &units) in capacity.iter().filter(|(name, _)| as_devices(name).is_none()) {
        let mut accounted = devices.iter().take(known);
        if accounted.any(|device| kinds.covers(name, device.family, device.resource)) {
            continue;
        }
        let facts = advertised(name, &node.metadata.labels);
        let count = (units / facts.replicas as f64).ceil();
        let allocatable = node.status.allocatable.get(name).copied().unwrap_or_default();
        let healthy = to_number(allocatable).min(units);
        let state = if healthy < units { HealthState::Unhealthy } else { HealthState::Healthy };
        let mut device = Device {
            count,
            allocatable: count * healthy / units,
            family: kinds.families.of_resource(name).unwrap_or_default(),
            model: facts.product.unwrap_or_default(),
            memory_gib: facts.memory_gib,
            health: health(state),
            holders_hidden: objects.bound_pods.reach != Reach::All,
            theirs: is_theirs(name, objects),
            ..of_resource(&node.metadata.name, name)
        };
        for pod in pods.iter().filter(|pod| is_served_by_plugins(pod)) {
            for (asked, amount) in pod.spec.extended_resources() {
                if as_devices(asked).unwrap_or(asked) == name
                    && let Some(total) = capacity.get(asked)
                {
                    device.add_holder(holder(pod, amount as f64 * count / total));
                }
            }
        }
        devices.push(device);
    }
}

/// Adds what the user's pods hold, for a user who may read neither Nodes nor AcceleratorNodes.
pub fn add_from_pods<'a>(
    devices: &mut Vec<Device<'a>>,
    objects: &'a Objects,
    kinds: &AcceleratorKinds,
) {
    if !objects.nodes.is_forbidden() {
        return;
    }
    let mut found = BTreeMap::new();
    for pod in objects.bound_pods.items.iter().filter(|pod| is_served_by_plugins(pod)) {
        let (node, asked) = (pod.spec.node_name.as_str(), pod.spec.extended_resources());
        for (name, amount) in asked.into_iter().filter(|(name, _)| kinds.has_resource(name)) {
            let empty = || Device { count: 0.0, ..of_resource(node, name) };
            let (device, amount) = (found.entry((node, name)).or_insert_with(empty), amount as f64);
            device.count += amount;
            device.allocatable += amount;
            device.add_holder(holder(pod, amount));
        }
    }
    devices.extend(found.into_values());
}

/// A pod whose extended resources DRA serves has a claim for them, and is counted by that.
fn is_served_by_plugins(pod: &Pod) -> bool {
    pod.status.extended_resource_claim_status.is_none()
}

/// Our agent serves vendors' resource names too. So a resource is known to be a vendor's only if
/// the user may read the reports, and none has accounted for it.
fn is_theirs(resource: &str, objects: &Objects) -> Option<bool> {
    if resource.split('/').next() == Some(DRIVER) {
        return Some(false);
    }
    (!objects.reports.is_forbidden()).then_some(true)
}

fn of_resource<'a>(node: &'a str, resource: &'a str) -> Device<'a> {
    Device { api: Api::DevicePlugin, resource, ..Device::new(node, resource) }
}

fn holder(Pod { metadata, .. }: &Pod, amount: f64) -> Holder<'_> {
    Holder {
        namespace: &metadata.namespace,
        pods: vec![metadata.name.as_str().into()],
        amount,
        uid: &metadata.uid,
        ..Holder::default()
    }
}
