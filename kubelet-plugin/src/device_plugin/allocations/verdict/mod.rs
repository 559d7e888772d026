//! Decides from the readings of all sources which pod holds which device. It does no I/O.

mod readings;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use polydra_ledger::{Record, replicas};
use polydra_model::{Admission, Device};

pub use readings::{KnownDevice, Readings};

use super::kubelet::Assignment;
use super::pods::PodFacts;
use super::snapshot::{PodAllocation, ResolvedAssignment};
use crate::device_plugin::response::API_VARIABLE;
use crate::engine::cdi::env::device_variable;
use crate::engine::runtime::containers::Container;
use readings::{ListedAssignment, is_identified_by_nodes};

/// Returns what each pod holds, by the pod's UID. Pods that hold nothing are left out.
pub fn allocations(readings: &Readings, known: &[KnownDevice]) -> BTreeMap<String, PodAllocation> {
    let listed = readings.listed_assignments();
    let uids = (readings.pods.iter().map(|pod| pod.uid.as_str()))
        .chain(listed.iter().map(|listed| listed.assignment.pod_uid.as_str()))
        .chain(readings.sandboxes.keys().map(String::as_str))
        .chain(readings.records.iter().filter_map(|record| record.holder().pod_uid()));
    let allocation_of = |uid: &str| {
        let listed = listed.iter().filter(|listed| listed.assignment.pod_uid == uid);
        Some((uid.to_owned(), pod_allocation(uid, &Vec::from_iter(listed), readings, known)?))
    };
    BTreeSet::from_iter(uids).into_iter().filter_map(allocation_of).collect()
}

/// Returns what one pod holds, if anything. `listed` is what PodResources says of this pod.
fn pod_allocation(
    uid: &str,
    listed: &[&ListedAssignment],
    readings: &Readings,
    known: &[KnownDevice],
) -> Option<PodAllocation> {
    let pod = readings.pods.iter().find(|pod| pod.uid == uid);
    let (sandbox, record) = (readings.sandboxes.get(uid), readings.record_of(uid));
    // An active pod is one whose devices the kubelet still counts as taken.
    let is_active = pod.is_some() || !listed.is_empty();
    if !is_active && sandbox.is_none() && !readings.is_partial {
        return None;
    }
    let find_device = |name: &str| known.iter().find(|known| known.device.name == name);

    let assignments = pod_assignments(uid, listed, readings);
    let is_fully_allocated =
        sandbox.is_some() || pod.is_some_and(|pod| has_every_response(pod, &assignments));
    let mut allocation = PodAllocation { is_fully_allocated, ..PodAllocation::default() };
    for mut assignment in assignments {
        assignment.admission.pod_annotations =
            pod.map(|pod| pod.annotations.clone()).unwrap_or_default();
        let devices = assigned_devices(&assignment, known);
        allocation.devices.extend(devices.clone());
        allocation.assignments.push(ResolvedAssignment { assignment, devices });
    }
    let containers = sandbox.map_or(&[][..], |sandbox| &sandbox.containers);
    let has_responses = readings.has_responses_for(uid);
    for container in containers {
        let assignments = &allocation.assignments;
        let found =
            known.iter().filter(|known| has_device(container, known, assignments, has_responses));
        allocation.devices.extend(found.map(|known| known.device.name.clone()));
    }
    // The previous verdict stands where the sources cannot correct it. In particular, a container
    // keeps its devices when the kubelet forgets them. One that has exited is given new ones.
    let is_forgotten = !is_active || (!has_responses && !containers.is_empty());
    let is_in_doubt =
        |device: &&String| is_forgotten || readings.is_partial || find_device(device).is_none();
    let remembered = record.into_iter().flat_map(Record::held).filter(is_in_doubt);
    allocation.devices.extend(remembered.cloned());

    let shares = allocation.devices.iter().filter_map(|name| {
        let held = shares::replicas_of(name, &allocation, find_device(name), readings, record)?;
        Some((name.clone(), held))
    });
    allocation.shares = shares.collect();
    allocation.assignments.retain(|_| is_active);
    let hidden = allocation.devices.iter().flat_map(|name| {
        shares::hidden(name, &allocation, find_device(name).map(|known| known.device))
    });
    allocation.hidden = hidden.collect();

    let names = (pod.map(|pod| (&pod.namespace, &pod.name)))
        .or(sandbox.map(|sandbox| (&sandbox.namespace, &sandbox.name)))
        .or(listed.first().map(|listed| (&listed.pod.namespace, &listed.pod.name)))
        .or(record.map(|record| (&record.namespace, &record.name)));
    if let Some((namespace, name)) = names {
        (allocation.namespace, allocation.name) = (namespace.clone(), name.clone());
    }
    (!allocation.devices.is_empty() || !allocation.assignments.is_empty()).then_some(allocation)
}

