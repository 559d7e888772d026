//! Finds the workloads of a node that could not be scheduled there again after a migration.

use std::collections::BTreeSet;

use polydra_api::node_status::{FamilyState, FamilyStatus, Mode};
use polydra_kubernetes::objects::{DeviceClass, Pod};
use polydra_kubernetes::{ExtendedClass, Release, resources_served_by_us};
use serde::Serialize;

use crate::migrate::args::Target;
use crate::migrate::decide::takeover;
use crate::migrate::goal::Goal;
use crate::migrate::observed::view::View;

/// A workload whose running pods would stay, but whose next pod could not run on the node.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Stranded {
    /// Its kind and name, such as `Deployment ml/train`.
    pub workload: String,
    pub reason: String,
}

/// The extended resources that the scheduler would serve from our ResourceSlices.
#[derive(Default)]
pub struct DraResources {
    pub resources: BTreeSet<String>,
    /// Whether the scheduler, as on 1.34, leaves a resource to device plugins for as long as the
    /// node's status lists it, even with a count of 0.
    pub waits_for_the_kubelet: bool,
}

/// Why a pod that asks for an extended resource could not run on a node in DRA mode. Its text
/// follows the name of the resource.
#[derive(Debug, thiserror::Error)]
pub enum NotThroughDra {
    #[error("which no DeviceClass of Polydra's carries")]
    NoClass,
    #[error(
        "which this node's kubelet is not known to prepare through DRA; that needs its feature \
         gate DRAExtendedResource"
    )]
    Kubelet,
}

impl DraResources {
    pub fn new(classes: &[DeviceClass], server: Option<Release>) -> Self {
        let classes = Vec::from_iter(classes.iter().filter_map(ExtendedClass::of));
        let waits_for_the_kubelet = server.is_some_and(|release| release.minor < 35);
        Self { resources: resources_served_by_us(&classes), waits_for_the_kubelet }
    }

    /// Checks that a pod that asks for the resource could run on this node in DRA mode.
    pub fn check(&self, view: &View, resource: &str) -> Result<(), NotThroughDra> {
        if !self.resources.contains(resource) {
            Err(NotThroughDra::NoClass)
        } else if !view.prepares_extended_resources() {
            Err(NotThroughDra::Kubelet)
        } else {
            Ok(())
        }
    }
}

pub fn stranded(goal: &Goal, view: &View, dra: &DraResources) -> BTreeSet<Stranded> {
    let mut stranded = BTreeSet::new();
    for pod in view.pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        let mut add = |reason| stranded.insert(Stranded { workload: workload(pod), reason });
        for family in &view.status.families {
            let is_of_vendor = |resource| {
                goal.stack(&family.name).is_some_and(|stack| stack.has_resource(resource))
            };
            for resource in pod.spec.extended_resources().into_keys() {
                if family.resources.iter().any(|offered| offered == resource) {
                    if enters_dra(goal, view, family)
                        && let Err(cause) = dra.check(view, resource)
                    {
                        add(format!("asks for {resource}, {cause}"));
                    }
                } else if will_take_over(goal, family) && is_of_vendor(resource) {
                    add(format!("asks for {resource}, which Polydra does not offer here"));
                }
            }
            let leaves_dra = goal.to != Target::Dra && view.status.mode == Mode::Dra;
            if leaves_dra && declares_claim_of(view, family, pod) {
                add("uses a ResourceClaim, which needs DRA".into());
            }
        }
    }
    stranded
}

/// Whether this migration takes the family's devices from a device plugin to DRA.
pub fn enters_dra(goal: &Goal, view: &View, family: &FamilyStatus) -> bool {
    let switches = family.state == FamilyState::Served && view.status.mode != Mode::Dra;
    goal.to == Target::Dra && (switches || will_take_over(goal, family))
}

fn will_take_over(goal: &Goal, family: &FamilyStatus) -> bool {
    goal.to != Target::Vendor && goal.covers(&family.name) && takeover::is_needed(family)
}

/// Whether a claim that the pod itself declares holds one of the family's devices. The claim that
/// the scheduler makes for an extended resource does not count, since a device plugin can serve
/// that resource too.
fn declares_claim_of(view: &View, family: &FamilyStatus, pod: &Pod) -> bool {
    pod.declared_claims().any(|claim| {
        let mut holders = view.status.holders_of(&family.name);
        holders.any(|holder| holder.claim == claim && holder.namespace == pod.metadata.namespace)
    })
}

/// Names what a user would have to change: the pod's controller, or the Deployment above that.
fn workload(Pod { metadata, .. }: &Pod) -> String {
    let namespace = &metadata.namespace;
    let Some(owner) = metadata.controller() else {
        return format!("Pod {namespace}/{}", metadata.name);
    };
    let hash = metadata.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(name) => format!("Deployment {namespace}/{name}"),
        None => format!("{} {namespace}/{}", owner.kind, owner.name),
    }
}
