//! What stands between a pod that asks for a vendor's resource and a DRA node.

use std::collections::BTreeMap;

use polydra_api::node_status::{FamilyState, FamilyStatus, Mode};

use super::Serving;
use super::dra_api::Dra;
use crate::holding::Survey;
use crate::node::NodeFacts;

/// Our resources that the kubelet has stopped reporting, five minutes after their plugin stopped.
pub fn forgotten(serving: &Serving, node: &NodeFacts, survey: &Survey) -> Vec<String> {
    let served = serving.families.iter().filter(|own| own.state == FamilyState::Served);
    let is_forgotten = |resource: &&String| {
        survey.gaps.is_empty()
            && node.allocatable.get(*resource) == Some(&0)
            && serving.stored.ever_listed.contains(*resource)
            && !serving.stored.listed.contains(*resource)
            && !survey.registered.contains_key(*resource)
            && !serving.assigned.contains_key(*resource)
    };
    served.flat_map(|family| &family.resources).filter(is_forgotten).cloned().collect()
}

/// The family's resources that no pod can have here, each with the cause.
pub fn unserved(
    family: &FamilyStatus,
    mode: Mode,
    node: &NodeFacts,
    dra: Option<&Dra>,
) -> BTreeMap<String, String> {
    let carried = dra.and_then(|dra| dra.resource_names.borrow().clone());
    let cause = |resource: &String| {
        let cause = if !carried.as_ref()?.values().any(|name| name == resource) {
            "no DeviceClass of ours has it as its extendedResourceName, which needs the DRAExtendedResource gate"
        } else if node.allocatable.contains_key(resource) {
            "the kubelet reports it until five minutes after its last pod here has ended"
        } else {
            return None;
        };
        Some((resource.clone(), cause.to_owned()))
    };
    let is_on_dra = mode == Mode::Dra && family.state == FamilyState::Served;
    family.resources.iter().filter(|_| is_on_dra).filter_map(cause).collect()
}

/// Once a plugin has the resource, the kubelet fails such a pod at its next restart.
pub fn forbids_plugin(survey: &Survey) -> Option<String> {
    let pod = survey.pods.iter().find(|pod| pod.has_resource_through_dra)?;
    Some(format!(
        "the node cannot move to device-plugin mode until the pod {}/{} has ended, which got its extended resource through DRA",
        pod.namespace, pod.name
    ))
}
