//! One node's devices, and what claims hold of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use polydra_api::classes::Attributes;
use polydra_kubernetes::objects::newest_generation;

use super::slice::{Device, Slice};

#[derive(Default)]
pub struct Pool {
    pub slices: Vec<Slice>,
    pub holds: Vec<Hold>,
}

/// One claim's use of one device.
pub struct Hold {
    /// The claim, as `namespace/name`.
    pub claim: String,
    pub device: String,
    /// How much of the device's shared capacity the claim has. `None` means all of the device.
    pub share: Option<u64>,
}

/// What a device counts as.
#[derive(PartialEq)]
pub struct Availability {
    pub kind: Arc<Attributes>,
    /// Whether a new claim could get the device, or a share of it.
    pub is_free: bool,
}

impl Pool {
    /// The devices of the pool's newest generation.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        newest_generation(self.slices.iter(), |slice| slice.generation)
            .flat_map(|slice| &slice.devices)
    }

    /// One entry for each device. A device is free if it has room, has no taint, and needs no
    /// counter that a held device consumes.
    pub fn availability(&self) -> Vec<Availability> {
        let mut held = HashMap::<_, u64>::new();
        for Hold { device, share, .. } in &self.holds {
            let sum = held.entry(device).or_default();
            *sum = sum.saturating_add(share.unwrap_or(u64::MAX));
        }
        let in_use = self.devices().filter(|device| held.contains_key(&device.name));
        let consumed: HashSet<_> = in_use.flat_map(|device| &device.counters).collect();
        let availability = |device: &Device| {
            let capacity = device.shared_capacity.unwrap_or(0);
            let is_free = held.get(&device.name).is_none_or(|sum| *sum < capacity)
                && !device.is_tainted
                && !device.counters.iter().any(|counter| consumed.contains(counter));
            Availability { kind: device.attributes.clone(), is_free }
        };
        self.devices().map(availability).collect()
    }
}
