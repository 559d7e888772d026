//! Decides from every witness which pod holds which device, with no I/O.

use std::collections::{BTreeMap, BTreeSet};

use polydra_model::{Admission, Device, Family, replica_name};
use polydra_proto::pod_resources::PodResources;

use super::containers::{Container, Sandbox};
use super::kubelet::Assignment;
use super::pods::PodFacts;
use super::shares;
use crate::device_plugin::API_VARIABLE;
use crate::engine::cdi::env::{self, VARIABLE_PREFIX};
use polydra_ledger::replicas::{self, Shares};
use polydra_ledger::{HolderId, Record, digest};

#[derive(Default)]
pub struct Evidence {
    pub pods: Vec<PodFacts>,
    pub listed: Vec<PodResources>,
    pub assignments: Vec<Assignment>,
    /// The healthy IDs that the kubelet last heard, by resource.
    pub registered: BTreeMap<String, Vec<String>>,
    pub sandboxes: BTreeMap<String, Sandbox>,
    /// The ledger's records of pods.
    pub earlier: Vec<Record>,
    /// Whether a witness is silent, so that nothing is known to have ended.
    pub is_partial: bool,
}

impl Evidence {
    /// The UIDs of the pods whose devices cannot be told without knowing each device's nodes.
    pub fn pods_told_by_nodes(&self) -> Vec<String> {
        let assigned =
            self.assignments.iter().filter(|own| own.ours.is_none() && !own.nodes.is_empty());
        let running = self.sandboxes.iter().filter(|(uid, sandbox)| {
            let is_active = self.pods.iter().any(|pod| pod.uid == **uid);
            sandbox.containers.iter().any(|container| is_told_by_nodes(container, is_active))
        });
        let uids = assigned.map(|own| &own.pod_uid).chain(running.map(|(uid, _)| uid));
        BTreeSet::from_iter(uids).into_iter().cloned().collect()
    }
}

/// A device, and the nodes by which a container shows that it has it.
pub struct Known<'a> {
    pub family: &'a dyn Family,
    pub device: &'a Device,
    pub nodes: &'a [String],
    /// Whether its family is left to the vendor's plugin.
    pub is_vendors: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub namespace: String,
    pub name: String,
    pub devices: BTreeSet<String>,
    pub shares: Shares,
    /// Those of them that the kubelet would give to another pod, on terms that leave this one no
    /// room. If that is true only of some replicas, their [`replica_name`]s.
    pub hidden: BTreeSet<String>,
    /// Whether it runs or has all its answers, so that a call for its devices is another pod's.
    pub is_served: bool,
    /// What the kubelet will replay. None once it has let the pod go.
    pub assignments: Vec<(Assignment, BTreeSet<String>)>,
}

impl Holding {
    /// What no new pod may have, whatever the kubelet thinks, named as in `hidden`.
    pub fn in_use(&self) -> BTreeSet<String> {
        let mut names = self.hidden.clone();
        for device in self.devices.iter().filter(|_| self.is_served) {
            match self.shares.get(device) {
                Some(own) => names.extend(own.indices.iter().map(|own| replica_name(device, *own))),
                None => drop(names.insert(device.clone())),
            }
        }
        names
    }
}

/// By pod UID.
pub fn holdings(evidence: &Evidence, known: &[Known]) -> BTreeMap<String, Holding> {
    let listed = listed_assignments(evidence);
    let earlier = |uid: &str| {
        evidence.earlier.iter().find(|record| HolderId::parse(&record.uid).pod_uid() == Some(uid))
    };
    let uids = (evidence.pods.iter().map(|pod| pod.uid.as_str()))
        .chain(listed.iter().map(|(assignment, _)| assignment.pod_uid.as_str()))
        .chain(evidence.sandboxes.keys().map(String::as_str))
        .chain(evidence.earlier.iter().filter_map(|record| HolderId::parse(&record.uid).pod_uid()));
    let mut all = BTreeMap::new();
    for uid in BTreeSet::from_iter(uids) {
        let pod = evidence.pods.iter().find(|pod| pod.uid == uid);
        let listed: Vec<_> = listed.iter().filter(|(own, _)| own.pod_uid == uid).collect();
        let sandbox = evidence.sandboxes.get(uid);
        let is_active = pod.is_some() || !listed.is_empty();
        if !is_active && sandbox.is_none() && !evidence.is_partial {
            continue;
        }

        let mut assignments: Vec<_> =
            evidence.assignments.iter().filter(|own| own.pod_uid == uid).cloned().collect();
        for (listed, _) in &listed {
            if !assignments.iter().any(|own| own.admission.resource == listed.admission.resource) {
                assignments.push(listed.clone());
            }
        }
        let is_served = sandbox.is_some() || pod.is_some_and(|pod| is_answered(pod, &assignments));
        let mut holding = Holding { is_served, ..Holding::default() };
        for mut assignment in assignments {
            assignment.admission.pod_annotations =
                pod.map(|pod| pod.annotations.clone()).unwrap_or_default();
            let devices = assigned(&assignment, known);
            holding.devices.extend(devices.clone());
            holding.assignments.push((assignment, devices));
        }
        for container in sandbox.iter().flat_map(|sandbox| &sandbox.containers) {
            let has = |known: &&Known| has(container, known, &holding, is_active);
            let devices: Vec<_> = known.iter().filter(has).map(|k| k.device.name.clone()).collect();
            holding.devices.extend(devices);
        }
        // The kubelet's record of a pod that was deleted by force may be gone by now.
        let is_in_doubt = |device: &&String| {
            !is_active || evidence.is_partial || !known.iter().any(|k| k.device.name == **device)
        };
        let remembered = earlier(uid).into_iter().flat_map(Record::held).filter(is_in_doubt);
        holding.devices.extend(remembered.cloned());

        let find = |device: &str| known.iter().find(|known| known.device.name == device);
        let shares = holding.devices.iter().filter_map(|device| {
            let own = shares::replicas_of(device, &holding, find(device), (evidence, earlier(uid)));
            Some((device.clone(), own?))
        });
        holding.shares = shares.collect();
        holding.assignments.retain(|_| is_active);
        let hidden = |name: &String| shares::hidden(name, &holding, find(name).map(|k| k.device));
        holding.hidden = holding.devices.iter().flat_map(hidden).collect();
        let names = (pod.map(|pod| (&pod.namespace, &pod.name)))
            .or(sandbox.map(|sandbox| (&sandbox.namespace, &sandbox.name)))
            .or(listed.first().map(|(_, pod)| (&pod.namespace, &pod.name)))
            .or(earlier(uid).map(|record| (&record.namespace, &record.name)));
        if let Some((namespace, name)) = names {
            (holding.namespace, holding.name) = (namespace.clone(), name.clone());
        }
        if !holding.devices.is_empty() || !holding.assignments.is_empty() {
            all.insert(uid.to_owned(), holding);
        }
    }
    all
}

