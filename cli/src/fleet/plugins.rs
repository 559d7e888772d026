//! Device plugins' capacity where no agent tells it apart into devices.

use std::collections::{BTreeMap, HashMap};

use polydra_families::capacity::{advertised, in_whole_devices};
use polydra_model::DRIVER;

use super::Kinds;
use super::device::{Api, Device, Holder};
use super::objects::{Health, Node, Numbers, Pod, Report};
use super::read::{Objects, Reach};

fn amounts<'a>(of: &'a Numbers, kinds: &Kinds) -> impl Iterator<Item = (&'a str, f64)> {
    let all = of.iter().map(|(name, amount)| (name.as_str(), amount.0));
    all.filter(|(name, amount)| *amount > 0.0 && kinds.has_resource(name))
}

fn counts(resource: &str, (family, own): (&str, &str), kinds: &Kinds) -> bool {
    resource == own || kinds.families.of_resource(resource) == Some(family)
}

/// Whether the scheduler sees any of the resource that the device counts as.
pub fn is_offered(node: &Node, device: &Device, kinds: &Kinds) -> bool {
    amounts(&node.status.allocatable, kinds)
        .any(|(name, _)| counts(name, (device.family, device.resource), kinds))
}

/// A node's accelerator resources that its agent, if it has one, lists no device of.
pub fn unreported<'a>(node: &'a Node, report: Option<&Report>, kinds: &Kinds) -> Vec<&'a str> {
    let is_reported = |name: &str| {
        let mut devices = report.iter().flat_map(|report| &report.status.devices);
        devices.any(|own| counts(name, (&own.family, own.attributes.text("resourceName")), kinds))
    };
    let names = amounts(&node.status.capacity, kinds).map(|(name, _)| name);
    names.filter(|name| !is_reported(name)).collect()
}

/// Whether only pods can say who holds some devices.
pub fn needs_pods(objects: &Objects, kinds: &Kinds) -> bool {
    if objects.nodes.is_forbidden() {
        return !objects.reports.is_read();
    }
    let reports: HashMap<_, _> =
        objects.reports.items().iter().map(|own| (&own.metadata.name, own)).collect();
    let report = |node: &Node| reports.get(&node.metadata.name).copied();
    objects.nodes.items().iter().any(|node| !unreported(node, report(node), kinds).is_empty())
}

/// One entry for each resource of the node that none of its devices accounts for.
pub fn add_capacity<'a>(
    devices: &mut Vec<Device<'a>>,
    node: &'a Node,
    pods: &[&'a Pod],
    objects: &Objects,
    kinds: &Kinds,
) {
    let capacity: BTreeMap<_, _> = amounts(&node.status.capacity, kinds).collect();
    let whole = |name| in_whole_devices(name).filter(|whole| capacity.contains_key(whole));
    let known = devices.len();
    for (&name, &units) in capacity.iter().filter(|(name, _)| whole(name).is_none()) {
        if devices.iter().take(known).any(|own| counts(name, (own.family, own.resource), kinds)) {
            continue;
        }
        let facts = advertised(name, &node.metadata.labels);
        let count = (units / facts.replicas as f64).ceil();
        let healthy = node.status.allocatable.get(name).map_or(0.0, |own| own.0.min(units));
        let mut device = Device {
            count,
            allocatable: count * healthy / units,
            family: kinds.families.of_resource(name).unwrap_or_default(),
            model: facts.product.unwrap_or_default(),
            memory_gib: facts.memory_gib,
            health: Health::of(if healthy < units { "Unhealthy" } else { "Healthy" }, ""),
            holders_hidden: objects.bound.reach != Reach::All,
            theirs: is_theirs(name, objects),
            ..of_resource(&node.metadata.name, name)
        };
        for pod in pods.iter().filter(|pod| pod.status.extended_resource_claim_status.is_none()) {
            for (asked, amount) in pod.extended_resources() {
                let total = capacity.get(asked).filter(|_| whole(asked).unwrap_or(asked) == name);
                if let Some(total) = total {
                    device.hold(holder(pod, amount * count / total));
                }
            }
        }
        devices.push(device);
    }
}

/// For a user who may read pods, but neither Nodes nor AcceleratorNodes.
pub fn add_own_pods<'a>(devices: &mut Vec<Device<'a>>, objects: &'a Objects, kinds: &Kinds) {
    let mut found = BTreeMap::new();
    let pods = objects.bound.items.iter().filter(|_| objects.nodes.is_forbidden());
    for pod in pods.filter(|pod| pod.status.extended_resource_claim_status.is_none()) {
        let (node, asked) = (pod.spec.node_name.as_str(), pod.extended_resources());
        for (name, amount) in asked.into_iter().filter(|(name, _)| kinds.has_resource(name)) {
            let none = || Device { count: 0.0, ..of_resource(node, name) };
            let device = found.entry((node, name)).or_insert_with(none);
            device.count += amount;
            device.allocatable += amount;
            device.hold(holder(pod, amount));
        }
    }
    devices.extend(found.into_values());
}

/// Our agent serves a vendor's resource too, so only the absence of its report tells.
fn is_theirs(resource: &str, objects: &Objects) -> Option<bool> {
    if resource.split('/').next() == Some(DRIVER) {
        return Some(false);
    }
    (!objects.reports.is_forbidden()).then_some(true)
}

fn of_resource<'a>(node: &'a str, resource: &'a str) -> Device<'a> {
    Device { api: Api::DevicePlugin, resource, ..Device::new(node, resource) }
}

fn holder(pod: &Pod, amount: f64) -> Holder<'_> {
    let own = &pod.metadata;
    Holder {
        namespace: &own.namespace,
        pods: vec![own.name.as_str().into()],
        amount,
        uid: &own.uid,
        ..Holder::default()
    }
}
