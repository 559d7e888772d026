//! Cuts a pool's devices into slices, within the limits and faults of the cluster's release.

use std::collections::BTreeMap;

use k8s_openapi::api::resource::v1 as api;
use polydra_kubernetes::Fault;
use polydra_model::physical_name;

use crate::features::{Counters, Features};
use crate::render::{WHOLE_SLOT, counter};

/// The most devices that the API allows in a slice.
const DEVICES_PER_SLICE: usize = 128;
/// The lower limit that applies from Kubernetes 1.35 if any device has taints or counters.
pub(crate) const DEVICES_PER_GATED_SLICE: usize = 64;
/// The most counters that a slice may define, until Kubernetes 1.34.
const COUNTERS_PER_SLICE: usize = 32;
/// The most counters that a slice's devices may consume in all, until Kubernetes 1.34.
const CONSUMED_PER_SLICE: usize = 1024;
/// The most devices that Kubernetes allocates to one claim.
const DEVICES_PER_CLAIM: usize = 32;

/// The devices of each slice. `devices` are in the order in which claims should get them.
pub(crate) fn cut(devices: &[api::Device], features: Features) -> Vec<Vec<api::Device>> {
    let is_apart = features.counters == Some(Counters::Apart);
    let is_ordered = !features.has(Fault::TakesSlicesInAnyOrder);
    let is_gated = |device: &api::Device| {
        device.taints.is_some() || (is_apart && counter_set_of(device).is_some())
    };
    // Where the scheduler tries slices in order, small slices cost nothing, and a first taint then
    // moves no device. Elsewhere our order holds only within a slice, so each is filled.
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
    for group in groups {
        match slices.last_mut().filter(|last| fits(&[last.as_slice(), &group].concat())) {
            Some(last) => last.extend(group),
            None if is_apart => slices.extend(group.chunks(size).map(<[_]>::to_vec)),
            None => slices.push(group),
        }
    }
    if features.crashes_on_short_slice() && !devices.iter().any(is_shared) {
        lengthen_last(&mut slices, fits);
    }
    slices.into_iter().map(|slice| slice.into_iter().cloned().collect()).collect()
}

/// If the last slice has fewer devices than a claim may, moves to it as many as the slice before it
/// can spare. The devices of one counter set move group.
fn lengthen_last(slices: &mut [Vec<&api::Device>], fits: impl Fn(&[&api::Device]) -> bool) {
    let [.., donor, last] = slices else { return };
    for group in by_counter_set(donor.clone()).into_iter().rev() {
        let longer = [group.as_slice(), last].concat();
        if last.len() < DEVICES_PER_CLAIM
            && donor.len() >= DEVICES_PER_CLAIM + group.len()
            && fits(&longer)
        {
            donor.retain(|device| group.iter().all(|moved| moved.name != device.name));
            *last = longer;
        }
    }
}

/// Whether a request could get more devices from the pool than one of its slices has.
pub(crate) fn has_short_slice(slices: &[Vec<api::Device>]) -> bool {
    slices.len() > 1 && slices.iter().any(|slice| slice.len() < DEVICES_PER_CLAIM)
}

/// Whether it is a partition that is made on demand, and not a whole device.
pub(crate) fn is_part(device: &api::Device) -> bool {
    counter_set_of(device).is_some() && physical_name(&device.name) != device.name
}

/// Whether it is published with consumable capacity. A replica is not.
pub(crate) fn is_shared(device: &api::Device) -> bool {
    device.allow_multiple_allocations.is_some()
}

/// Groups the devices of each counter set, and puts every other device in a group of its own.
fn by_counter_set<'a>(
    devices: impl IntoIterator<Item = &'a api::Device>,
) -> Vec<Vec<&'a api::Device>> {
    let mut groups = Vec::<Vec<_>>::new();
    let mut places = BTreeMap::new();
    for device in devices {
        let place = counter_set_of(device).map(|set| *places.entry(set).or_insert(groups.len()));
        match place.and_then(|place| groups.get_mut(place)) {
            Some(group) => group.push(device),
            None => groups.push(vec![device]),
        }
    }
    groups
}

/// The counter sets that these devices consume. Each counter is one slot of the hardware.
pub(crate) fn counter_sets<'a>(
    devices: impl IntoIterator<Item = &'a api::Device>,
) -> Vec<api::CounterSet> {
    let mut sets = BTreeMap::<_, BTreeMap<_, _>>::new();
    for taken in devices.into_iter().flat_map(consumptions) {
        let slots = taken.counters.keys().map(|slot| (slot.clone(), counter(WHOLE_SLOT)));
        sets.entry(&taken.counter_set).or_default().extend(slots);
    }
    sets.into_iter()
        .map(|(name, counters)| api::CounterSet { name: name.clone(), counters })
        .collect()
}

fn consumptions(device: &api::Device) -> impl Iterator<Item = &api::DeviceCounterConsumption> {
    device.consumes_counters.iter().flatten()
}

/// The name of the device's counter set, which is the name of the whole device.
pub(crate) fn counter_set_of(device: &api::Device) -> Option<&str> {
    consumptions(device).next().map(|taken| taken.counter_set.as_str())
}
