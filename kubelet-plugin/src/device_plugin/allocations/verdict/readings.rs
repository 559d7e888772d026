//! The inputs of the verdict.

use std::collections::{BTreeMap, BTreeSet};

use polydra_ledger::{Record, digest};
use polydra_model::{Admission, Device, VendorPlugin};
use polydra_proto::pod_resources::PodResources;

use crate::device_plugin::allocations::kubelet::Assignment;
use crate::device_plugin::allocations::pods::PodFacts;
use crate::device_plugin::response::API_VARIABLE;
use crate::engine::cdi::env::VARIABLE_PREFIX;
use crate::engine::runtime::containers::{Container, Sandbox};

/// What each source said. A source that failed is empty.
#[derive(Default)]
pub struct Readings {
    pub pods: Vec<PodFacts>,
    pub pod_resources: Vec<PodResources>,
    /// The entries of the kubelet's checkpoint.
    pub assignments: Vec<Assignment>,
    /// The healthy IDs that the kubelet last heard, by resource.
    pub registered: BTreeMap<String, Vec<String>>,
    /// What the runtime is running, by pod UID.
    pub sandboxes: BTreeMap<String, Sandbox>,
    /// The ledger's records, which hold the previous verdict.
    pub records: Vec<Record>,
    /// Whether a source is failing, so that no pod is known to have ended.
    pub is_partial: bool,
}

/// A device of this node, with what it takes to recognize it in a response or a container.
pub struct KnownDevice<'a> {
    pub device: &'a Device,
    /// What the device's family knows of its vendor's plugin, if the vendor has one.
    pub vendor_plugin: Option<&'a dyn VendorPlugin>,
    /// The device nodes by which a container shows that it has the device.
    pub nodes: &'a [String],
    /// Whether the device's family is left to the vendor's plugin.
    pub is_left_to_vendor: bool,
}

/// The IDs of one resource that PodResources lists for a pod.
pub struct ListedAssignment<'a> {
    pub assignment: Assignment,
    pub pod: &'a PodResources,
}

impl Readings {
    /// Returns the UIDs of the pods whose devices can be told only from their device nodes.
    pub fn pods_identified_by_device_nodes(&self) -> Vec<String> {
        let assigned = (self.assignments.iter())
            .filter(|assignment| assignment.our_devices.is_none() && !assignment.nodes.is_empty())
            .map(|assignment| &assignment.pod_uid);
        let running = self.sandboxes.iter().filter(|(uid, sandbox)| {
            let is_known = self.has_responses_for(uid);
            sandbox.containers.iter().any(|container| is_identified_by_nodes(container, is_known))
        });
        let uids = BTreeSet::from_iter(assigned.chain(running.map(|(uid, _)| uid)));
        uids.into_iter().cloned().collect()
    }

    /// Returns whether the pod is bound here, and the checkpoint has a response to each request.
    ///
    /// Being bound is not enough. The kubelet forgets a pod that it has failed or lost before our
    /// watch shows that, and it forgets every pod if its checkpoint is deleted.
    pub fn has_responses_for(&self, pod_uid: &str) -> bool {
        let Some(pod) = self.pods.iter().find(|pod| pod.uid == pod_uid) else { return false };
        let stored = || self.assignments.iter().filter(|assignment| assignment.pod_uid == pod_uid);
        pod.resources.iter().all(|resource| {
            let responses = stored().filter(|stored| stored.admission.resource == *resource);
            responses.count() >= pod.requests_for(resource)
        })
    }

    /// Returns the ledger's record of the pod with this UID.
    pub fn record_of(&self, pod_uid: &str) -> Option<&Record> {
        self.records.iter().find(|record| record.holder().pod_uid() == Some(pod_uid))
    }

    /// Returns what PodResources lists, with one assignment for each pod and resource.
    pub fn listed_assignments(&self) -> Vec<ListedAssignment<'_>> {
        let mut listed = Vec::new();
        for pod in &self.pod_resources {
            let pod_uid = self.uid_of(pod);
            let mut ids_by_resource = BTreeMap::<_, Vec<_>>::new();
            for devices in pod.containers.iter().flat_map(|container| &container.devices) {
                let ids = ids_by_resource.entry(devices.resource_name.clone()).or_default();
                ids.extend(devices.device_ids.clone());
            }
            for (resource, ids) in ids_by_resource {
                let assignment = Assignment {
                    pod_uid: pod_uid.clone(),
                    admission: Admission { resource, ids, ..Admission::default() },
                    ..Assignment::default()
                };
                listed.push(ListedAssignment { assignment, pod });
            }
        }
        listed
    }

    /// PodResources gives no UID. If no other source knows the pod, one is made from its name.
    fn uid_of(&self, listed: &PodResources) -> String {
        let is_same_pod =
            |namespace: &str, name: &str| namespace == listed.namespace && name == listed.name;
        let bound = self.pods.iter().find(|pod| is_same_pod(&pod.namespace, &pod.name));
        let running = self.sandboxes.iter().find(|(_, pod)| is_same_pod(&pod.namespace, &pod.name));
        (bound.map(|pod| pod.uid.clone()))
            .or(running.map(|(uid, _)| uid.clone()))
            .unwrap_or_else(|| digest([&listed.namespace, &listed.name]))
    }
}

impl KnownDevice<'_> {
    /// Returns whether any of these device nodes identifies the device.
    pub fn is_among(&self, nodes: &[String]) -> bool {
        self.nodes.iter().any(|node| nodes.contains(node))
    }
}

/// Returns whether only its device nodes can say which devices this container has.
///
/// That is not so for a claim's container, whose devices are in the ledger. Nor is it so for a
/// container of our plugin while the checkpoint has the responses for its pod.
pub fn is_identified_by_nodes(container: &Container, has_responses: bool) -> bool {
    let is_ours = container.env.keys().any(|key| key.starts_with(VARIABLE_PREFIX));
    !container.nodes.is_empty()
        && (!is_ours || (!has_responses && container.env.contains_key(API_VARIABLE)))
}