/// Returns the pod's entries in the checkpoint, and what PodResources lists for other resources.
fn pod_assignments(
    uid: &str,
    listed: &[&ListedAssignment],
    readings: &Readings,
) -> Vec<Assignment> {
    let stored = readings.assignments.iter().filter(|assignment| assignment.pod_uid == uid);
    let mut assignments: Vec<_> = stored.cloned().collect();
    for ListedAssignment { assignment, .. } in listed {
        let resource = &assignment.admission.resource;
        if !assignments.iter().any(|known| known.admission.resource == *resource) {
            assignments.push(assignment.clone());
        }
    }
    assignments
}

/// Returns whether each container that asks for one of the assigned resources has its response.
///
/// Such a pod's devices are in use even before it starts. A PodResources call during an `Allocate`
/// can make the kubelet forget that they are taken, and pick them again for the next pod.
fn has_every_response(pod: &PodFacts, assignments: &[Assignment]) -> bool {
    let assigned = || assignments.iter().map(|assignment| &assignment.admission.resource);
    assigned().all(|resource| {
        assigned().filter(|assigned| *assigned == resource).count() >= pod.requests_for(resource)
    })
}

/// Returns the names of the devices that an assignment stands for.
///
/// A vendor's plugin may respond with other devices than the kubelet asked for, so both count.
fn assigned_devices(assignment: &Assignment, known: &[KnownDevice]) -> BTreeSet<String> {
    if let Some(devices) = &assignment.our_devices {
        return devices.iter().cloned().collect();
    }
    let admission = &assignment.admission;
    let is_given = |known: &&KnownDevice| {
        let plugin =
            known.vendor_plugin.filter(|plugin| plugin.stack().has_resource(&admission.resource));
        let by_response = plugin.and_then(|plugin| plugin.is_given_in(admission, known.device));
        has_id_of(admission, known.device)
            || by_response.unwrap_or_else(|| known.is_among(&assignment.nodes))
    };
    known.iter().filter(is_given).map(|known| known.device.name.clone()).collect()
}

fn has_id_of(admission: &Admission, device: &Device) -> bool {
    device.listing.as_ref().is_some_and(|listing| {
        let names_device = |id: &String| *id == listing.id || replicas::index(id, device).is_some();
        listing.resource == admission.resource && admission.ids.iter().any(names_device)
    })
}

/// Returns whether a running container has the device. A tenant can set a container's variables,
/// so those may only narrow what its device nodes say.
fn has_device(
    container: &Container,
    known: &KnownDevice,
    assignments: &[ResolvedAssignment],
    has_responses: bool,
) -> bool {
    let rules_out = |resolved: &ResolvedAssignment| {
        let admission = &resolved.assignment.admission;
        known.vendor_plugin.and_then(|plugin| plugin.is_given_in(admission, known.device))
            == Some(false)
    };
    let variables_agree = !container.env.contains_key(API_VARIABLE)
        || container.env.contains_key(&device_variable(&known.device.name));
    is_identified_by_nodes(container, has_responses)
        && known.is_among(&container.nodes)
        && variables_agree
        && !assignments.iter().any(rules_out)
}
