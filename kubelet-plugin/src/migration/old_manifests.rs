//! What stands between a pod that asks for a vendor's resource and a DRA node.

use std::collections::BTreeMap;

use polydra_api::node_status::{FamilyState, FamilyStatus, Mode};
use polydra_slices::{ExtendedClass, Release, serving_classes};

use super::Serving;
use crate::device_plugin::holding::Survey;
use crate::state::dra_api::Dra;
use crate::state::node::NodeFacts;

/// From this release on, a resource with no allocatable count is served through DRA. Before it, the
/// key must have left the node's status. The kubelet is never newer than the scheduler.
const IGNORES_ZERO_COUNTS: Release = Release::new(35, 0);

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
    (mode, is_leaving_dra): (Mode, bool),
    node: &NodeFacts,
    dra: Option<&Dra>,
) -> BTreeMap<String, String> {
    let classes = dra.and_then(|dra| dra.classes.borrow().clone());
    let classes = classes.as_ref().map(|classes| serving_classes(classes.values()));
    let cause = |resource: &String| {
        let class = classes.as_ref()?.get(resource.as_str()).copied();
        let cause = class_obstacle(class)
            .or_else(|| node.extended_resource_gate.obstacle())
            .or_else(|| {
                is_leaving_dra.then(|| "the node is waiting to move to device-plugin mode".into())
            })
            .or_else(|| count_obstacle(&node.kubelet_version, node.allocatable.get(resource)))?;
        Some((resource.clone(), cause))
    };
    let is_on_dra = mode == Mode::Dra && family.state == FamilyState::Served;
    family.resources.iter().filter(|_| is_on_dra).filter_map(cause).collect()
}

/// `class` is the one that the scheduler uses for the resource.
fn class_obstacle(class: Option<&ExtendedClass>) -> Option<String> {
    let Some(ExtendedClass { name, selects_our_devices, .. }) = class else {
        return Some(
            "no DeviceClass of ours has it as its extendedResourceName, which needs the \
             DRAExtendedResource gate"
                .into(),
        );
    };
    (!selects_our_devices).then(|| {
        format!("the scheduler serves it from the DeviceClass {name}, which is another driver's")
    })
}

fn count_obstacle(kubelet_version: &str, allocatable: Option<&u64>) -> Option<String> {
    let ignores_zero =
        Release::parse(kubelet_version).is_some_and(|release| release >= IGNORES_ZERO_COUNTS);
    match (allocatable?, ignores_zero) {
        (0, true) => None,
        (_, true) => Some("the kubelet still reports a device plugin's count of it".into()),
        (_, false) => Some(
            "the kubelet reports it until five minutes after its last pod here has ended".into(),
        ),
    }
}

/// Once a plugin has the resource, a kubelet up to 1.35 fails such a pod at its next restart. A later
/// one spares it, but counts its request against the plugin's pods and may fail those instead.
pub fn forbids_plugin(survey: &Survey) -> Option<String> {
    let pod = survey.pods.iter().find(|pod| pod.has_resource_through_dra)?;
    Some(format!(
        "the node cannot move to device-plugin mode until the pod {}/{} has ended, which got its \
         extended resource through DRA; it takes no more such pods",
        pod.namespace, pod.name
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_that_drops_the_classes_field_is_told_of_the_gate() {
        assert!(class_obstacle(None).unwrap().contains("DRAExtendedResource gate"));
    }

    #[test]
    fn a_count_of_zero_keeps_old_manifests_away_only_before_1_35() {
        assert!(count_obstacle("v1.34.3", Some(&0)).unwrap().contains("five minutes"));
        assert_eq!(count_obstacle("v1.34.3", None), None);
        assert_eq!(count_obstacle("v1.35.0-eks-1", Some(&0)), None);
        assert!(!count_obstacle("v1.36.3", Some(&8)).unwrap().contains("five minutes"));
    }
}