/// A PodResources call during an Allocate can make the kubelet forget that those devices are taken,
/// and pick them again for the next pod, before the first has started.
fn is_answered(pod: &PodFacts, assignments: &[Assignment]) -> bool {
    let answers = || assignments.iter().map(|own| &own.admission.resource);
    answers().all(|resource| {
        let asks = pod.resources.iter().filter(|own| *own == resource).count();
        answers().filter(|own| *own == resource).count() >= asks
    })
}

/// Whether only its nodes can say what this container has: a claim's are in the ledger, and our
/// answer is in the checkpoint for as long as the kubelet counts the pod.
fn is_told_by_nodes(container: &Container, is_active: bool) -> bool {
    let is_ours = container.env.keys().any(|key| key.starts_with(VARIABLE_PREFIX));
    !container.nodes.is_empty()
        && (!is_ours || (!is_active && container.env.contains_key(API_VARIABLE)))
}

/// PodResources names a pod but gives no UID.
fn listed_assignments(evidence: &Evidence) -> Vec<(Assignment, &PodResources)> {
    let mut all = Vec::new();
    for listed in &evidence.listed {
        let is_it =
            |namespace: &str, name: &str| namespace == listed.namespace && name == listed.name;
        let bound = evidence.pods.iter().find(|pod| is_it(&pod.namespace, &pod.name));
        let running = evidence.sandboxes.iter().find(|(_, pod)| is_it(&pod.namespace, &pod.name));
        let uid = (bound.map(|pod| pod.uid.clone()))
            .or(running.map(|(uid, _)| uid.clone()))
            .unwrap_or_else(|| digest([&listed.namespace, &listed.name]));
        let mut by_resource = BTreeMap::<_, Vec<_>>::new();
        for devices in listed.containers.iter().flat_map(|container| &container.devices) {
            by_resource
                .entry(&devices.resource_name)
                .or_default()
                .extend(devices.device_ids.clone());
        }
        for (resource, ids) in by_resource {
            let admission = Admission { resource: resource.clone(), ids, ..Admission::default() };
            all.push((
                Assignment { pod_uid: uid.clone(), admission, ..Assignment::default() },
                listed,
            ));
        }
    }
    all
}

fn names_by_id(admission: &Admission, device: &Device) -> bool {
    let listing = device.listing.as_ref();
    listing.filter(|own| own.resource == admission.resource).is_some_and(|own| {
        admission.ids.iter().any(|id| *id == own.id || replicas::index(id, device).is_some())
    })
}

/// A vendor's plugin may answer with other devices than the kubelet asked for, so both count.
fn assigned(assignment: &Assignment, known: &[Known]) -> BTreeSet<String> {
    if let Some(devices) = &assignment.ours {
        return devices.iter().cloned().collect();
    }
    let admission = &assignment.admission;
    let is_given = |known: &&Known| {
        let is_of_vendor = known
            .family
            .vendor_stack()
            .is_some_and(|stack| stack.has_resource(&admission.resource));
        let said = is_of_vendor
            .then(|| known.family.vendor_plugin()?.is_given_in(admission, known.device))
            .flatten();
        names_by_id(admission, known.device)
            || said.unwrap_or_else(|| has_nodes(&assignment.nodes, known))
    };
    known.iter().filter(is_given).map(|known| known.device.name.clone()).collect()
}

/// A tenant writes a container's variables, so they can only narrow what its nodes say.
fn has(container: &Container, known: &Known, holding: &Holding, is_active: bool) -> bool {
    let denies = |(own, _): &(Assignment, _)| {
        known
            .family
            .vendor_plugin()
            .and_then(|plugin| plugin.is_given_in(&own.admission, known.device))
            == Some(false)
    };
    let is_named = !container.env.contains_key(API_VARIABLE)
        || container.env.contains_key(&env::device_variable(&known.device.name));
    is_told_by_nodes(container, is_active)
        && has_nodes(&container.nodes, known)
        && is_named
        && !holding.assignments.iter().any(denies)
}

fn has_nodes(nodes: &[String], known: &Known) -> bool {
    known.nodes.iter().any(|node| nodes.contains(node))
}
