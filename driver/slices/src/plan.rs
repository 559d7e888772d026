//! Decides which slices to write and delete, and with which generation. It sends no request.

use std::collections::BTreeSet;

use k8s_openapi::api::resource::v1::{Device, ResourceSlice, ResourceSliceSpec};
use polydra_kubernetes::Owner;

use crate::features::Counters;
use crate::pool;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    /// The pool's generation once the plan has been carried out.
    pub generation: i64,
    pub delete: Vec<ResourceSlice>,
    /// The slices to create, or to update if they have a resource version.
    pub write: Vec<ResourceSlice>,
}

/// Plans the way from the `existing` slices to slices with these `devices`.
///
/// `last_generation` is the highest generation that this process has seen. It keeps a wiped pool
/// from coming back older than what a scheduler may still have cached.
pub(crate) fn plan(
    owner: &Owner,
    devices: &[Vec<Device>],
    counters: Option<Counters>,
    existing: &[ResourceSlice],
    last_generation: i64,
) -> Plan {
    let highest = existing.iter().map(|slice| slice.spec.pool.generation).max();
    let unchanged = highest.filter(|generation| {
        can_keep_generation(existing, &pool::slices(owner, devices, counters, *generation))
    });
    let step = i64::from(!devices.is_empty());
    let generation =
        unchanged.unwrap_or_else(|| highest.unwrap_or(0).max(last_generation).saturating_add(step));
    let wanted = pool::slices(owner, devices, counters, generation);

    // A pool's name cannot be changed in place.
    let (kept, delete): (Vec<_>, Vec<_>) = existing.iter().cloned().partition(|slice| {
        slice.spec.pool.name == owner.name && wanted.iter().any(|wanted| same_name(slice, wanted))
    });
    let write = wanted.into_iter().filter_map(|wanted| {
        match kept.iter().find(|slice| same_name(slice, &wanted)) {
            None => Some(wanted),
            Some(slice) if is_current(slice, &wanted) => None,
            Some(slice) => {
                let mut metadata = slice.metadata.clone();
                metadata.owner_references = wanted.metadata.owner_references;
                Some(ResourceSlice { metadata, spec: wanted.spec })
            }
        }
    });
    Plan { generation, delete, write: write.collect() }
}

/// Whether the pool can be put right within its generation. A new one rewrites every slice, and
/// from Kubernetes 1.35 the scheduler uses none of the pool until the last has been written.
fn can_keep_generation(existing: &[ResourceSlice], wanted: &[ResourceSlice]) -> bool {
    let mut changed = Vec::new();
    for slice in existing {
        let is_successor = |wanted: &&ResourceSlice| {
            same_name(slice, wanted) && slice.spec.pool == wanted.spec.pool
        };
        let Some(wanted) = wanted.iter().find(is_successor) else { return false };
        changed.extend((!is_current(slice, wanted)).then_some((&slice.spec, &wanted.spec)));
    }
    // The scheduler may see any of the updates without the others, so no device may move.
    let stays_valid = |(old, new): &(&ResourceSliceSpec, &ResourceSliceSpec)| {
        device_names(old) == device_names(new) && old.shared_counters == new.shared_counters
    };
    let is_complete = existing.len() == wanted.len();
    match (changed.len(), wanted.len()) {
        // No existing slice changes, and any that are missing are filled in.
        (0, _) => true,
        // The only slice is rewritten in any case, so a new generation costs nothing.
        (_, 1) => false,
        (1, _) => is_complete,
        _ => is_complete && changed.iter().all(stays_valid),
    }
}

fn same_name(left: &ResourceSlice, right: &ResourceSlice) -> bool {
    left.metadata.name == right.metadata.name
}

fn is_current(slice: &ResourceSlice, wanted: &ResourceSlice) -> bool {
    without_taint_times(&slice.spec) == without_taint_times(&wanted.spec)
        && slice.metadata.owner_references == wanted.metadata.owner_references
}

fn device_names(spec: &ResourceSliceSpec) -> BTreeSet<&String> {
    spec.devices.iter().flatten().map(|device| &device.name).collect()
}

