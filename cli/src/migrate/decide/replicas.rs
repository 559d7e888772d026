//! Checks that a vendor's plugin will recognise the devices that pods hold when it returns.
//!
//! A plugin that shares devices lists several IDs, called replicas, for each. If a pod has a device
//! under an ID that the returning plugin does not list, the plugin gives that device out again.

use std::collections::{BTreeMap, BTreeSet};

use polydra_kubernetes::objects::Pod;

use crate::migrate::goal::Goal;
use crate::migrate::observed::status::describe;
use crate::migrate::observed::view::View;

/// How many IDs the vendor's plugin lists for each device, by resource. It is empty if the plugin
/// lists one ID for each device of every resource.
pub fn of_vendor(view: &View, family: &str) -> BTreeMap<String, u64> {
    let mut devices = BTreeMap::<_, u64>::new();
    for device in view.status.devices_of(family) {
        *devices.entry(device.attributes.text("resourceName")).or_default() += 1;
    }
    let per_device = |(resource, devices): (&str, u64)| {
        let ids = view.node.status.capacity.get(resource)?.to_u64()?;
        Some((resource.to_owned(), (ids / devices).max(1)))
    };
    let replicas: BTreeMap<_, _> = devices.into_iter().filter_map(per_device).collect();
    if replicas.values().any(|count| *count > 1) { replicas } else { BTreeMap::new() }
}

/// Why the family cannot go back to a plugin that is set up as it was at the takeover.
pub fn blockers(goal: &Goal, view: &View, family: &str) -> BTreeSet<String> {
    // A takeover by hand leaves no record, so only the admin knows how the plugin was set up.
    let Some((record, stack)) = view.record(family).zip(goal.stack(family)) else {
        return BTreeSet::new();
    };
    let listed_by_vendor = |resource: &str| match record.replicas.get(resource) {
        None if record.replicas.is_empty() => Some(1),
        count => count.copied(),
    };
    // One holder is named for each resource and number of replicas.
    let mut examples = BTreeMap::new();
    for holder in view.status.holders_of(family) {
        let pod = view.pods.iter().find(|Pod { metadata, .. }| {
            metadata.name == holder.pod && metadata.namespace == holder.namespace
        });
        let resources = pod.into_iter().flat_map(|pod| pod.spec.extended_resources().into_keys());
        let resources: Vec<_> = resources.filter(|resource| stack.has_resource(resource)).collect();
        let replicas = holder.share.as_ref().map_or(1, |share| share.total);
        if let Some(resource) = resources.first()
            && !resources.iter().any(|resource| listed_by_vendor(resource) == Some(replicas))
        {
            examples.entry((*resource, replicas)).or_insert_with(|| describe(holder));
        }
    }
    let blocker = |((resource, replicas), pod): ((&str, u64), String)| {
        let (has, wanted) = match replicas {
            1 => ("a whole device".into(), "no replicas".into()),
            _ => (
                format!("one of {replicas} replicas"),
                format!("{replicas} replicas of each device"),
            ),
        };
        format!(
            "{family}: {pod} has {has} as {resource}, which the vendor's plugin did not list at \
             the takeover; let such pods end, or set that plugin up to list {resource} with \
             {wanted} and use --force"
        )
    };
    examples.into_iter().map(blocker).collect()
}
