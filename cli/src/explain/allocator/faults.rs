//! Where the allocators of some releases depart from the API's rules.
//!
//! [`Release::has`] says which release has which fault, and this module says what each fault does
//! to a search. Those about counters and capacity show only on the scheduler's own path through
//! the devices, so a second search follows that path with a [`Replay`]. Those about
//! `distinctAttribute` change which sets are allowed, so every search has [`DistinctValues`].

use polydra_kubernetes::{Fault, Release};

use super::claim::{Claim, Constraint, Request};
use crate::cluster::WITHOUT_CRASHES;
use crate::explain::inventory::{Device, Inventory, NodeState};

/// Why the scheduler misses a set of devices that exists.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Miss {
    #[error(
        "it keeps the counters of a partition that a taint or a constraint made it pass over; \
         exclude those partitions with a selector, or upgrade to 1.36.3 or later"
    )]
    LeakedCounters,
    #[error(
        "1.34 checks the capacity of another device of the same slice; publish each shared device \
         in a slice of its own, or upgrade to {}",
        WITHOUT_CRASHES
    )]
    WrongCapacity,
}

/// What the scheduler crashes on.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Crash {
    #[error(
        "1.34 cannot take a count that is larger than a device's slice, as with shared devices; \
         write one request for each device"
    )]
    ShortSlice,
    #[error(
        "this release cannot take allocationMode: All for devices that consume counters; ask for \
         a count"
    )]
    AllWithCounters,
}

/// Whether a replay could differ from the search by the rules: only counters and capacity can make
/// it differ.
pub fn is_exposed(inventory: &Inventory, node: &NodeState, claims: &[&Claim]) -> bool {
    let mut requests = claims.iter().flat_map(|claim| claim.all_requests());
    inventory.has_shared_devices
        || requests.any(|request| !request.capacity.is_empty())
        || inventory.devices_on(node).any(Device::has_counters)
}

/// Whether the request may select a device that this release crashes on. Whether the scheduler gets
/// that far depends on what is free, on the order of the slices, and on gates that we cannot see.
pub fn may_crash(inventory: &Inventory, node: &NodeState, request: &Request) -> bool {
    let mut devices = inventory.devices_on(node).filter(|device| request.may_select(device));
    if request.wants_all() && inventory.release.has(Fault::CrashesOnAllWithCounters) {
        return devices.any(Device::has_counters);
    }
    inventory.release.has(Fault::CrashesOnSharedCount) && {
        let slice_sizes = Vec::from_iter(devices.map(|device| device.slice.len()));
        let most = request.count.unwrap_or(usize::MAX).min(slice_sizes.len());
        slice_sizes.iter().any(|size| *size < most)
    }
}

/// Whether the scheduler starts from the first device again for each device of the request.
pub fn tries_every_order(release: Release, request: &Request) -> bool {
    release.has(Fault::TriesEveryOrder) && !request.wants_all()
}

/// What to do about a search that timed out, if the release is to blame. `allocationMode: All`
/// would avoid the search, but is never advised: it crashes some releases and defeats quotas.
pub fn timeout_advice(release: Release) -> Option<String> {
    release.has(Fault::TriesEveryOrder).then(|| {
        format!(
            "if no set exists, {release} tries every order of them first, so ask for no more than \
             a node has free, or upgrade to 1.36.2 or later"
        )
    })
}

/// The state that the scheduler's faults build up during one search.
pub struct Replay<'a> {
    inventory: &'a Inventory,
    /// The devices whose counters the scheduler took, and forgot to give back.
    pub leaked: Vec<&'a Device>,
    /// The fault to blame if the search finds no set.
    pub miss: Option<Miss>,
}

