//! Which devices go in which slice, within the limits and faults of the cluster's release.

use std::collections::BTreeMap;

use k8s_openapi::api::resource::v1 as api;
use polydra_model::physical_name;

use crate::Fault;
use crate::features::{Counters, Features};

const DEVICES_PER_SLICE: usize = 128;
/// From Kubernetes 1.35, where a device has taints or counters.
pub(crate) const DEVICES_PER_GATED_SLICE: usize = 64;
/// These two until 1.34.
const COUNTERS_PER_SLICE: usize = 32;
const CONSUMED_PER_SLICE: usize = 1024;
/// The most that Kubernetes allocates to one claim.
const DEVICES_PER_CLAIM: usize = 32;

pub(crate) fn cut(devices: &[api::Device], features: Features) -> Vec<Vec<api::Device>> {
    let is_apart = features.counters == Some(Counters::Apart);
    let is_ordered = !features.has(Fault::TakesSlicesInAnyOrder);
    let is_gated =
        |device: &api::Device| device.taints.is_some() || (is_apart && set_of(device).is_some());
    // Where order holds across slices, small ones cost nothing, and a first taint moves no device.
    // Elsewhere order holds only within a slice, so each is filled as far as it goes.
    let may_be_limited = features.release.is_none_or(|release| release.minor >= 35);
    let size = if is_ordered || (may_be_limited && devices.iter().any(is_gated)) {
        DEVICES_PER_GATED_SLICE
    } else {
        DEVICES_PER_SLICE
    };
    let fits = |slice: &[&api::Device]| {
        let counters =
            || counter_sets(slice.iter().copied()).into_iter().flat_map(|set| set.counters);
        let consumed = slice.iter().flat_map(|device| consumptions(device));
        let hides_others = features.has(Fault::SkipsAfterFullSharedDevice)
            && slice.iter().any(|device| is_shared(device));
        !hides_others
            && slice.len() <= size
            && (is_apart
                || (counters().count() <= COUNTERS_PER_SLICE
                    && consumed.flat_map(|taken| &taken.counters).count() <= CONSUMED_PER_SLICE))
    };
    // A claim that names no partition should not get one while a whole device is free. Where slices
    // are tried in any order, the best that can be done is to begin each with whole devices.
    let groups = if is_apart && is_ordered {
        let (parts, wholes): (Vec<_>, Vec<_>) = devices.iter().partition(|device| is_part(device));
        wholes.into_iter().map(|whole| vec![whole]).chain(by_counter_set(parts)).collect()
    } else {
        by_counter_set(devices)
    };
    let mut slices = Vec::<Vec<_>>::new();
    for together in groups {
        match slices.last_mut().filter(|last| fits(&[last.as_slice(), &together].concat())) {
            Some(last) => last.extend(together),
            None if is_apart => slices.extend(together.chunks(size).map(<[_]>::to_vec)),
            None => slices.push(together),
        }
    }
    if features.crashes_on_short_slice() && !devices.iter().any(is_shared) {
        lengthen_last(&mut slices, fits);
    }
    slices.into_iter().map(|slice| slice.into_iter().cloned().collect()).collect()
}

/// Moves to a last slice that is short what the one before it can spare.
fn lengthen_last(slices: &mut [Vec<&api::Device>], fits: impl Fn(&[&api::Device]) -> bool) {
    let [.., donor, last] = slices else { return };
    for together in by_counter_set(donor.clone()).into_iter().rev() {
        let longer = [together.as_slice(), last].concat();
        if last.len() < DEVICES_PER_CLAIM
            && donor.len() >= DEVICES_PER_CLAIM + together.len()
            && fits(&longer)
        {
            donor.retain(|device| together.iter().all(|moved| moved.name != device.name));
            *last = longer;
        }
    }
}

/// Whether a request could get more devices from the pool than one of its slices has.
pub(crate) fn has_short_slice(slices: &[Vec<api::Device>]) -> bool {
    slices.len() > 1 && slices.iter().any(|slice| slice.len() < DEVICES_PER_CLAIM)
}

pub(crate) fn is_part(device: &api::Device) -> bool {
    set_of(device).is_some() && physical_name(&device.name) != device.name
}

pub(crate) fn is_shared(device: &api::Device) -> bool {
    device.allow_multiple_allocations.is_some()
}

/// The devices of each counter set, and every other by itself.
fn by_counter_set<'a>(
    devices: impl IntoIterator<Item = &'a api::Device>,
) -> Vec<Vec<&'a api::Device>> {
    let mut groups = Vec::<Vec<_>>::new();
    let mut places = BTreeMap::new();
    for device in devices {
        let place = set_of(device).map(|set| *places.entry(set).or_insert(groups.len()));
        match place.and_then(|place| groups.get_mut(place)) {
            Some(group) => group.push(device),
            None => groups.push(vec![device]),
        }
    }
    groups
}

/// Each counter is one slot of the hardware, so a set has what any one device takes of it.
pub(crate) fn counter_sets<'a>(
    devices: impl IntoIterator<Item = &'a api::Device>,
) -> Vec<api::CounterSet> {
    let mut sets = BTreeMap::<_, BTreeMap<_, _>>::new();
    for taken in devices.into_iter().flat_map(consumptions) {
        sets.entry(&taken.counter_set).or_default().extend(taken.counters.clone());
    }
    sets.into_iter()
        .map(|(name, counters)| api::CounterSet { name: name.clone(), counters })
        .collect()
}

fn consumptions(device: &api::Device) -> impl Iterator<Item = &api::DeviceCounterConsumption> {
    device.consumes_counters.iter().flatten()
}

/// The name of its counter set, which is that of its whole device.
pub(crate) fn set_of(device: &api::Device) -> Option<&str> {
    consumptions(device).next().map(|taken| taken.counter_set.as_str())
}
