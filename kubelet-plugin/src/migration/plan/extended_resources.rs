//! What stands between a DRA node and a pod that asks for a vendor's extended resource.

use polydra_api::node_status::{FamilyState, Mode};
use polydra_kubernetes::{ExtendedClass, Release, serving_classes};

use super::facts::Facts;
use super::mode::ModeRefusal;
use crate::device_plugin::allocations::Snapshot;
use crate::state::node::NodeFacts;
use crate::state::serving::Serving;

/// From this release on, the scheduler uses DRA for a resource whose allocatable count is zero.
/// Before it, the key must have left the Node's status. The kubelet's version is enough to go by,
/// because a kubelet is never newer than the scheduler.
const IGNORES_ZERO_COUNTS: Release = Release::new(35, 0);

/// Why pods that ask for an extended resource cannot run on this DRA node.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Unserved {
    #[error(
        "no DeviceClass of ours has it as its extendedResourceName, which needs the \
         DRAExtendedResource gate"
    )]
    NoClass,
    #[error("the scheduler serves it from the DeviceClass {0}, which is another driver's")]
    ForeignClass(String),
    /// The kubelet lacks the feature gate, or cannot be asked whether it has it.
    #[error("{0}")]
    KubeletGate(String),
    #[error("the node is waiting to move to device-plugin mode")]
    LeavingDra,
    #[error("the kubelet still reports a device plugin's count of it")]
    CountRemains,
    #[error("the kubelet reports it until five minutes after its last pod here has ended")]
    KeyRemains,
}

/// Returns our former resources whose keys are left in the Node's status. The kubelet stops
/// reporting a resource five minutes after its plugin has stopped, but never removes the key.
pub fn leftovers(serving: &Serving, node: &NodeFacts, snapshot: &Snapshot) -> Vec<String> {
    let served = serving.families.iter().filter(|family| family.state == FamilyState::Served);
    let is_left_over = |resource: &&String| {
        snapshot.is_complete()
            && node.allocatable.get(*resource) == Some(&0)
            && serving.stored.ever_listed.contains(*resource)
            && !serving.stored.listed.contains(*resource)
            && !snapshot.registered.contains_key(*resource)
            && !serving.assigned.contains_key(*resource)
    };
    served.flat_map(|family| &family.resources).filter(is_left_over).cloned().collect()
}

/// Sets each family's `unserved_resources`. They are empty while the DeviceClasses are unknown.
pub fn explain_unserved(serving: &mut Serving, facts: &Facts) {
    let (node, is_leaving_dra) = (&facts.node, serving.is_leaving_dra);
    let classes = facts.classes.known().filter(|_| serving.mode() == Mode::Dra);
    let classes = classes.map(|classes| serving_classes(classes.iter()));
    let explain = |resource: &String| {
        let cause = class_obstacle(classes.as_ref()?.get(resource.as_str()).copied())
            .or_else(|| node.extended_resource_gate.obstacle().map(Unserved::KubeletGate))
            .or(is_leaving_dra.then_some(Unserved::LeavingDra))
            .or_else(|| count_obstacle(&node.kubelet_version, node.allocatable.get(resource)))?;
        Some((resource.clone(), cause.to_string()))
    };
    for family in &mut serving.families {
        let resources = family.resources.iter().filter(|_| family.state == FamilyState::Served);
        family.unserved_resources = resources.filter_map(explain).collect();
    }
}

/// `class` is the one that the scheduler uses for the resource, if there is any.
fn class_obstacle(class: Option<&ExtendedClass>) -> Option<Unserved> {
    match class {
        None => Some(Unserved::NoClass),
        Some(class) if class.selects_our_devices => None,
        Some(class) => Some(Unserved::ForeignClass(class.name.clone())),
    }
}

fn count_obstacle(kubelet_version: &str, allocatable: Option<&u64>) -> Option<Unserved> {
    let ignores_zero =
        Release::parse(kubelet_version).is_some_and(|release| release >= IGNORES_ZERO_COUNTS);
    match (allocatable?, ignores_zero) {
        (0, true) => None,
        (_, true) => Some(Unserved::CountRemains),
        (_, false) => Some(Unserved::KeyRemains),
    }
}

/// Keeps the node on DRA while a pod has an extended resource through DRA.
///
/// Once a device plugin has that resource, a kubelet up to 1.35 fails such a pod when it restarts.
/// A later kubelet spares the pod, but counts its request against the plugin's pods, and may fail
/// those instead.
pub fn refuse_leaving_dra(snapshot: &Snapshot) -> Option<ModeRefusal> {
    let pod = snapshot.pods.iter().find(|pod| pod.has_resource_through_dra)?;
    Some(ModeRefusal::PodNeedsDra(format!("{}/{}", pod.namespace, pod.name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_that_drops_the_classes_field_is_told_of_the_gate() {
        assert!(class_obstacle(None).unwrap().to_string().contains("DRAExtendedResource gate"));
    }

    #[test]
    fn a_count_of_zero_keeps_such_pods_away_only_before_1_35() {
        assert_eq!(count_obstacle("v1.34.3", Some(&0)), Some(Unserved::KeyRemains));
        assert_eq!(count_obstacle("v1.34.3", None), None);
        assert_eq!(count_obstacle("v1.35.0-eks-1", Some(&0)), None);
        assert_eq!(count_obstacle("v1.36.3", Some(&8)), Some(Unserved::CountRemains));
    }
}
