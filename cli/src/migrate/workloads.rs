//! Which of a node's workloads could not schedule there again after a migration.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DynamicObject;
use polydra_api::node_status::{FamilyState, FamilyStatus, Mode};
use polydra_model::DRIVER;
use serde::Serialize;
use serde_json::Value;

use super::args::{Goal, Target};
use super::takeover;
use super::view::View;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Stranded {
    /// Such as `Deployment ml/train`.
    pub workload: String,
    pub reason: String,
}

/// The extended resources that the scheduler would serve from our slices.
pub fn bridged(mut classes: Vec<DynamicObject>) -> BTreeSet<String> {
    // The newest class that carries a name wins, and of those the first by name.
    classes.sort_by_key(|class| (class.creation_timestamp(), std::cmp::Reverse(class.name_any())));
    let winners: BTreeMap<_, _> = (classes.iter())
        .filter_map(|class| {
            let name = class.data.pointer("/spec/extendedResourceName")?.as_str()?;
            let selectors = class.data.pointer("/spec/selectors").map(Value::to_string);
            Some((name, selectors.is_none_or(|text| text.contains(DRIVER))))
        })
        .collect();
    winners.into_iter().filter(|(_, is_ours)| *is_ours).map(|(name, _)| name.into()).collect()
}

pub fn stranded(goal: &Goal, view: &View, bridged: &BTreeSet<String>) -> BTreeSet<Stranded> {
    let mut all = BTreeSet::new();
    for pod in view.pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        for family in &view.status.families {
            let reasons = resources(pod).filter_map(|name| lost(goal, view, family, name, bridged));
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
    bridged: &BTreeSet<String>,
) -> Option<String> {
    if family.resources.iter().any(|ours| ours == resource) {
        (enters_dra(goal, view, family) && !bridged.contains(resource))
            .then(|| format!("asks for {resource}, which no DeviceClass of Polydra's carries"))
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