impl<'a> Replay<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        Self { inventory, leaked: Vec::new(), miss: None }
    }

    /// Called when the scheduler reaches a device that no other claim has.
    pub fn reach(&self, request: &Request, device: &Device) -> Result<(), Crash> {
        let crashes = request.wants_all()
            && device.has_counters()
            && self.inventory.release.has(Fault::CrashesOnAllWithCounters);
        if crashes { Err(Crash::AllWithCounters) } else { Ok(()) }
    }

    /// Called when the scheduler passes over a device for a taint or a constraint.
    pub fn pass_over(&mut self, device: &'a Device) {
        if device.has_counters() && self.inventory.release.has(Fault::LeaksCounters) {
            self.leaked.push(device);
            self.miss = Some(Miss::LeakedCounters);
        }
    }

    /// The other device whose capacity the scheduler checks, if it checks a wrong one. Once it
    /// counts any capacity, 1.34 checks the nth device of the slice for a request's nth device.
    pub fn misread_device(
        &self,
        request: &Request,
        device: &Device,
        nth: usize,
    ) -> Result<Option<&'a Device>, Crash> {
        let inventory = self.inventory;
        let counts_capacity = inventory.has_shared_devices || !request.capacity.is_empty();
        if !(counts_capacity && inventory.release.has(Fault::CrashesOnSharedCount)) {
            return Ok(None);
        }
        let other = device.slice.clone().nth(nth).and_then(|id| inventory.devices.get(id));
        other.map(Some).ok_or(Crash::ShortSlice)
    }

    /// Called when the [misread device](Self::misread_device) is full.
    pub fn refuse_for_wrong_capacity(&mut self) {
        self.miss.get_or_insert(Miss::WrongCapacity);
    }
}

/// Says how this release falls short on `distinctAttribute`, if it does.
pub fn distinct_attribute_warning(release: Release) -> Option<String> {
    let fault = if release.has(Fault::IgnoresDistinctValues) {
        "does not enforce distinctAttribute"
    } else if release.has(Fault::ForgetsDistinctValues) {
        "enforces distinctAttribute only against the last device of each request"
    } else {
        return None;
    };
    Some(format!("the scheduler of {release} {fault}"))
}

/// Whether this release gives all the devices of one request distinct values.
pub fn enforces_distinct_attribute(release: Release, request: &Request) -> bool {
    // Remembering only the last value is enough for two devices.
    let forgets =
        release.has(Fault::ForgetsDistinctValues) && request.count.is_none_or(|count| count > 2);
    !forgets && !release.has(Fault::IgnoresDistinctValues)
}

/// Enforces `distinctAttribute` during one search, as well as the release does.
pub struct DistinctValues<'a> {
    release: Release,
    remembered: Vec<LastDevice<'a>>,
}

/// All that a forgetful constraint remembers of one request.
struct LastDevice<'a> {
    constraint: &'a Constraint,
    request: &'a str,
    device: &'a Device,
}

impl<'a> DistinctValues<'a> {
    pub fn new(release: Release) -> Self {
        Self { release, remembered: Vec::new() }
    }

    /// Whether a constraint on the request remembers only its last device. A device that such a
    /// constraint refuses now may pass after the next pick, so a search cannot prune.
    pub fn is_forgetful(&self, claim: &'a Claim, request: &'a Request) -> bool {
        self.forgetful(claim, request).next().is_some()
    }

    /// Called when the request has picked a device.
    pub fn remember(&mut self, claim: &'a Claim, request: &'a Request, device: &'a Device) {
        self.forget(claim, request);
        for constraint in self.forgetful(claim, request) {
            self.remembered.push(LastDevice { constraint, request: request.parent(), device });
        }
    }

    /// Called when the request has given a device back.
    pub fn forget(&mut self, claim: &'a Claim, request: &'a Request) {
        for constraint in self.forgetful(claim, request) {
            self.remembered.retain(|last| {
                !std::ptr::eq(last.constraint, constraint) || last.request != request.parent()
            });
        }
    }

    /// Whether the scheduler finds the device's value among those of the devices picked so far.
    pub fn is_repeated<'d>(
        &self,
        constraint: &Constraint,
        device: &Device,
        mut picked: impl Iterator<Item = &'d Device>,
    ) -> bool {
        let value = device.attribute(&constraint.attribute);
        let has_value = |other: &Device| other.attribute(&constraint.attribute) == value;
        if self.release.has(Fault::IgnoresDistinctValues) {
            // This release compares the values' addresses, so only the same device is equal.
            picked.any(|other| other.id == device.id)
        } else if self.release.has(Fault::ForgetsDistinctValues) {
            let mut remembered = self.remembered.iter();
            remembered
                .any(|last| std::ptr::eq(last.constraint, constraint) && has_value(last.device))
        } else {
            picked.any(has_value)
        }
    }

    fn forgetful(
        &self,
        claim: &'a Claim,
        request: &'a Request,
    ) -> impl Iterator<Item = &'a Constraint> + use<'a> {
        let forgets = self.release.has(Fault::ForgetsDistinctValues);
        let constraints = claim.constraints.iter();
        constraints.filter(move |rule| forgets && rule.is_distinct && rule.applies_to(request))
    }
}
