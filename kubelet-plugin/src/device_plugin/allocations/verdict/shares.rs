//! Which replicas of its devices a pod has, and which of those the kubelet would give out again.

use std::collections::BTreeSet;

use polydra_ledger::Record;
use polydra_ledger::replicas::{self, Replicas};
use polydra_model::{Device, Limits, replica_name};

use super::readings::{KnownDevice, Readings};
use crate::device_plugin::allocations::kubelet::Assignment;
use crate::device_plugin::allocations::snapshot::PodAllocation;

/// Returns the pod's replicas of the named device. Returns `None` if the pod has the whole device,
/// or if that cannot be ruled out. `record` is the pod's record in the ledger.
pub fn replicas_of(
    name: &str,
    allocation: &PodAllocation,
    known: Option<&KnownDevice>,
    readings: &Readings,
    record: Option<&Record>,
) -> Option<Replicas> {
    let remembered = record.and_then(|record| Replicas::in_record(record, name));
    let given_by_vendor = |assignment: &Assignment| {
        let Some(KnownDevice { device, is_left_to_vendor, .. }) = known else {
            return remembered.clone();
        };
        let admission = &assignment.admission;
        let indices = admission.ids.iter().filter_map(|id| replicas::index(id, device));
        let indices: BTreeSet<_> = indices.collect();
        // An ID does not say how many replicas the device has. The vendor's list does, but the
        // kubelet has that only until our plugin replaces it.
        let listed = readings.registered.get(&admission.resource).filter(|_| *is_left_to_vendor);
        let total = (listed.and_then(|ids| replicas::count_among(ids, device)))
            .or(remembered.as_ref().map(|replicas| replicas.total))
            .or(replicas::count(device))?;
        (*indices.last()? < total).then_some(Replicas { total, indices, limits: Limits::default() })
    };
    let given = allocation.assignments_of(name).map(|assignment| match assignment.our_devices {
        Some(_) => assignment.shares.get(name).cloned(),
        None => given_by_vendor(assignment),
    });
    let Some(current) = given.reduce(union) else { return remembered };
    // While the checkpoint cannot be read, only the record knows an init container's replicas.
    union(current.clone(), remembered).or(current)
}

/// Returns `None`, which stands for the whole device, unless both are replicas of the same total.
fn union(one: Option<Replicas>, other: Option<Replicas>) -> Option<Replicas> {
    let (one, other) = one.zip(other).filter(|(one, other)| one.total == other.total)?;
    Some(Replicas { indices: &one.indices | &other.indices, ..one })
}

/// Returns what the pod has of the named device without the kubelet counting it. That is the
/// device's name if no other pod may have any of it, and otherwise the names of some replicas.
pub fn hidden(name: &str, allocation: &PodAllocation, device: Option<&Device>) -> Vec<String> {
    let whole = vec![name.to_owned()];
    let Some(device @ Device { listing: Some(listing), .. }) = device else { return whole };
    let is_counted = |id: &String| {
        (allocation.assignments.iter().map(|resolved| &resolved.assignment.admission))
            .any(|admission| admission.resource == listing.resource && admission.ids.contains(id))
    };
    let is_renamed = (allocation.assignments_of(name))
        .any(|assignment| assignment.admission.resource != listing.resource);
    match (allocation.shares.get(name), replicas::count(device)) {
        (None, None) if is_counted(&listing.id) => Vec::new(),
        (Some(held), Some(total)) if held.total == total && !is_renamed => (held.indices.iter())
            .filter(|index| !is_counted(&replicas::id(&listing.id, **index)))
            .map(|index| replica_name(name, *index))
            .collect(),
        _ => whole,
    }
}