/// A spec without the time that the API server adds to each taint, so that it can be compared with
/// the one that was sent.
pub(crate) fn without_taint_times(spec: &ResourceSliceSpec) -> ResourceSliceSpec {
    let mut spec = spec.clone();
    let taints =
        spec.devices.iter_mut().flatten().flat_map(|device| device.taints.iter_mut().flatten());
    taints.for_each(|taint| taint.time_added = None);
    spec
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(owner: &Owner, devices: &[Device], existing: &[ResourceSlice], last: i64) -> Plan {
        super::plan(owner, &cut(devices), None, existing, last)
    }

    fn cut(devices: &[Device]) -> Vec<Vec<Device>> {
        devices.chunks(128).map(<[_]>::to_vec).collect()
    }

    fn owner() -> Owner {
        Owner { name: "node".into(), uid: Some("uid".into()) }
    }

    fn devices(count: usize) -> Vec<Device> {
        (0..count).map(|index| Device { name: format!("d{index}"), ..Device::default() }).collect()
    }

    fn stored(count: usize, generation: i64) -> Vec<ResourceSlice> {
        let mut slices = pool::slices(&owner(), &cut(&devices(count)), None, generation);
        slices.iter_mut().for_each(|slice| slice.metadata.resource_version = Some("7".into()));
        slices
    }

    /// Each write's device count, generation, slice count, and whether it is an update.
    fn writes(plan: &Plan) -> Vec<(usize, i64, i64, bool)> {
        let summary = |slice: &ResourceSlice| {
            let (devices, pool) = (slice.spec.devices.iter().flatten().count(), &slice.spec.pool);
            (
                devices,
                pool.generation,
                pool.resource_slice_count,
                slice.metadata.resource_version.is_some(),
            )
        };
        plan.write.iter().map(summary).collect()
    }

    #[test]
    fn a_node_without_devices_has_no_slice() {
        assert_eq!(plan(&owner(), &[], &[], 0), Plan::default());
        let with_empty_slice = pool::slices(&owner(), &[Vec::new()], None, 4);
        for existing in [stored(129, 4), with_empty_slice] {
            let emptied = plan(&owner(), &[], &existing, 0);
            assert_eq!(emptied, Plan { generation: 4, delete: existing, write: Vec::new() });
        }
    }

    #[test]
    fn a_taints_time_is_no_change() {
        let mut devices = devices(2);
        devices[0] =
            crate::render::tainted(devices[0].clone(), Some(polydra_model::Reason::Memory), false);
        let mut slices = plan(&owner(), &devices, &[], 0).write;
        let taint = &mut slices[0].spec.devices.as_mut().unwrap()[0].taints.as_mut().unwrap()[0];
        taint.time_added = serde_json::from_str("\"2026-01-01T00:00:00Z\"").unwrap();
        assert_eq!(plan(&owner(), &devices, &slices, 0).write, []);
    }

    #[test]
    fn a_current_pool_needs_nothing() {
        assert_eq!(
            plan(&owner(), &devices(129), &stored(129, 4), 0),
            Plan { generation: 4, ..Plan::default() }
        );
    }

    #[test]
    fn a_change_that_moves_no_device_writes_only_its_own_slices() {
        assert_eq!(writes(&plan(&owner(), &devices(130), &stored(129, 4), 0)), [(2, 4, 2, true)]);
        let mut devices = devices(257);
        for index in [0, 256] {
            let reason = polydra_model::Reason::Memory;
            devices[index] = crate::render::tainted(devices[index].clone(), Some(reason), false);
        }
        assert_eq!(
            writes(&plan(&owner(), &devices, &stored(257, 4), 0)),
            [(128, 4, 3, true), (1, 4, 3, true)]
        );
    }

    #[test]
    fn a_device_that_moves_raises_the_generation_of_every_slice() {
        assert_eq!(
            writes(&plan(&owner(), &devices(130)[1..], &stored(130, 4), 0)),
            [(128, 5, 2, true), (1, 5, 2, true)]
        );
        let shrunk = plan(&owner(), &devices(3), &stored(129, 4), 0);
        assert_eq!((writes(&shrunk), shrunk.delete.len()), (vec![(3, 5, 1, true)], 1));
    }

    #[test]
    fn a_half_written_generation_is_superseded() {
        let mixed = [stored(129, 5).remove(0), stored(129, 4).remove(1)];
        assert_eq!(
            writes(&plan(&owner(), &devices(129), &mixed, 0)),
            [(128, 6, 2, true), (1, 6, 2, true)]
        );
    }

    #[test]
    fn deleted_slices_come_back_no_older() {
        assert_eq!(
            writes(&plan(&owner(), &devices(129), &stored(129, 4)[..1], 4)),
            [(1, 4, 2, false)]
        );
        assert_eq!(writes(&plan(&owner(), &devices(8), &[], 4)), [(8, 5, 1, false)]);
    }

    #[test]
    fn a_node_that_registered_again_takes_its_slices_over() {
        let reborn = Owner { uid: Some("new".into()), ..owner() };
        let plan = plan(&reborn, &devices(1), &stored(1, 1), 1);
        assert_eq!(plan.write[0].metadata.owner_references.as_ref().unwrap()[0].uid, "new");
    }
}
