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

/// A device, and how many claims that name no amount it has room for.
#[derive(Clone, Copy)]
pub struct Spare<'a> {
    pub device: &'a Device,
    /// Whether a claim could get any part of it, however small.
    is_free: bool,
    /// How many more such claims it takes now.
    pub free: u64,
    /// How many it takes when it is idle and healthy.
    pub total: u64,
}

impl Pool {
    /// The devices of the pool's newest generation.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        newest_generation(self.slices.iter(), |slice| slice.generation)
            .flat_map(|slice| &slice.devices)
    }

    /// What each device counts as.
    pub fn availability(&self) -> Vec<Availability> {
        let availability = |Spare { device, is_free, .. }| Availability {
            kind: device.attributes.clone(),
            is_free,
        };
        self.spares().into_iter().map(availability).collect()
    }

    /// One entry for each device. A device is free if it has room, has no taint, and needs no
    /// counter that held devices have used up.
    pub fn spares(&self) -> Vec<Spare<'_>> {
        let mut held = HashMap::<_, u64>::new();
        for Hold { device, share, .. } in &self.holds {
            let sum = held.entry(device).or_default();
            *sum = sum.saturating_add(share.unwrap_or(u64::MAX));
        }
        let in_use = self.devices().filter(|device| held.contains_key(&device.name));
        let consumed: HashSet<_> = in_use.flat_map(|device| &device.counters).collect();
        let spares = self.devices().map(|device| {
            let (capacity, held) = (device.shared_capacity.unwrap_or(0), held.get(&device.name));
            let is_free = held.is_none_or(|sum| *sum < capacity)
                && !device.is_tainted
                && !device.counters.iter().any(|counter| counter.is_blocked_by(&consumed));
            let claims_in = |amount: u64| device.default_share.map_or(0, |share| amount / share);
            let total = claims_in(capacity).max(1);
            let free = held.map_or(total, |sum| claims_in(capacity.saturating_sub(*sum)));
            Spare { device, is_free, free: if is_free { free } else { 0 }, total }
        });
        spares.collect()
    }
}
