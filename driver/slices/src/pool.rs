//! The slices of a pool, as API objects.

use k8s_openapi::api::resource::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use polydra_kubernetes::Owner;
use polydra_model::DRIVER;

use crate::cut::counter_sets;
use crate::features::Counters;

const SETS_PER_SLICE: usize = 8;
/// The longest node name that fits in a slice's name after our prefix. The chart's admission policy
/// has this figure too.
const MAX_NODE_NAME: usize = 235;

/// Builds a pool's slices, with the counter sets that its devices consume.
///
/// A node without devices has no slice. Autoscalers would take an empty one to mean that the node
/// is ready, and Cluster Autoscaler that it is idle.
pub(crate) fn slices(
    owner: &Owner,
    devices_by_slice: &[Vec<api::Device>],
    counters: Option<Counters>,
    generation: i64,
) -> Vec<api::ResourceSlice> {
    let is_apart = counters == Some(Counters::Apart);
    let sets_beside = |devices| if is_apart { Vec::new() } else { counter_sets(devices) };
    let mut contents: Vec<_> =
        devices_by_slice.iter().map(|devices| (sets_beside(devices), devices.clone())).collect();
    if is_apart {
        let sets = counter_sets(devices_by_slice.iter().flatten());
        contents.extend(sets.chunks(SETS_PER_SLICE).map(|sets| (sets.to_vec(), Vec::new())));
    }
    let count = contents.len() as i64;
    let slice = |(index, (sets, devices)): (usize, (Vec<_>, Vec<_>))| api::ResourceSlice {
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
            devices: (!devices.is_empty()).then_some(devices),
            shared_counters: (!sets.is_empty()).then_some(sets),
            ..api::ResourceSliceSpec::default()
        },
    };
    contents.into_iter().enumerate().map(slice).collect()
}

/// A slice's name is fixed, so that a repeated create is harmless. The index comes first because
/// newer schedulers try slices in order of name.
pub(crate) fn slice_name(owner: &Owner, index: usize) -> String {
    let node = match &owner.uid {
        Some(uid) if owner.name.len() > MAX_NODE_NAME => uid,
        _ => &owner.name,
    };
    format!("{index:05x}-{DRIVER}-{node}")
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
