//! The node's devices as the metrics see them, with each holder's fraction of the hardware.

use std::collections::BTreeSet;

use polydra_api::node_status::{DeviceStatus, Holder};
use polydra_model::{Device, physical_name};

use super::page::{Labels, labels};
use super::pods::{ClaimName, PodsByClaim};

/// One device of the AcceleratorNode's status. It is a physical device or a partition of one.
pub struct Row {
    pub status: DeviceStatus,
    /// The labels `node`, `vendor` and `model`.
    pub group: Labels,
    pub memory_bytes: Option<u64>,
    /// The device's holders, without those that have admin access.
    pub holdings: Vec<Holding>,
}

/// What one holder has of a device. A name that does not apply, or is not known, is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub namespace: String,
    pub pod: String,
    pub claim: String,
    pub device_class: String,
    /// The fraction of the device or the partition that is held, which is what a price is for.
    pub share: f64,
    /// The name of the partition that is held.
    pub part: String,
    /// The fraction of the physical device. The fractions of one device add up to 1 at most.
    pub fraction: f64,
}

impl Row {
    pub fn name(&self) -> &str {
        &self.status.name
    }

    /// Returns the name of the physical device that this is, or is a partition of.
    pub fn physical(&self) -> &str {
        physical_name(self.name())
    }

    pub fn is_part(&self) -> bool {
        self.physical() != self.name()
    }

    /// Returns the labels of the row's group, with `device` as the device's name.
    pub fn labels_as(&self, device: &str) -> Labels {
        labels(&self.group, [("device", device)])
    }
}

/// Returns a string attribute as a label's value, which is empty if the device lacks it.
pub fn attribute(status: &DeviceStatus, name: &str) -> String {
    status.attributes.text(name).into()
}

/// Returns a row for each status. `known` has the discovered devices and on-demand partitions.
pub fn from_statuses(node: &str, statuses: Vec<DeviceStatus>, known: &[&Device]) -> Vec<Row> {
    let find = |name: &str| known.iter().copied().find(|device| device.name == name);
    let row = |status: &DeviceStatus| {
        let is_part = physical_name(&status.name) != status.name;
        let holding = |holder: &Holder| {
            let on_demand = find(&holder.part).zip(find(&status.name));
            let share = holder.share.as_ref().map_or(1.0, |share| share.fraction());
            Holding {
                device_class: holder.device_class.clone(),
                share,
                namespace: holder.namespace.clone(),
                pod: holder.pod.clone(),
                claim: holder.claim.clone(),
                part: if is_part { status.name.clone() } else { holder.part.clone() },
                fraction: on_demand.map_or(1.0, |(part, whole)| fraction_on_demand(part, whole))
                    * share,
            }
        };
        let holders = status.holders.iter().filter(|holder| !holder.admin_access);
        let mut holdings: Vec<_> = holders.map(holding).collect();
        // Holders whose shares are not known, as with a vendor's replicas, split the device evenly.
        let total = holdings.iter().map(|holding| holding.fraction).sum::<f64>().max(1.0);
        let scale = fraction_of_physical(status, &statuses) / total;
        holdings.iter_mut().for_each(|holding| holding.fraction *= scale);
        let [vendor, model] = ["vendor", "model"].map(|name| attribute(status, name));
        Row {
            group: vec![("node", node.into()), ("vendor", vendor), ("model", model)],
            memory_bytes: find(&status.name).and_then(|device| device.memory.bytes),
            holdings,
            status: status.clone(),
        }
    };
    statuses.iter().map(row).collect()
}

/// Returns how much of its physical device a listed device is. Partitions are weighed by their
/// nominal memory, or equally if any of them has none.
fn fraction_of_physical(device: &DeviceStatus, all: &[DeviceStatus]) -> f64 {
    let physical = physical_name(&device.name);
    if physical == device.name {
        return 1.0;
    }
    let gib = |status: &DeviceStatus| status.attributes.number("memoryGiB").unwrap_or(0) as f64;
    let related = all.iter().filter(|status| physical_name(&status.name) == physical);
    let (whole, parts): (Vec<_>, Vec<_>) = related.partition(|status| status.name == physical);
    if parts.iter().any(|part| gib(part) <= 0.0) {
        return 1.0 / parts.len() as f64;
    }
    let [whole_gib, parts_gib] =
        [whole, parts].map(|statuses| statuses.into_iter().map(gib).sum::<f64>());
    gib(device) / whole_gib.max(parts_gib)
}

/// Returns how much of `whole` an on-demand partition is, by memory or else by slots.
fn fraction_on_demand(part: &Device, whole: &Device) -> f64 {
    let fraction_by = |size: fn(&Device) -> f64| {
        (size(part) > 0.0 && size(part) <= size(whole)).then(|| size(part) / size(whole))
    };
    fraction_by(|device| device.memory.sold_gib.into())
        .or_else(|| fraction_by(|device| device.slots.len() as f64))
        .unwrap_or(1.0)
}

/// Replaces each claim's holding with an equal holding for each of the claim's pods.
pub fn split_among_pods(rows: &mut [Row], pods: &PodsByClaim) {
    let split = |holding: Holding| {
        let claim = ClaimName { namespace: holding.namespace.clone(), name: holding.claim.clone() };
        let Some(names) = pods.get(&claim) else { return vec![holding] };
        let fraction = holding.fraction / names.len() as f64;
        names.iter().map(|pod| Holding { pod: pod.clone(), fraction, ..holding.clone() }).collect()
    };
    for row in rows {
        row.holdings = row.holdings.drain(..).flat_map(split).collect();
    }
}

/// Returns the labels `namespace` and `pod`. Each has a value only if all holdings agree on it.
///
/// An empty label is still exported, or Prometheus would fill in the agent's namespace and pod.
pub fn tenant<'a>(holdings: impl Iterator<Item = &'a Holding>) -> [(&'static str, &'a str); 2] {
    let pods: BTreeSet<_> =
        holdings.map(|holding| (holding.namespace.as_str(), holding.pod.as_str())).collect();
    let (namespace, pod) = match (pods.first(), pods.last()) {
        (Some(first), Some(last)) if first == last => *first,
        (Some((first, _)), Some((last, _))) if first == last => (*first, ""),
        _ => ("", ""),
    };
    [("namespace", namespace), ("pod", pod)]
}
