//! Which pods hold which devices through a device plugin, at one moment.

use std::collections::{BTreeMap, BTreeSet};

use polydra_ledger::Record;
use polydra_ledger::replicas::{self, Shares};
use polydra_model::replica_name;

use super::kubelet::Assignment;
use super::pods::PodFacts;

/// What the sources say together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The pods that hold something, by UID.
    pub allocations: BTreeMap<String, PodAllocation>,
    /// All of the node's pods that have not ended.
    pub pods: Vec<PodFacts>,
    /// The resources that the kubelet still reports, each with the healthy IDs that it last heard.
    pub registered: BTreeMap<String, Vec<String>>,
    /// A message for each source that could not be read.
    pub source_failures: Vec<String>,
}

/// What one pod holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodAllocation {
    pub namespace: String,
    pub name: String,
    /// The names of its devices.
    pub devices: BTreeSet<String>,
    /// Its replicas of those devices that it shares.
    pub shares: Shares,
    /// The devices that this pod uses but the kubelet counts as free, for example after a forced
    /// deletion. We list them as `Unhealthy`, so that they are not allocated twice. If only some
    /// replicas of a device are affected, this has their [`replica_name`]s instead.
    pub hidden: BTreeSet<String>,
    /// Whether the pod runs, or has an `Allocate` response for each container. If so, any further
    /// `Allocate` call for its devices is for another pod.
    pub is_fully_allocated: bool,
    /// What the kubelet will replay when a container restarts. It is empty once the kubelet has
    /// forgotten the pod.
    pub assignments: Vec<ResolvedAssignment>,
}

/// An assignment of the kubelet, with the devices that it stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResolvedAssignment {
    pub assignment: Assignment,
    pub devices: BTreeSet<String>,
}

impl Snapshot {
    /// Returns whether every source that was asked could be read.
    pub fn is_complete(&self) -> bool {
        self.source_failures.is_empty()
    }

    /// Returns the assignments of all pods.
    pub fn assignments(&self) -> impl Iterator<Item = &ResolvedAssignment> {
        self.allocations.values().flat_map(|allocation| &allocation.assignments)
    }

    /// Returns the assignments that are not known to come from our own plugin.
    pub fn foreign_assignments(&self) -> impl Iterator<Item = &ResolvedAssignment> {
        self.assignments().filter(|resolved| resolved.assignment.our_devices.is_none())
    }

    /// Returns the device IDs that the kubelet has assigned, by resource.
    pub fn assigned_ids(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut assigned = BTreeMap::<_, BTreeSet<_>>::new();
        for admission in self.assignments().map(|resolved| &resolved.assignment.admission) {
            assigned.entry(admission.resource.clone()).or_default().extend(admission.ids.clone());
        }
        assigned
    }

    /// Returns the [`PodAllocation::hidden`] devices and replicas of all pods.
    pub fn hidden(&self) -> BTreeSet<String> {
        self.allocations.values().flat_map(|allocation| allocation.hidden.clone()).collect()
    }

    /// Returns the devices and replicas that no new pod may have, whatever the kubelet thinks.
    pub fn in_use(&self) -> BTreeSet<String> {
        self.allocations.values().flat_map(PodAllocation::in_use).collect()
    }

    /// Returns the records that the ledger should have: one for each pod that holds a device, and
    /// one for each of our `Allocate` responses that the kubelet may replay.
    pub fn records(&self) -> Vec<Record> {
        let holding = self.allocations.iter().filter(|(_, pod)| !pod.devices.is_empty());
        let of_pods = holding.map(|(uid, pod)| {
            let whole = Record::of_pod(uid, &pod.namespace, &pod.name, &pod.devices);
            replicas::with_shares(whole, &pod.shares)
        });
        let of_responses =
            self.assignments().filter_map(|ResolvedAssignment { assignment, .. }| {
                Some(replicas::response_record(
                    assignment.our_devices.as_ref()?,
                    &assignment.shares,
                ))
            });
        of_pods.chain(of_responses).collect()
    }
}

impl PodAllocation {
    /// Returns the names of the devices and replicas that this pod keeps from any new pod.
    pub fn in_use(&self) -> BTreeSet<String> {
        let mut names = self.hidden.clone();
        for device in self.devices.iter().filter(|_| self.is_fully_allocated) {
            match self.shares.get(device) {
                Some(replicas) => {
                    names.extend(replicas.indices.iter().map(|index| replica_name(device, *index)));
                }
                None => drop(names.insert(device.clone())),
            }
        }
        names
    }

    /// Returns the assignments that gave the pod this device.
    pub fn assignments_of(&self, device: &str) -> impl Iterator<Item = &Assignment> {
        let giving = self.assignments.iter().filter(|resolved| resolved.devices.contains(device));
        giving.map(|resolved| &resolved.assignment)
    }
}
