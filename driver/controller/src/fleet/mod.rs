//! Our devices, and how many of each kind are free.
//!
//! A slice's or a claim's change recounts its own pool, and counting a class goes through the kinds.
//! Neither depends on the number of nodes.

mod index;
mod kinds;
mod pool;
pub mod slice;
#[cfg(test)]
pub mod tests;

use std::collections::HashMap;

use kube::runtime::watcher::Event;
use polydra_api::classes::Attributes;
use polydra_model::EXTENDED_RESOURCE_ATTRIBUTE;

use crate::claim::Claim;
use index::Index;
pub use kinds::Kinds;
use pool::{Hold, Pool};

#[derive(Default)]
pub struct Fleet {
    pools: HashMap<String, Pool>,
    kinds: Kinds,
    slices: Index,
    claims: Index,
}

/// One node's free devices that count as an extended resource.
#[derive(Debug, PartialEq)]
pub struct Stock {
    pub node: String,
    pub free: u64,
    /// Whether the node's kubelet would prepare them for a pod that asks for that resource.
    pub is_offered: bool,
}

impl Fleet {
    pub fn has_listed_slices(&self) -> bool {
        self.slices.is_listed
    }

    /// `None` until everything has been listed.
    pub fn kinds(&self) -> Option<&Kinds> {
        (self.slices.is_listed && self.claims.is_listed).then_some(&self.kinds)
    }

    /// Those that classes can ask about.
    pub fn attributes(&self, pool: &str, device: &str) -> Option<&Attributes> {
        let pool = self.pools.get(pool).filter(|_| self.slices.is_listed)?;
        Some(&pool.current().find(|own| own.name == device)?.attributes)
    }

    /// The nodes that have such devices, by name. It goes through the nodes only if there is one.
    pub fn stocks(&self, resource: &str) -> Vec<Stock> {
        let counts_as_it = |kind: &Attributes| kind.text("resourceName") == resource;
        let mut kinds = self.kinds().into_iter().flat_map(|kinds| &kinds.0);
        if !kinds.any(|(kind, counts)| counts.free > 0 && counts_as_it(kind)) {
            return Vec::new();
        }
        let stock = |(node, pool): (&String, &Pool)| {
            let mut free = pool.census();
            free.retain(|(kind, is_free)| *is_free && counts_as_it(kind));
            let kind = &free.first()?.0;
            let is_offered = kind.get(EXTENDED_RESOURCE_ATTRIBUTE).is_none()
                || kind.text(EXTENDED_RESOURCE_ATTRIBUTE) == resource;
            Some(Stock { node: node.clone(), free: free.len() as u64, is_offered })
        };
        let mut stocks = Vec::from_iter(self.pools.iter().filter_map(stock));
        stocks.sort_unstable_by(|one, other| one.node.cmp(&other.node));
        stocks
    }

    /// Only the leader follows claims, so what an earlier term left is not to be counted.
    pub fn await_claims(&mut self) {
        self.claims.is_listed = false;
    }

    /// Returns whether any count may have changed.
    pub fn see_slice(&mut self, event: &Event<slice::Object>) -> bool {
        let mut has_changed = matches!(event, Event::InitDone);
        for (key, object) in self.slices.changes(event) {
            let mut slice = object.map(|own| own.spec.clone());
            let devices = slice.iter_mut().flat_map(|own| &mut own.devices).flatten();
            devices.for_each(|own| self.kinds.share(&mut own.attributes));
            for name in self.slices.set(&key, slice.iter().map(|own| own.pool.name.clone())) {
                let own = slice.take_if(|own| own.pool.name == name);
                has_changed |= self.edit(name, |pool| {
                    pool.slices.retain(|(other, _)| *other != key);
                    pool.slices.extend(own.map(|own| (key.clone(), own)));
                });
            }
        }
        has_changed
    }

    /// Returns whether any count may have changed.
    pub fn see_claim(&mut self, event: &Event<Claim>) -> bool {
        let mut has_changed = matches!(event, Event::InitDone);
        for (key, claim) in self.claims.changes(event) {
            let held = claim.into_iter().flat_map(crate::claim::results);
            let held = Vec::from_iter(held.filter(|own| own.admin_access != Some(true)));
            for name in self.claims.set(&key, held.iter().map(|own| own.pool.clone())) {
                let holds = held.iter().filter(|own| own.pool == name).map(|own| Hold {
                    claim: key.clone(),
                    device: own.device.clone(),
                    share: slice::shared_amount(|unit| {
                        Some(&own.consumed_capacity.as_ref()?.get(unit)?.0)
                    }),
                });
                has_changed |= self.edit(name.clone(), |pool| {
                    pool.holds.retain(|own| own.claim != key);
                    pool.holds.extend(holds);
                });
            }
        }
        has_changed
    }

    fn edit(&mut self, name: String, change: impl FnOnce(&mut Pool)) -> bool {
        let mut pool = self.pools.remove(&name).unwrap_or_default();
        let before = pool.census();
        change(&mut pool);
        let after = pool.census();
        if !pool.slices.is_empty() || !pool.holds.is_empty() {
            self.pools.insert(name, pool);
        }
        let has_changed = before != after;
        if has_changed {
            // In this order a kind that stays keeps the copy that its devices share.
            after.into_iter().for_each(|(kind, is_free)| self.kinds.add(kind, is_free));
            before.iter().for_each(|(kind, is_free)| self.kinds.remove(kind, *is_free));
        }
        has_changed
    }
}
