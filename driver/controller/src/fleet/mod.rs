//! The fleet: every device that our driver publishes, and how many of each kind are free.
//!
//! Devices are of one kind if they agree in every attribute that a class can ask about. A change of
//! a slice or a claim recounts only its own pool, and counting a class's devices goes through the
//! kinds. So neither depends on the number of nodes.
//!
//! ```text
//! slices, claims ─► Index ─► the affected Pools ─► Kinds ─► each class's counts
//! ```

mod index;
mod kinds;
mod pool;
mod slice;
#[cfg(test)]
pub mod tests;

use std::collections::HashMap;

use kube::runtime::watcher::Event;
use polydra_api::classes::Attributes;
use polydra_model::EXTENDED_RESOURCE_ATTRIBUTE;

use crate::claims::{WatchedClaim, our_results};
use index::{Change, Index};
pub use kinds::Kinds;
pub use pool::Spare;
use pool::{Hold, Pool};
use slice::Slice;
pub use slice::WatchedSlice;

#[derive(Default)]
pub struct Fleet {
    /// By name, which is that of the pool's node.
    pools: HashMap<String, Pool>,
    kinds: Kinds,
    slices: Index,
    claims: Index,
}

/// One node's free devices that count as one extended resource.
#[derive(Debug, PartialEq)]
pub struct FreeDevices {
    pub node: String,
    pub count: u64,
    /// Whether the node's kubelet would prepare them for a pod that asks for that resource.
    pub is_offered: bool,
}

impl Fleet {
    pub fn has_listed_slices(&self) -> bool {
        self.slices.is_listed
    }

    /// The counts, or `None` until both the slices and the claims have been listed.
    pub fn kinds(&self) -> Option<&Kinds> {
        (self.slices.is_listed && self.claims.is_listed).then_some(&self.kinds)
    }

    /// The attributes of a device that classes can ask about. `None` if it is not published, or if
    /// the slices have not been listed yet.
    pub fn attributes(&self, pool: &str, device: &str) -> Option<&Attributes> {
        let pool = self.pools.get(pool).filter(|_| self.slices.is_listed)?;
        Some(&pool.devices().find(|published| published.name == device)?.attributes)
    }

    /// The devices of one node.
    pub fn spares(&self, node: &str) -> Vec<Spare<'_>> {
        self.pools.get(node).map(Pool::spares).unwrap_or_default()
    }

    /// Whether the devices of a claim are counted as held.
    pub fn is_allocated(&self, namespace: &str, claim: &str) -> bool {
        self.claims.has(&format!("{namespace}/{claim}"))
    }

    /// Each node that has free devices for an extended resource, in order of name. This goes
    /// through the nodes only if the counts say that there is such a device.
    pub fn free_devices(&self, resource: &str) -> Vec<FreeDevices> {
        let is_for_resource = |kind: &Attributes| kind.text("resourceName") == resource;
        let mut kinds = self.kinds().into_iter().flat_map(Kinds::iter);
        if !kinds.any(|(kind, counts)| counts.free > 0 && is_for_resource(kind)) {
            return Vec::new();
        }
        let on_node = |(node, pool): (&String, &Pool)| {
            let mut free = pool.availability();
            free.retain(|device| device.is_free && is_for_resource(&device.kind));
            let kind = &free.first()?.kind;
            let is_offered = kind.get(EXTENDED_RESOURCE_ATTRIBUTE).is_none()
                || kind.text(EXTENDED_RESOURCE_ATTRIBUTE) == resource;
            Some(FreeDevices { node: node.clone(), count: free.len() as u64, is_offered })
        };
        let mut nodes = Vec::from_iter(self.pools.iter().filter_map(on_node));
        nodes.sort_unstable_by(|left, right| left.node.cmp(&right.node));
        nodes
    }

    /// Withholds the counts until the claims have been listed again. Only the leader watches
    /// claims, so those that are left from an earlier term as leader are out of date.
    pub fn await_claims(&mut self) {
        self.claims.is_listed = false;
    }

    /// Applies an event of the watch of slices. Returns whether any count may have changed.
    pub fn apply_slice(&mut self, event: &Event<WatchedSlice>) -> bool {
        let mut has_changed = matches!(event, Event::InitDone);
        for Change { key, object } in self.slices.changes(event) {
            let object = object.filter(|slice| !slice.is_template());
            let pool_name = object.map(|slice| &slice.spec.pool.name);
            let mut slice = object.map(|slice| Slice {
                name: key.clone(),
                generation: slice.spec.pool.generation,
                devices: slice.spec.devices.clone(),
            });
            for device in slice.iter_mut().flat_map(|slice| &mut slice.devices) {
                self.kinds.intern(&mut device.attributes);
            }
            for affected in self.slices.set(&key, pool_name.cloned().into_iter()) {
                let added = slice.take_if(|_| pool_name == Some(&affected));
                has_changed |= self.edit_pool(affected, |pool| {
                    pool.slices.retain(|slice| slice.name != key);
                    pool.slices.extend(added);
                });
            }
        }
        has_changed
    }

    /// Applies an event of the watch of claims. Returns whether any count may have changed.
    pub fn apply_claim(&mut self, event: &Event<WatchedClaim>) -> bool {
        let mut has_changed = matches!(event, Event::InitDone);
        for Change { key, object } in self.claims.changes(event) {
            let results = object.into_iter().flat_map(|claim| our_results(claim));
            let held = Vec::from_iter(results.filter(|result| !result.admin_access));
            for affected in self.claims.set(&key, held.iter().map(|result| result.pool.clone())) {
                let holds =
                    held.iter().filter(|result| result.pool == affected).map(|result| Hold {
                        claim: key.clone(),
                        device: result.device.clone(),
                        share: slice::shared_amount(|unit| result.consumed_capacity.value(unit)),
                    });
                has_changed |= self.edit_pool(affected.clone(), |pool| {
                    pool.holds.retain(|hold| hold.claim != key);
                    pool.holds.extend(holds);
                });
            }
        }
        has_changed
    }

    /// Changes a pool and recounts it. Returns whether its devices or their availability changed.
    fn edit_pool(&mut self, name: String, change: impl FnOnce(&mut Pool)) -> bool {
        let mut pool = self.pools.remove(&name).unwrap_or_default();
        let before = pool.availability();
        change(&mut pool);
        let after = pool.availability();
        if !pool.slices.is_empty() || !pool.holds.is_empty() {
            self.pools.insert(name, pool);
        }
        let has_changed = before != after;
        if has_changed {
            // Adding comes first, so that a kind which stays keeps the copy that its devices share.
            after.into_iter().for_each(|device| self.kinds.add(device));
            before.iter().for_each(|device| self.kinds.remove(device));
        }
        has_changed
    }
}
