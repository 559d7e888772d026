//! Chooses the pods to evict for a driver upgrade. The rules are those of `kubectl drain`, which
//! the vendors' operators follow too.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use polydra_kubernetes::objects;
use polydra_model::VendorStack;

use crate::args::EvictionRules;

/// Identifies a ResourceClaim.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimName {
    pub namespace: String,
    pub name: String,
}

/// What to do about the pods that use a family's driver.
#[derive(Debug, PartialEq)]
pub enum Plan<'a> {
    Evict(Vec<&'a Pod>),
    /// Evict none. Like an operator, we evict no pod unless every user of the driver may go.
    Blocked(Vec<Blocker>),
}

/// A pod that holds up an upgrade.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{pod} ({reason})")]
pub struct Blocker {
    /// As `namespace/name`.
    pub pod: String,
    pub reason: BlockReason,
}

/// Why a pod is not evicted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlockReason {
    #[error("driverUpgrade.evict is off")]
    EvictionOff,
    #[error("it would come back to this node")]
    WouldReturn,
    #[error("it has no controller; see driverUpgrade.force")]
    NoController,
    #[error("it has an emptyDir; see driverUpgrade.deleteEmptyDir")]
    HasEmptyDir,
    /// The request failed with this message, for example because of a disruption budget.
    #[error("{0}")]
    EvictionFailed(String),
}

/// Plans the evictions. `pods` are the node's pods that have not ended, and `claims` are those that
/// hold the family's devices.
pub fn plan<'a>(
    rules: &EvictionRules,
    pods: &'a [Pod],
    claims: &BTreeSet<ClaimName>,
    stack: &VendorStack,
) -> Plan<'a> {
    let staying = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let (with_claims, others): (Vec<_>, Vec<_>) = staying.partition(|pod| uses_any(pod, claims));
    if with_claims.is_empty() {
        return Plan::Evict(Vec::new());
    }
    let blocker = |pod: &Pod, reason| Blocker { pod: qualified_name(pod), reason };
    if !rules.evict {
        let blockers = with_claims.iter().map(|pod| blocker(pod, BlockReason::EvictionOff));
        return Plan::Blocked(blockers.collect());
    }
    let of_plugin = others.iter().filter(|pod| uses_vendor_resource(pod, stack));
    let blockers: Vec<_> = (with_claims.iter().chain(of_plugin))
        .filter_map(|pod| Some(blocker(pod, reason_to_spare(rules, pod)?)))
        .collect();
    if blockers.is_empty() { Plan::Evict(with_claims) } else { Plan::Blocked(blockers) }
}

/// Returns `namespace/name`.
pub fn qualified_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

fn reason_to_spare(rules: &EvictionRules, pod: &Pod) -> Option<BlockReason> {
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    match controller.map(|owner| owner.kind.as_str()) {
        Some("DaemonSet" | "Node") => Some(BlockReason::WouldReturn),
        None if !rules.force => Some(BlockReason::NoController),
        _ if !rules.delete_empty_dir && volumes.any(|volume| volume.empty_dir.is_some()) => {
            Some(BlockReason::HasEmptyDir)
        }
        _ => None,
    }
}

fn uses_any(pod: &Pod, claims: &BTreeSet<ClaimName>) -> bool {
    let namespace = pod.namespace().unwrap_or_default();
    objects::Pod::from(pod)
        .all_claims()
        .any(|name| claims.contains(&ClaimName { namespace: namespace.clone(), name: name.into() }))
}

/// Returns whether the pod asks for one of the vendor's extended resources. The operator evicts
/// such a pod itself.
fn uses_vendor_resource(pod: &Pod, stack: &VendorStack) -> bool {
    let containers = objects::Pod::from(pod).spec.containers;
    let mut limits = containers.iter().flat_map(|container| container.resources.limits.iter());
    limits.any(|(resource, _)| stack.has_resource(resource))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const DEFAULT: EvictionRules =
        EvictionRules { evict: true, force: false, delete_empty_dir: false };

    fn pod(name: &str, controller: Option<&str>, mut spec: Value) -> Pod {
        let owners = Vec::from_iter(controller.map(|kind| {
            json!({"apiVersion": "v1", "kind": kind, "name": "a", "uid": "a", "controller": true})
        }));
        let metadata = json!({"namespace": "ml", "name": name, "ownerReferences": owners});
        spec.as_object_mut().unwrap().entry("containers").or_insert(json!([]));
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn with_claim(claim: &str) -> Value {
        json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]})
    }

    fn outcome(rules: &EvictionRules, pods: &[Pod]) -> String {
        let stack = VendorStack { resources: &["acme.com/gpu"], ..VendorStack::EMPTY };
        let claim = ClaimName { namespace: "ml".into(), name: "held".into() };
        match plan(rules, pods, &[claim].into(), &stack) {
            Plan::Evict(pods) => {
                format!("evict {}", Vec::from_iter(pods.into_iter().map(qualified_name)).join(" "))
            }
            Plan::Blocked(blockers) => {
                Vec::from_iter(blockers.iter().map(Blocker::to_string)).join(", ")
            }
        }
    }

    #[test]
    fn only_the_holders_of_the_familys_claims_are_evicted() {
        let mut pods = ["held", "other", "held", "other"]
            .map(|claim| pod(claim, Some("Job"), with_claim(claim)));
        pods[2].metadata.namespace = Some("elsewhere".into());
        let generated =
            json!({"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "held"}]});
        pods[3].metadata.name = Some("templated".into());
        pods[3].status = serde_json::from_value(generated).unwrap();
        assert_eq!(outcome(&DEFAULT, &pods), "evict ml/held ml/templated");
    }

    #[test]
    fn one_pod_that_the_operator_would_spare_spares_them_all() {
        let mut with_scratch = with_claim("held");
        with_scratch["volumes"] = json!([{"name": "shm", "emptyDir": {}}]);
        let of_plugin =
            json!({"containers": [{"name": "a", "resources": {"limits": {"acme.com/gpu": "1"}}}]});
        let anything = EvictionRules { force: true, delete_empty_dir: true, ..DEFAULT };
        for (second, reason, with_both_flags) in [
            (pod("b", None, with_claim("held")), "ml/b (it has no controller", "evict ml/a ml/b"),
            (pod("b", Some("Job"), with_scratch), "ml/b (it has an emptyDir", "evict ml/a ml/b"),
            (pod("b", None, of_plugin), "ml/b (it has no controller", "evict ml/a"),
            (
                pod("b", Some("DaemonSet"), with_claim("held")),
                "ml/b (it would come back",
                "ml/b (it would come back to this node)",
            ),
        ] {
            let pods = [pod("a", Some("Job"), with_claim("held")), second];
            assert!(outcome(&DEFAULT, &pods).starts_with(reason), "{reason}");
            assert_eq!(outcome(&anything, &pods), with_both_flags);
        }
        let (off, pods) = (
            EvictionRules { evict: false, ..DEFAULT },
            [pod("a", Some("Job"), with_claim("held"))],
        );
        assert_eq!(outcome(&off, &pods), "ml/a (driverUpgrade.evict is off)");
    }
}
