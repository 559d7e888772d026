//! One node's devices, and what claims hold of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use polydra_api::classes::Attributes;

use super::slice::{Device, Slice};

#[derive(Default)]
pub struct Pool {
    /// Each after its name.
    pub slices: Vec<(String, Slice)>,
    pub holds: Vec<Hold>,
}

pub struct Hold {
    /// The key of its claim.
    pub claim: String,
    pub device: String,
    /// `None` for all of the device.
    pub share: Option<u64>,
}

impl Pool {
    pub fn current(&self) -> impl Iterator<Item = &Device> + Clone {
        let slices = self.slices.iter().map(|(_, slice)| slice);
        let newest = slices.clone().map(|own| own.pool.generation).max();
        let current = slices.filter(move |own| Some(own.pool.generation) == newest);
        current.flat_map(|own| own.devices.iter().flatten())
    }

    /// Every current device, and whether it is free.
    pub fn census(&self) -> Vec<(Arc<Attributes>, bool)> {
        let mut held = HashMap::<_, u64>::new();
        for Hold { device, share, .. } in &self.holds {
            let sum = held.entry(device).or_default();
            *sum = sum.saturating_add(share.unwrap_or(u64::MAX));
        }
        let in_use = self.current().filter(|own| held.contains_key(&own.name));
        let taken: HashSet<_> = in_use.flat_map(|own| &own.slots).collect();
        let is_free = |own: &Device| {
            let has_room = held.get(&own.name).is_none_or(|sum| *sum < own.to_share.unwrap_or(0));
            has_room && !own.tainted && !own.slots.iter().any(|slot| taken.contains(slot))
        };
        self.current().map(|own| (own.attributes.clone(), is_free(own))).collect()
    }
}
