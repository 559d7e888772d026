//! A vendor's plugin would give out again a device that a pod has under an ID that it does not list.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::args::Goal;
use super::view::{self, View};
use super::workloads;

/// How many IDs the vendor's plugin lists for each device, by resource. Empty if it is one for all.
pub fn of_vendor(view: &View, family: &str) -> BTreeMap<String, u64> {
    let mut devices = BTreeMap::<_, u64>::new();
    for device in view.status.devices_of(family) {
        *devices.entry(&device.attributes.resource_name).or_default() += 1;
    }
    let capacity = view.node.status.as_ref().and_then(|status| status.capacity.as_ref());
    let per_device = |(resource, devices): (&String, u64)| {
        let ids = count(&capacity?.get(resource)?.0)?;
        Some((resource.clone(), (ids / devices).max(1)))
    };
    let all: BTreeMap<_, _> = devices.into_iter().filter_map(per_device).collect();
    if all.values().any(|count| *count > 1) { all } else { BTreeMap::new() }
}

/// The kubelet writes a count of 2000 as `2k`.
fn count(text: &str) -> Option<u64> {
    match text.strip_suffix('k') {
        Some(thousands) => thousands.parse::<u64>().ok()?.checked_mul(1000),
        None => text.parse().ok(),
    }
}

/// Why the family cannot go back to a plugin that is set up as it was at the takeover.
pub fn blockers(goal: &Goal, view: &View, family: &str) -> BTreeSet<String> {
    // A takeover by hand leaves no record, so the admin knows better.
    let Some((record, stack)) = view::record(&view.node, family).zip(goal.stack(family)) else {
        return BTreeSet::new();
    };
    let mut first = BTreeMap::new();
    for holder in view.status.holders_of(family) {
        let pod = view.pods.iter().find(|pod| {
            pod.name_any() == holder.pod && pod.namespace().as_ref() == Some(&holder.namespace)
        });
        let asked = pod.into_iter().flat_map(workloads::resources);
        let ours = holder.share.as_ref().map_or(1, |share| share.total);
        let theirs = |resource: &str| match record.replicas.get(resource) {
            None if record.replicas.is_empty() => Some(1),
            count => count.copied(),
        };
        let asked: Vec<_> = asked.filter(|own| stack.has_resource(own)).collect();
        if let Some(resource) = asked.first()
            && !asked.iter().any(|own| theirs(own) == Some(ours))
        {
            first.entry((*resource, ours)).or_insert_with(|| holder.describe());
        }
    }
    let blocker = |((resource, ours), pod): ((&str, u64), String)| {
        let (has, wanted) = match ours {
            1 => ("a whole device".into(), "no replicas".into()),
            _ => (format!("one of {ours} replicas"), format!("{ours} replicas of each device")),
        };
        format!(
            "{family}: {pod} has {has} as {resource}, which the vendor's plugin did not list at \
             the takeover; let such pods end, or set that plugin up to list {resource} with \
             {wanted} and use --force"
        )
    };
    first.into_iter().map(blocker).collect()
}
