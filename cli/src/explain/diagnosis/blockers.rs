//! The claims in the way: a few whose end would make room, on the node with the fewest holders.

use std::collections::{BTreeMap, HashSet};

use polydra_kubernetes::objects::Consumer;

use crate::explain::allocator::{Allocator, Claim, Outcome};
use crate::explain::inventory::{Device, Holding, Holdings, NodeState};
use crate::explain::report::Blocker;

/// Starts from an empty node, and puts its holders back one by one. A holder with which the pod's
/// claims no longer fit is in the way.
pub fn blockers(allocator: &Allocator, claims: &[Claim]) -> Vec<Blocker> {
    let fits =
        |node, holdings: &Holdings| allocator.fit_on(node, holdings, claims) == Outcome::Fits;
    let mut nodes = Vec::from_iter(allocator.usable_nodes());
    nodes.sort_by_cached_key(|node| {
        let devices = allocator.inventory.devices_on(node);
        devices.map(|device| allocator.holdings.count(device)).sum::<usize>()
    });
    let Some(node) = nodes.into_iter().find(|node| fits(node, &Holdings::default())) else {
        return Vec::new();
    };
    let (mut staying, mut blockers) = (Vec::new(), Vec::new());
    for ((namespace, claim), holdings) in holdings_by_claim(allocator, node) {
        if fits(node, &Holdings::new(staying.iter().chain(&holdings).copied())) {
            staying.extend(holdings);
            continue;
        }
        let status = holdings.first().map(|holding| &holding.claim.status);
        let consumers = status.iter().flat_map(|status| &status.reserved_for);
        blockers.push(Blocker {
            node: node.name().into(),
            namespace: namespace.into(),
            pods: consumers.map(Consumer::describe).collect(),
            claim: claim.into(),
            devices: holdings.iter().map(|holding| holding.device.spec.name.clone()).collect(),
        });
    }
    blockers
}

/// The holdings of the node's devices, and of devices elsewhere that draw on the same counters, by
/// their claim's namespace and name.
fn holdings_by_claim<'a>(
    allocator: &Allocator<'a>,
    node: &NodeState,
) -> BTreeMap<(&'a str, &'a str), Vec<Holding<'a>>> {
    let devices = || allocator.inventory.devices_on(node);
    let ids: HashSet<_> = devices().map(|device| device.id).collect();
    let counters: HashSet<_> =
        devices().flat_map(|device| &device.counters).map(|used| used.counter).collect();
    let matters = |device: &Device| {
        ids.contains(&device.id)
            || device.counters.iter().any(|used| counters.contains(&used.counter))
    };
    let mut by_claim = BTreeMap::<_, Vec<_>>::new();
    for holding in allocator.holdings.all.iter().filter(|holding| matters(holding.device)) {
        let metadata = &holding.claim.metadata;
        by_claim.entry((&*metadata.namespace, &*metadata.name)).or_default().push(*holding);
    }
    by_claim
}
