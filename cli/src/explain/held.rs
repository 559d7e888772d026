//! What allocated claims have taken of the fleet.

use std::collections::HashMap;

use super::amount::Amount;
use super::fleet::{Device, Fleet};
use super::objects::{Amounts, OtherClaim};

/// One result of one claim.
#[derive(Clone, Copy)]
pub struct Hold<'a> {
    pub claim: &'a OtherClaim,
    pub device: &'a Device,
    /// `None` if it has the device to itself.
    share: Option<&'a Amounts>,
}

#[derive(Default)]
pub struct Held<'a> {
    pub all: Vec<Hold<'a>>,
    by_device: HashMap<usize, Vec<Hold<'a>>>,
    counters: HashMap<usize, Amount>,
}

impl<'a> Held<'a> {
    /// Admin access takes nothing.
    pub fn new(fleet: &'a Fleet, claims: &'a [OtherClaim]) -> Self {
        let key = |own: &'a Device| ((&*own.driver, &*own.pool, &*own.spec.name), own);
        let devices: HashMap<_, _> = fleet.devices.iter().map(key).collect();
        let results = claims.iter().flat_map(|claim| {
            claim.status.allocation.devices.results.iter().map(move |result| (claim, result))
        });
        let taken = results.filter(|(_, result)| result.admin_access != Some(true));
        Self::of(taken.filter_map(|(claim, result)| {
            let device = devices.get(&(&*result.driver, &*result.pool, &*result.device))?;
            let share = result.share_id.as_ref().map(|_| &result.consumed_capacity);
            Some(Hold { claim, device, share })
        }))
    }

    pub fn of(holds: impl IntoIterator<Item = Hold<'a>>) -> Self {
        let mut held = Self { all: Vec::from_iter(holds), ..Self::default() };
        for hold in &held.all {
            let others = held.by_device.entry(hold.device.id).or_default();
            for (id, amount) in hold.device.counters.iter().filter(|_| others.is_empty()) {
                let used = held.counters.entry(*id).or_default();
                *used = *used + *amount;
            }
            others.push(*hold);
        }
        held
    }

    pub fn on(&self, device: &Device) -> &[Hold<'a>] {
        self.by_device.get(&device.id).map_or(&[], Vec::as_slice)
    }

    pub fn is_taken(&self, device: &Device) -> bool {
        self.on(device).iter().any(|hold| hold.share.is_none())
    }

    pub fn capacity(&self, device: &Device, name: &str) -> Amount {
        self.on(device).iter().filter_map(|hold| hold.share?.get(name).copied()).sum()
    }

    /// Whether the device's counters are there for it, when `more` of each is spoken for too.
    pub fn has_counters(
        &self,
        fleet: &Fleet,
        device: &Device,
        more: impl Fn(usize) -> Amount,
    ) -> bool {
        let is_paid_for = device.spec.allow_multiple_allocations && !self.on(device).is_empty();
        is_paid_for
            || device.counters.iter().all(|(id, amount)| {
                let used = self.counters.get(id).copied().unwrap_or_default() + more(*id);
                fleet.counters.get(*id).is_some_and(|size| used + *amount <= *size)
            })
    }
}
