//! Devices cut into the slices of a pool.

use std::collections::BTreeMap;

use k8s_openapi::api::resource::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use polydra_model::{DRIVER, physical_name};

use crate::features::Counters;

const DEVICES_PER_SLICE: usize = 128;
/// From Kubernetes 1.35, where a device has taints or counters.
const DEVICES_PER_GATED_SLICE: usize = 64;
/// These two until 1.34.
const COUNTERS_PER_SLICE: usize = 32;
const CONSUMED_PER_SLICE: usize = 1024;
const SETS_PER_SLICE: usize = 8;
/// What fits in an object's name after our prefix. The admission policy knows this figure too.
const MAX_NODE_NAME: usize = 235;

/// The Node that a pool belongs to and is named after.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub name: String,
    /// Unknown outside a cluster.
    pub uid: Option<String>,
}

impl Owner {
    pub fn reference(&self) -> Option<OwnerReference> {
        Some(OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: self.name.clone(),
            uid: self.uid.clone()?,
            controller: Some(true),
            block_owner_deletion: None,
        })
    }
}

/// A pool with no devices is one empty slice, which tells it from a driver that is not running.
pub(crate) fn slices(
    owner: &Owner,
    devices: &[api::Device],
    counters: Option<Counters>,
    generation: i64,
) -> Vec<api::ResourceSlice> {
    let is_apart = counters == Some(Counters::Apart);
    let mut contents: Vec<_> = (cut(devices, is_apart).into_iter())
        .map(|own| (if is_apart { Vec::new() } else { counter_sets(own.iter().copied()) }, own))
        .collect();
    if is_apart {
        let sets = counter_sets(devices);
        contents.extend(sets.chunks(SETS_PER_SLICE).map(|sets| (sets.to_vec(), Vec::new())));
    }
    if contents.is_empty() {
        contents.push(Default::default());
    }
    let count = contents.len() as i64;
    let slice =
        |(index, (sets, devices)): (usize, (Vec<_>, Vec<&api::Device>))| api::ResourceSlice {
            metadata: ObjectMeta {
                name: Some(slice_name(owner, index)),
                owner_references: owner.reference().map(|reference| vec![reference]),
                ..ObjectMeta::default()
            },
            spec: api::ResourceSliceSpec {
                driver: DRIVER.into(),
                node_name: Some(owner.name.clone()),
                pool: api::ResourcePool {
                    name: owner.name.clone(),
                    generation,
                    resource_slice_count: count,
                },
                devices: (!devices.is_empty()).then(|| devices.into_iter().cloned().collect()),
                shared_counters: (!sets.is_empty()).then_some(sets),
                ..api::ResourceSliceSpec::default()
            },
        };
    contents.into_iter().enumerate().map(slice).collect()
}

/// Fixed names make a repeated create harmless, and the index comes first because newer
/// schedulers take slices in name order.
pub(crate) fn slice_name(owner: &Owner, index: usize) -> String {
    let node = match &owner.uid {
        Some(uid) if owner.name.len() > MAX_NODE_NAME => uid,
        _ => &owner.name,
    };
    format!("{index:05x}-{DRIVER}-{node}")
}

/// Order holds only within a slice on older schedulers, so each is filled as far as it goes.
fn cut(devices: &[api::Device], is_apart: bool) -> Vec<Vec<&api::Device>> {
    let is_gated =
        |device: &api::Device| device.taints.is_some() || (is_apart && set_of(device).is_some());
    let size =
        if devices.iter().any(is_gated) { DEVICES_PER_GATED_SLICE } else { DEVICES_PER_SLICE };
    let fits = |all: &[&api::Device]| {
        let sets = counter_sets(all.iter().copied());
        let counters: usize = sets.iter().map(|set| set.counters.len()).sum();
        let consumed: usize =
            all.iter().flat_map(|own| consumptions(own)).map(|own| own.counters.len()).sum();
        // Once a shared device is full, the 1.34 scheduler skips the rest of its slice.
        all.iter().all(|device| device.allow_multiple_allocations.is_none())
            && all.len() <= size
            && (is_apart || (counters <= COUNTERS_PER_SLICE && consumed <= CONSUMED_PER_SLICE))
    };
    let mut slices = Vec::<Vec<_>>::new();
    for together in inseparable(devices) {
        match slices.last_mut().filter(|last| fits(&[last.as_slice(), &together].concat())) {
            Some(last) => last.extend(together),
            None if is_apart => slices.extend(together.chunks(size).map(<[_]>::to_vec)),
            None => slices.push(together),
        }
    }
    // A claim that names no partition should not get one while a whole device is free.
    let is_part = |device: &&api::Device| {
        set_of(device).is_some() && physical_name(&device.name) != device.name
    };
    slices.iter_mut().for_each(|slice| slice.sort_by_key(is_part));
    slices
}

/// The devices of each counter set, and every other by itself.
fn inseparable(devices: &[api::Device]) -> Vec<Vec<&api::Device>> {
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
fn counter_sets<'a>(devices: impl IntoIterator<Item = &'a api::Device>) -> Vec<api::CounterSet> {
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

fn set_of(device: &api::Device) -> Option<&str> {
    consumptions(device).next().map(|taken| taken.counter_set.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fit_for_any_node() {
        for length in [MAX_NODE_NAME, MAX_NODE_NAME + 1, 253] {
            let owner = Owner { name: "n".repeat(length), uid: Some("uid".into()) };
            assert!(slice_name(&owner, 0).len() <= 253);
        }
    }
}
