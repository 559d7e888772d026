//! Turns k8s-openapi's full Pod into the slim one.

use k8s_openapi::api::core::v1 as core;

use super::metadata::Metadata;
use super::pod::{
    ClaimReference, ClaimUse, Container, ExtendedResourceClaim, Pod, PodSpec, PodStatus, Resources,
};
use super::quantities::{HostRequests, QuantityTexts};

/// Lets a caller that needs the full type ask the same questions about the pod's phase, claims and
/// resources. The metadata, conditions, containers' statuses and request mappings are left out.
impl From<&core::Pod> for Pod {
    fn from(pod: &core::Pod) -> Self {
        let slim_status = |status: &core::PodStatus| PodStatus {
            phase: status.phase.clone().unwrap_or_default(),
            resource_claim_statuses: (status.resource_claim_statuses.iter().flatten())
                .map(|claim| claim_reference(&claim.name, &claim.resource_claim_name))
                .collect(),
            extended_resource_claim_status: (status.extended_resource_claim_status.as_ref()).map(
                |claim| ExtendedResourceClaim {
                    resource_claim_name: claim.resource_claim_name.clone(),
                    request_mappings: Vec::new(),
                },
            ),
            ..PodStatus::default()
        };
        Self {
            metadata: Metadata::default(),
            spec: pod.spec.as_ref().map(PodSpec::from).unwrap_or_default(),
            status: pod.status.as_ref().map(slim_status).unwrap_or_default(),
        }
    }
}

/// Ports, gates and the pod's DNS name are left out.
impl From<&core::PodSpec> for PodSpec {
    fn from(spec: &core::PodSpec) -> Self {
        let claim = |claim: &core::PodResourceClaim| {
            claim_reference(&claim.name, &claim.resource_claim_name)
        };
        Self {
            node_name: spec.node_name.clone().unwrap_or_default(),
            init_containers: spec.init_containers.iter().flatten().map(slim_container).collect(),
            containers: spec.containers.iter().map(slim_container).collect(),
            resource_claims: spec.resource_claims.iter().flatten().map(claim).collect(),
            ..Self::default()
        }
    }
}

fn claim_reference(name: &str, claim: &Option<String>) -> ClaimReference {
    ClaimReference { name: name.into(), resource_claim_name: claim.clone() }
}

fn slim_container(container: &core::Container) -> Container {
    let resources = container.resources.iter();
    let limits = resources.clone().flat_map(|resources| resources.limits.iter().flatten());
    let limits = limits.map(|(name, limit)| (name.clone(), limit.0.clone()));
    let requests = resources.clone().find_map(|resources| resources.requests.as_ref());
    let request = |name| requests.and_then(|all| all.get(name)?.0.parse().ok()).unwrap_or_default();
    let claims = resources.flat_map(|resources| resources.claims.iter().flatten());
    let claims = claims.map(|claim| ClaimUse {
        name: claim.name.clone(),
        request: claim.request.clone().unwrap_or_default(),
    });
    Container {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        restart_policy: container.restart_policy.clone().unwrap_or_default(),
        resources: Resources {
            limits: QuantityTexts(limits.collect()).into(),
            requests: HostRequests { cpu: request("cpu"), memory: request("memory") },
            claims: claims.collect(),
        },
        ports: Vec::new(),
    }
}
