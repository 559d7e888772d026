//! What allocated claims have taken of the inventory.

use std::collections::HashMap;

use polydra_kubernetes::objects::{QuantityTexts, ResourceClaim};
use polydra_model::Quantity;

use super::device::{CounterUse, Device};
use super::pools::Inventory;

/// One device, or one share of a device, that a claim has.
#[derive(Clone, Copy)]
pub struct Holding<'a> {
    pub claim: &'a ResourceClaim,
    pub device: &'a Device,
    /// What the share takes of each capacity, or `None` if the claim has the whole device.
    share: Option<&'a QuantityTexts>,
}

#[derive(Default)]
pub struct Holdings<'a> {
    pub all: Vec<Holding<'a>>,
    by_device: HashMap<usize, DeviceUse<'a>>,
    /// How much is taken of each shared counter.
    counters: HashMap<usize, Quantity>,
}

/// The sum of one device's holdings.
#[derive(Default)]
struct DeviceUse<'a> {
    holdings: usize,
    is_taken_whole: bool,
    capacity: HashMap<&'a str, Quantity>,
}

impl<'a> Holdings<'a> {
    /// Collects the claims' results. One with admin access takes nothing.
    pub fn of_claims(inventory: &'a Inventory, claims: &'a [ResourceClaim]) -> Self {
        let devices: HashMap<_, _> = (inventory.devices.iter())
            .map(|device| ((&*device.driver, &*device.pool, &*device.spec.name), device))
            .collect();
        let results = (claims.iter())
            .flat_map(|claim| claim.results().iter().map(move |result| (claim, result)))
            .filter(|(_, result)| !result.admin_access);
        Self::new(results.filter_map(|(claim, result)| {
            let device = devices.get(&(&*result.driver, &*result.pool, &*result.device))?;
            let share = result.share_id.as_ref().map(|_| &result.consumed_capacity);
            Some(Holding { claim, device, share })
        }))
    }

    pub fn new(holdings: impl IntoIterator<Item = Holding<'a>>) -> Self {
        let mut sums = Self { all: Vec::from_iter(holdings), ..Self::default() };
        for Holding { device, share, .. } in &sums.all {
            let used = sums.by_device.entry(device.id).or_default();
            // A shared device consumes its counters once, however many shares it has.
            if used.holdings == 0 {
                for CounterUse { counter, amount } in &device.counters {
                    let sum = sums.counters.entry(*counter).or_default();
                    *sum = *sum + *amount;
                }
            }
            used.holdings += 1;
            used.is_taken_whole |= share.is_none();
            for (name, amount) in share.iter().flat_map(|&share| share.iter()) {
                let sum = used.capacity.entry(name).or_default();
                *sum = *sum + amount.parse().unwrap_or_default();
            }
        }
        sums
    }

    /// How many holdings the device has.
    pub fn count(&self, device: &Device) -> usize {
        self.by_device.get(&device.id).map_or(0, |used| used.holdings)
    }

    /// Whether a claim has the whole device.
    pub fn is_taken(&self, device: &Device) -> bool {
        self.by_device.get(&device.id).is_some_and(|used| used.is_taken_whole)
    }

    /// How much the device's shares take of the named capacity.
    pub fn used_capacity(&self, device: &Device, name: &str) -> Quantity {
        let used = self.by_device.get(&device.id).and_then(|used| used.capacity.get(name));
        used.copied().unwrap_or_default()
    }

    /// Whether enough is left of the counters that the device consumes, when `also_used` of each
    /// counter is taken too.
    pub fn leave_counters_for(
        &self,
        inventory: &Inventory,
        device: &Device,
        also_used: impl Fn(usize) -> Quantity,
    ) -> bool {
        let is_counted_already = device.is_shared() && self.count(device) > 0;
        is_counted_already
            || device.counters.iter().all(|&CounterUse { counter, amount }| {
                let used = self.counters.get(&counter).copied().unwrap_or_default();
                let size = inventory.counters.get(counter);
                size.is_some_and(|size| used + also_used(counter) + amount <= *size)
            })
    }
}
