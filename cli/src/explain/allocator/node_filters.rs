//! The node filters that we model: cordons, taints, the node selector and required node affinity.

use k8s_openapi::api::core::v1::PodSpec;
use polydra_kubernetes::objects::Taint;
use polydra_kubernetes::selector::Match;

use crate::explain::inventory::NodeState;

/// Why a pod may not use a node.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Exclusion {
    #[error("claim {claim} is allocated on another node")]
    AllocatedElsewhere { claim: String },
    #[error("the node is cordoned")]
    Cordoned,
    #[error("the node lacks the label {key}={value}")]
    MissingLabel { key: String, value: String },
    #[error("the node does not match the pod's node affinity")]
    Affinity,
    #[error("the pod does not tolerate the node's taint {0}")]
    Taint(Taint),
    #[error("the node has too few {resource}")]
    TooFew { resource: String },
}

/// The first filter that keeps the pod off the node.
pub fn exclusion(pod: &PodSpec, node: &NodeState) -> Option<Exclusion> {
    let tolerations = pod.tolerations.as_deref().unwrap_or_default();
    let cordon = || Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        value: String::new(),
        effect: "NoSchedule".into(),
        time_added: None,
    };
    if node.object.spec.unschedulable && cordon().repels(tolerations) {
        return Some(Exclusion::Cordoned);
    }
    if let Some((key, value)) = node.labels().missing_label(pod) {
        return Some(Exclusion::MissingLabel { key: key.clone(), value: value.clone() });
    }
    if node.labels().matches_affinity(pod) != Match::Yes {
        return Some(Exclusion::Affinity);
    }
    let taint = node.object.spec.taints.iter().find(|taint| taint.repels(tolerations))?;
    Some(Exclusion::Taint(taint.clone()))
}
