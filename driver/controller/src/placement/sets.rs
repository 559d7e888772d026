//! How many pods one node's devices are enough for.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU64;

use polydra_api::placement::{Request, Wiring};
use polydra_families::conversion::AnySet;

use super::demand::Shape;
use crate::fleet::Spare;

/// Counts pods of one shape whose devices are connected in one way.
pub struct SetCounter {
    claims: Vec<ClaimRule>,
    devices: u64,
}

struct ClaimRule {
    count: u64,
    /// The attribute that the claim's devices must share, if any.
    common: Option<String>,
    /// `None` for a group, which its runtime always accepts.
    legal: Option<AnySet>,
}

/// The wiring of a request's claim. `usual` applies where the request leaves it open.
pub fn wiring(request: &Request, usual: Wiring) -> Wiring {
    match request.wiring {
        _ if request.count == 1 => Wiring::None,
        None | Some(Wiring::Either) => usual,
        Some(wiring) => wiring,
    }
}

impl SetCounter {
    pub fn new(shape: &Shape, usual: Wiring) -> Self {
        let rule = |(_, request): &(String, Request)| {
            let (count, wiring) = (request.count, wiring(request, usual));
            let common = match wiring {
                Wiring::None => None,
                Wiring::Group => Some(format!("group{count}")),
                Wiring::Island | Wiring::Either => Some("island".into()),
            };
            let legal = (wiring != Wiring::Group).then(|| AnySet::of(count));
            ClaimRule { count: count.into(), common, legal }
        };
        Self { claims: shape.requests.iter().map(rule).collect(), devices: shape.devices() }
    }

    /// How many pods fit, if each device takes as many claims as `room` says.
    pub fn pods(&self, devices: &[Spare], room: impl Fn(&Spare) -> u64) -> u64 {
        let by_claim = self.claims.iter().map(|rule| {
            let as_large = self.claims.iter().filter(|other| other.count >= rule.count).count();
            rule.sets(devices, &room) / as_large as u64
        });
        let in_all = devices.iter().map(&room).sum::<u64>() / self.devices;
        by_claim.fold(in_all, u64::min)
    }
}

impl ClaimRule {
    fn sets(&self, devices: &[Spare], room: impl Fn(&Spare) -> u64) -> u64 {
        let (mut sizes, mut consumed) = (BTreeMap::<_, u64>::new(), HashSet::new());
        for spare in devices.iter().filter(|spare| room(spare) > 0) {
            let device = spare.device;
            let set = self.common.as_ref().map_or(Some(NonZeroU64::MIN), |name| device.set(name));
            // The rules ask only whether a device is in a set, and never in which.
            let text =
                |name: &str| device.set(name).map_or(device.attributes.text(name), |_| "set");
            let is_usable = set.is_some()
                && self.legal.as_ref().is_none_or(|legal| legal.holds(text))
                && !device.counters.iter().any(|counter| counter.is_blocked_by(&consumed));
            if is_usable {
                consumed.extend(&device.counters);
                // The devices of one claim must differ, so only a claim for one is sure to be able
                // to use a device's further shares.
                *sizes.entry(set).or_default() += if self.count == 1 { room(spare) } else { 1 };
            }
        }
        sizes.into_values().map(|size| size / self.count).sum()
    }
}
