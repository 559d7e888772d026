//! The node's devices as its status lists them, and how much of a physical device each holder has.

use std::collections::BTreeSet;

use polydra_api::node_status::DeviceStatus;
use polydra_model::{Device, physical_name};

use super::page::{Labels, labels};
use super::pods::PodsByClaim;

pub struct Row {
    pub status: DeviceStatus,
    /// `node`, `vendor` and `model`.
    pub group: Labels,
    pub memory_bytes: Option<u64>,
    pub holdings: Vec<Holding>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub namespace: String,
    pub pod: String,
    pub claim: String,
    pub part: String,
    /// Of the physical device. Those of one add up to 1 at most.
    pub fraction: f64,
}

impl Row {
    pub fn name(&self) -> &str {
        &self.status.name
    }

    pub fn physical(&self) -> &str {
        physical_name(self.name())
    }

    pub fn is_part(&self) -> bool {
        self.physical() != self.name()
    }

    pub fn labels_as(&self, device: &str) -> Labels {
        labels(&self.group, [("device", device)])
    }
}

pub fn attribute(status: &DeviceStatus, name: &str) -> String {
    status.attributes.text(name).into()
}

/// `known` has the parts on demand too.
pub fn of(node: &str, statuses: Vec<DeviceStatus>, known: &[&Device]) -> Vec<Row> {
    let find = |name: &str| known.iter().copied().find(|device| device.name == name);
    let row = |status: &DeviceStatus| {
        let own = fraction_of_listed(status, &statuses);
        let holders = status.holders.iter().filter(|holder| !holder.admin_access);
        let holding = |holder: &polydra_api::node_status::Holder| {
            let part = find(&holder.part).zip(find(&status.name));
            let is_part = physical_name(&status.name) != status.name;
            Holding {
                namespace: holder.namespace.clone(),
                pod: holder.pod.clone(),
                claim: holder.claim.clone(),
                part: if is_part { status.name.clone() } else { holder.part.clone() },
                fraction: part.map_or(1.0, |(part, whole)| fraction_on_demand(part, whole))
                    * holder.share.as_ref().map_or(1.0, |share| share.fraction()),
            }
        };
        let mut holdings: Vec<_> = holders.map(holding).collect();
        // Holders whose shares are not known, as with a vendor's replicas, split the device.
        let total = holdings.iter().map(|holding| holding.fraction).sum::<f64>().max(1.0);
        holdings.iter_mut().for_each(|holding| holding.fraction *= own / total);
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

/// By the memory that it is sold with, or else as one of equals.
fn fraction_of_listed(own: &DeviceStatus, all: &[DeviceStatus]) -> f64 {
    let physical = physical_name(&own.name);
    if physical == own.name {
        return 1.0;
    }
    let gib = |status: &DeviceStatus| status.attributes.number("memoryGiB").unwrap_or(0) as f64;
    let family = all.iter().filter(|status| physical_name(&status.name) == physical);
    let (whole, parts): (Vec<_>, Vec<_>) = family.partition(|status| status.name == physical);
    if parts.iter().any(|part| gib(part) <= 0.0) {
        return 1.0 / parts.len() as f64;
    }
    let [whole, parts] = [whole, parts].map(|some| some.into_iter().map(gib).sum::<f64>());
    gib(own) / whole.max(parts)
}

fn fraction_on_demand(part: &Device, whole: &Device) -> f64 {
    let slots = |device: &Device| device.slots.len() as f64;
    let sizes =
        [(part.memory.sold_gib.into(), whole.memory.sold_gib.into()), (slots(part), slots(whole))];
    let known = sizes.into_iter().find(|(own, all): &(f64, f64)| *own > 0.0 && own <= all);
    known.map_or(1.0, |(own, all)| own / all)
}

/// The pods of one claim have equal parts of it.
pub fn name_pods(rows: &mut [Row], pods: &PodsByClaim) {
    let split =
        |holding: Holding| match pods.get(&(holding.namespace.clone(), holding.claim.clone())) {
            Some(names) => {
                let fraction = holding.fraction / names.len() as f64;
                names
                    .iter()
                    .map(|pod| Holding { pod: pod.clone(), fraction, ..holding.clone() })
                    .collect()
            }
            None => vec![holding],
        };
    for row in rows {
        row.holdings = row.holdings.drain(..).flat_map(split).collect();
    }
}

/// The `namespace` and `pod` that all the holders have in common. Empty ones are given too, or
/// Prometheus would fill in the agent's own.
pub fn tenant<'a>(holdings: impl Iterator<Item = &'a Holding>) -> [(&'static str, &'a str); 2] {
    let all: BTreeSet<_> = holdings.map(|own| (own.namespace.as_str(), own.pod.as_str())).collect();
    let (namespace, pod) = match (all.first(), all.last()) {
        (Some(first), Some(last)) if first == last => *first,
        (Some(first), Some(last)) if first.0 == last.0 => (first.0, ""),
        _ => ("", ""),
    };
    [("namespace", namespace), ("pod", pod)]
}
