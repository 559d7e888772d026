//! Which of a node's workloads could not schedule there again after a migration.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DynamicObject;
use polydra_api::node_status::{FamilyState, FamilyStatus, Mode};
use polydra_slices::{ExtendedClass, Release, resources_served_by_us};
use serde::Serialize;

use super::args::{Goal, Target};
use super::takeover;
use super::view::View;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Stranded {
    /// Such as `Deployment ml/train`.
    pub workload: String,
    pub reason: String,
}

/// How the scheduler would serve extended resources from our slices.
#[derive(Default)]
pub struct Bridge {
    pub resources: BTreeSet<String>,
    /// On 1.34 it leaves a resource alone for as long as the node's status lists it, even as 0.
    pub waits_for_the_kubelet: bool,
}

impl Bridge {
    pub fn new(classes: &[DynamicObject], server: Option<Release>) -> Self {
        let classes = Vec::from_iter(classes.iter().filter_map(ExtendedClass::read));
        let waits_for_the_kubelet = server.is_some_and(|release| release.minor < 35);
        Self { resources: resources_served_by_us(&classes), waits_for_the_kubelet }
    }

    /// Why a pod that asks for the resource could not run on this node in DRA mode.
    pub fn obstacle(&self, view: &View, resource: &str) -> Option<&'static str> {
        if !self.resources.contains(resource) {
            Some("which no DeviceClass of Polydra's carries")
        } else if !view.prepares_extended_resources() {
            Some(
                "which this node's kubelet is not known to prepare through DRA; that needs its \
                 feature gate DRAExtendedResource",
            )
        } else {
            None
        }
    }
}

pub fn stranded(goal: &Goal, view: &View, bridge: &Bridge) -> BTreeSet<Stranded> {
    let mut all = BTreeSet::new();
    for pod in view.pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        for family in &view.status.families {
            let reasons = resources(pod).filter_map(|name| lost(goal, view, family, name, bridge));
            let reasons = reasons.chain(lost_claim(goal, view, family, pod));
            all.extend(reasons.map(|reason| Stranded { workload: workload(pod), reason }));
        }
    }
    all
}

/// Whether this migration takes the family's devices from a device plugin to DRA.
pub fn enters_dra(goal: &Goal, view: &View, family: &FamilyStatus) -> bool {
    let switches = family.state == FamilyState::Served && view.status.mode != Some(Mode::Dra);
    goal.to == Target::Dra && (switches || is_taken(goal, family))
}

fn is_taken(goal: &Goal, family: &FamilyStatus) -> bool {
    goal.to != Target::Vendor && goal.covers(&family.name) && takeover::is_needed(family)
}

fn lost(
    goal: &Goal,
    view: &View,
    family: &FamilyStatus,
    resource: &str,
    bridge: &Bridge,
) -> Option<String> {
    if family.resources.iter().any(|ours| ours == resource) {
        let obstacle =
            bridge.obstacle(view, resource).filter(|_| enters_dra(goal, view, family))?;
        Some(format!("asks for {resource}, {obstacle}"))
    } else {
        (is_taken(goal, family) && goal.stack(&family.name)?.has_resource(resource))
            .then(|| format!("asks for {resource}, which Polydra does not offer here"))
    }
}

/// A claim that the scheduler made for an extended resource is not among the pod's own.
fn lost_claim(goal: &Goal, view: &View, family: &FamilyStatus, pod: &Pod) -> Option<String> {
    let named = pod.spec.iter().flat_map(|spec| spec.resource_claims.iter().flatten());
    let made = pod.status.iter().flat_map(|s| s.resource_claim_statuses.iter().flatten());
    let named = named.filter_map(|claim| claim.resource_claim_name.as_ref());
    let mut claims = named.chain(made.filter_map(|claim| claim.resource_claim_name.as_ref()));
    let is_ours = |claim: &String| {
        view.status.holders_of(&family.name).any(|holder| {
            holder.claim == *claim && pod.metadata.namespace.as_ref() == Some(&holder.namespace)
        })
    };
    let leaves_dra = goal.to != Target::Dra && view.status.mode == Some(Mode::Dra);
    (leaves_dra && claims.any(is_ours)).then(|| "uses a ResourceClaim, which needs DRA".into())
}

pub fn resources(pod: &Pod) -> impl Iterator<Item = &str> {
    let containers = (pod.spec.iter())
        .flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
    let limits = containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref());
    limits.flatten().filter(|(_, count)| count.0 != "0").map(|(name, _)| name.as_str())
}

fn workload(pod: &Pod) -> String {
    let namespace = pod.namespace().unwrap_or_default();
    let Some(owner) = pod.owner_references().iter().find(|owner| owner.controller == Some(true))
    else {
        return format!("Pod {namespace}/{}", pod.name_any());
    };
    let hash = pod.labels().get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(name) => format!("Deployment {namespace}/{name}"),
        None => format!("{} {namespace}/{}", owner.kind, owner.name),
    }
}
