//! Decides what to write, with no API call.

use k8s_openapi::api::resource::v1::{Device, ResourceSlice, ResourceSliceSpec};

use crate::features::Counters;
use crate::pool::{self, Owner};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub generation: i64,
    pub delete: Vec<ResourceSlice>,
    /// Those with a resource version are updates.
    pub write: Vec<ResourceSlice>,
}

/// `last_generation` is the highest that this process has seen, so that a wiped pool never comes
/// back older than what a scheduler may still have cached.
pub(crate) fn plan(
    owner: &Owner,
    devices: &[Device],
    counters: Option<Counters>,
    existing: &[ResourceSlice],
    last_generation: i64,
) -> Plan {
    let same_name = |a: &ResourceSlice, b: &ResourceSlice| a.metadata.name == b.metadata.name;
    let is_current = |slice: &ResourceSlice, wanted: &ResourceSlice| {
        same_name(slice, wanted)
            && untimed(&slice.spec) == untimed(&wanted.spec)
            && slice.metadata.owner_references == wanted.metadata.owner_references
    };

    // A generation stands while every slice that exists is right; missing ones are filled in.
    let highest = existing.iter().map(|slice| slice.spec.pool.generation).max();
    let standing = highest.filter(|generation| {
        let wanted = pool::slices(owner, devices, counters, *generation);
        existing.iter().all(|slice| wanted.iter().any(|wanted| is_current(slice, wanted)))
    });
    let generation =
        standing.unwrap_or_else(|| highest.unwrap_or(0).max(last_generation).saturating_add(1));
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

/// Without the time that the server puts on each taint.
pub(crate) fn untimed(spec: &ResourceSliceSpec) -> ResourceSliceSpec {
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
        super::plan(owner, devices, None, existing, last)
    }

    fn owner() -> Owner {
        Owner { name: "node".into(), uid: Some("uid".into()) }
    }

    fn devices(count: usize) -> Vec<Device> {
        (0..count).map(|index| Device { name: format!("d{index}"), ..Device::default() }).collect()
    }

    fn stored(count: usize, generation: i64) -> Vec<ResourceSlice> {
        let mut slices = pool::slices(&owner(), &devices(count), None, generation);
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
    fn a_pool_is_cut_to_the_limit_and_is_never_absent() {
        assert_eq!(
            writes(&plan(&owner(), &devices(129), &[], 0)),
            [(128, 1, 2, false), (1, 1, 2, false)]
        );
        assert_eq!(writes(&plan(&owner(), &[], &[], 0)), [(0, 1, 1, false)]);
    }

    #[test]
    fn a_taint_halves_the_limit_and_its_time_is_no_change() {
        let mut devices = devices(65);
        devices[0] = crate::render::tainted(devices[0].clone(), polydra_model::Reason::Memory);
        let mut slices = plan(&owner(), &devices, &[], 0).write;
        assert_eq!(slices.len(), 2);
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
    fn a_change_raises_the_generation_of_every_slice() {
        assert_eq!(
            writes(&plan(&owner(), &devices(130), &stored(129, 4), 0)),
            [(128, 5, 2, true), (2, 5, 2, true)]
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
