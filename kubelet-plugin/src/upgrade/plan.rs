//! Which pods to evict for a driver upgrade, by the rules of `kubectl drain`, which operators follow.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use polydra_model::VendorStack;

use crate::args::EvictionRules;

/// Each by its namespace and name.
pub type Claims = BTreeSet<(String, String)>;

#[derive(Debug, PartialEq)]
pub enum Plan<'a> {
    Evict(Vec<&'a Pod>),
    /// An operator evicts no pod unless it may evict them all. Each entry names a pod and the reason.
    Blocked(Vec<String>),
}

impl EvictionRules {
    /// `pods` are those of the node that have not ended, and `claims` hold the family's devices.
    pub fn plan<'a>(&self, pods: &'a [Pod], claims: &Claims, stack: &VendorStack) -> Plan<'a> {
        let staying = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let (ours, others): (Vec<_>, Vec<_>) = staying.partition(|pod| has_any(pod, claims));
        if ours.is_empty() {
            return Plan::Evict(ours);
        }
        if !self.evict {
            let blocker = |pod: &&Pod| format!("{} (driverUpgrade.evict is off)", name(pod));
            return Plan::Blocked(ours.iter().map(blocker).collect());
        }
        let users = ours.iter().chain(others.iter().filter(|pod| asks_plugin(pod, stack)));
        let blocker = |pod: &&Pod| Some(format!("{} ({})", name(pod), self.reason_to_spare(pod)?));
        let blockers: Vec<_> = users.filter_map(blocker).collect();
        if blockers.is_empty() { Plan::Evict(ours) } else { Plan::Blocked(blockers) }
    }

    fn reason_to_spare(&self, pod: &Pod) -> Option<&'static str> {
        let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        match controller.map(|owner| owner.kind.as_str()) {
            Some("DaemonSet" | "Node") => Some("it would come back to this node"),
            None if !self.force => Some("it has no controller; see driverUpgrade.force"),
            _ if !self.delete_empty_dir && volumes.any(|volume| volume.empty_dir.is_some()) => {
                Some("it has an emptyDir; see driverUpgrade.deleteEmptyDir")
            }
            _ => None,
        }
    }
}

pub fn name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

fn has_any(pod: &Pod, claims: &Claims) -> bool {
    let (spec, status) = (pod.spec.as_ref(), pod.status.as_ref());
    let named = spec.into_iter().flat_map(|spec| spec.resource_claims.iter().flatten());
    let generated =
        status.into_iter().flat_map(|status| status.resource_claim_statuses.iter().flatten());
    let for_resources = status.and_then(|status| status.extended_resource_claim_status.as_ref());
    named
        .filter_map(|claim| claim.resource_claim_name.as_ref())
        .chain(generated.filter_map(|claim| claim.resource_claim_name.as_ref()))
        .chain(for_resources.map(|claim| &claim.resource_claim_name))
        .any(|claim| claims.contains(&(pod.namespace().unwrap_or_default(), claim.clone())))
}

/// The operator evicts such a pod itself.
fn asks_plugin(pod: &Pod, stack: &VendorStack) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let limits = containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref());
    limits.flatten().any(|(resource, _)| stack.has_resource(resource))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const DEFAULT: EvictionRules =
        EvictionRules { evict: true, force: false, delete_empty_dir: false };

    fn pod(name: &str, controller: Option<&str>, mut spec: Value) -> Pod {
        let owner = |kind| json!({"apiVersion": "v1", "kind": kind, "name": "a", "uid": "a", "controller": true});
        let metadata = json!({"namespace": "ml", "name": name, "ownerReferences": Vec::from_iter(controller.map(owner))});
        spec.as_object_mut().unwrap().entry("containers").or_insert(json!([]));
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn with_claim(claim: &str) -> Value {
        json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]})
    }

    fn outcome(rules: &EvictionRules, pods: &[Pod]) -> String {
        let stack = VendorStack { resources: &["acme.com/gpu"], ..VendorStack::EMPTY };
        match rules.plan(pods, &[("ml".into(), "held".into())].into(), &stack) {
            Plan::Evict(pods) => {
                format!("evict {}", Vec::from_iter(pods.into_iter().map(name)).join(" "))
            }
            Plan::Blocked(blockers) => blockers.join(", "),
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
