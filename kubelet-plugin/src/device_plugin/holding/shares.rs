//! Which replicas of its devices a pod has, and what of them the kubelet would give out again.

use std::collections::BTreeSet;

use polydra_model::{Device, replica_name};

use super::kubelet::Assignment;
use super::verdict::{Evidence, Holding, Known};
use polydra_ledger::Record;
use polydra_ledger::replicas::{self, Replicas};

/// `None` if the pod has all of the device, or if that cannot be ruled out.
pub fn replicas_of(
    device: &str,
    holding: &Holding,
    known: Option<&Known>,
    (evidence, earlier): (&Evidence, Option<&Record>),
) -> Option<Replicas> {
    let remembered = earlier.and_then(|record| Replicas::in_record(record, device));
    let of_vendor = |assignment: &Assignment| {
        let Some(Known { device, is_vendors, .. }) = known else { return remembered.clone() };
        let admission = &assignment.admission;
        let indices = admission.ids.iter().filter_map(|id| replicas::index(id, device));
        let indices: BTreeSet<_> = indices.collect();
        // An ID does not say of how many it is one, and the vendor's list goes with its plugin.
        let listed = evidence.registered.get(&admission.resource).filter(|_| *is_vendors);
        let total = (listed.and_then(|ids| replicas::count_among(ids, device)))
            .or(remembered.as_ref().map(|own| own.total))
            .or(replicas::count(device))?;
        (*indices.last()? < total).then_some(Replicas { total, indices })
    };
    let given = holding.assignments.iter().filter(|(_, devices)| devices.contains(device));
    let given = given.map(|(assignment, _)| match assignment.ours {
        Some(_) => assignment.shares.get(device).cloned(),
        None => of_vendor(assignment),
    });
    let join = |one: Option<Replicas>, other: Option<Replicas>| {
        let (one, other) = one.zip(other).filter(|(one, other)| one.total == other.total)?;
        Some(Replicas { indices: &one.indices | &other.indices, ..one })
    };
    let Some(now) = given.reduce(join) else { return remembered };
    // Without the checkpoint, an init container's replicas are missed.
    join(now.clone(), remembered).or(now)
}

/// The device's name if nobody else may have any of it, or else the names of some replicas.
pub fn hidden(name: &str, holding: &Holding, device: Option<&Device>) -> Vec<String> {
    let whole = vec![name.to_owned()];
    let Some((device, listing)) = device.and_then(|own| Some((own, own.listing.as_ref()?))) else {
        return whole;
    };
    let admissions = || holding.assignments.iter().map(|(own, _)| &own.admission);
    let is_counted = |id: &String| {
        admissions().any(|own| own.resource == listing.resource && own.ids.contains(id))
    };
    let is_renamed = || {
        let mut given = holding.assignments.iter().filter(|(_, devices)| devices.contains(name));
        given.any(|(own, _)| own.admission.resource != listing.resource)
    };
    match (holding.shares.get(name), replicas::count(device)) {
        (None, None) if is_counted(&listing.id) => Vec::new(),
        (Some(own), Some(total)) if own.total == total && !is_renamed() => (own.indices.iter())
            .filter(|index| !is_counted(&replicas::id(&listing.id, **index)))
            .map(|index| replica_name(name, *index))
            .collect(),
        _ => whole,
    }
}
