//! Pods, as users of devices.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::metadata::{Condition, HasMetadata, Metadata, readiness};
use super::quantities::{HostRequests, Quantities};
use crate::slim;

/// The field selector for pods that have not ended.
pub const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

slim! {
    /// A Pod: the devices that it asks for, and how far it has come.
    struct Pod {
        /// The pod's metadata.
        metadata: Metadata,
        /// What it asks for.
        spec: PodSpec,
        /// What the scheduler and the kubelet report.
        status: PodStatus,
    }

    /// A Pod's `spec`.
    struct PodSpec {
        /// Empty until the pod is bound to a node.
        node_name: String,
        /// The containers that start first, one after another. Sidecars are among them.
        init_containers: Vec<Container>,
        /// The containers that run together.
        containers: Vec<Container>,
        /// The claims that its containers may use.
        resource_claims: Vec<ClaimReference>,
        /// While it has any, the scheduler leaves the pod alone.
        scheduling_gates: Vec<SchedulingGate>,
        /// The first part of the pod's DNS name, if it has one.
        hostname: String,
        /// The headless Service that the pod's DNS name is in.
        subdomain: String,
    }

    /// An entry of `spec.schedulingGates`.
    struct SchedulingGate {
        /// Says who will remove the gate.
        name: String,
    }

    /// A container or an init container.
    struct Container {
        /// Unique within the pod.
        name: String,
        /// The image as the manifest names it.
        image: String,
        /// `Always` makes an init container a sidecar.
        restart_policy: String,
        /// Its limits and claims.
        resources: Resources,
        /// The ports that it declares.
        ports: Vec<ContainerPort>,
    }

    /// A container's `resources`. An extended resource's request always equals its limit.
    struct Resources {
        /// The limit of each resource.
        limits: Quantities,
        /// What the scheduler sets aside for it on its node.
        requests: HostRequests,
        /// The pod's claims that this container uses.
        claims: Vec<ClaimUse>,
    }

    /// A container's use of one of its pod's claims.
    struct ClaimUse {
        /// What the pod calls the claim.
        name: String,
        /// The one request of the claim that the container uses, or empty for all of them.
        request: String,
    }

    /// A port that a container declares.
    struct ContainerPort {
        /// May be empty.
        name: String,
        /// The port's number in the pod's network.
        container_port: u16,
    }

    /// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`.
    struct ClaimReference {
        /// What the pod calls the claim.
        name: String,
        /// The ResourceClaim. In the spec, `None` means that it is to be made from a template; in
        /// the status, that none was needed.
        resource_claim_name: Option<String>,
    }

    /// A Pod's `status`.
    struct PodStatus {
        /// Such as `Pending` or `Succeeded`.
        phase: String,
        /// When the kubelet admitted the pod.
        start_time: Option<Time>,
        /// The pod's conditions.
        conditions: Vec<Condition>,
        /// The state of each init container.
        init_container_statuses: Vec<ContainerStatus>,
        /// The state of each container.
        container_statuses: Vec<ContainerStatus>,
        /// The claims that were made for it from templates.
        resource_claim_statuses: Vec<ClaimReference>,
        /// The claim that the scheduler made for its extended resources, if DRA serves them.
        extended_resource_claim_status: Option<ExtendedResourceClaim>,
    }

    /// The claim that the scheduler made for a pod's extended resources.
    struct ExtendedResourceClaim {
        /// The ResourceClaim's name.
        resource_claim_name: String,
        /// Which container each request is for.
        request_mappings: Vec<RequestMapping>,
    }

    /// Ties a request of the scheduler's claim to a container.
    struct RequestMapping {
        /// The container that asked for the extended resource.
        container_name: String,
        /// The request that stands for it.
        request_name: String,
    }

    /// What the kubelet reports of one container.
    struct ContainerStatus {
        /// The container's name.
        name: String,
        /// The image that it runs, with its digest. Empty until the image has been pulled.
        #[serde(rename = "imageID")]
        image_id: String,
        /// Its present state.
        state: ContainerState,
        /// How its previous run ended, if it has been restarted.
        last_state: ContainerState,
    }

    /// A container's state. While it is waiting, both fields are `None`.
    struct ContainerState {
        /// Set while it runs.
        running: Option<ContainerRun>,
        /// Set once it has ended, or has failed to start.
        terminated: Option<ContainerRun>,
    }

    /// One run of a container.
    struct ContainerRun {
        /// When it began. The kubelet gives the year 1970 for a container that failed to start.
        started_at: Option<Time>,
    }
}

impl HasMetadata for Pod {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Pod {
    /// Whether it has been given a node.
    pub fn is_bound(&self) -> bool {
        !self.spec.node_name.is_empty()
    }

    /// Whether its `Ready` condition is true.
    pub fn is_ready(&self) -> bool {
        readiness(&self.status.conditions) == Some(true)
    }

    /// Whether it has succeeded or failed, and so will start no container again.
    pub fn has_ended(&self) -> bool {
        is_final_phase(&self.status.phase)
    }

    /// Whether the scheduler has tried it and found no node.
    pub fn is_unschedulable(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        !self.is_bound() && conditions.any(|condition| condition.reason == "Unschedulable")
    }

    /// The ResourceClaims that it names, and those that were made for it from templates.
    pub fn declared_claims(&self) -> impl Iterator<Item = &str> {
        let references =
            self.spec.resource_claims.iter().chain(&self.status.resource_claim_statuses);
        references.filter_map(|reference| reference.resource_claim_name.as_deref())
    }

    /// Its declared claims, and the one that the scheduler made for its extended resources.
    pub fn all_claims(&self) -> impl Iterator<Item = &str> {
        let extended = self.status.extended_resource_claim_status.iter();
        self.declared_claims().chain(extended.map(|claim| claim.resource_claim_name.as_str()))
    }
}

impl PodSpec {
    /// The most that the containers request at one time, by the rule of
    /// [`extended_resources`](Self::extended_resources).
    pub fn host_requests(&self) -> HostRequests {
        let (mut running, mut most) = <(HostRequests, HostRequests)>::default();
        for (container, keeps_running) in self.in_starting_order() {
            let HostRequests { cpu, memory } = container.resources.requests;
            let (cpu, memory) = (running.cpu + cpu, running.memory + memory);
            if keeps_running {
                running = HostRequests { cpu, memory };
            }
            most = HostRequests { cpu: most.cpu.max(cpu), memory: most.memory.max(memory) };
        }
        most
    }

    /// Each container, and whether it goes on running beside those that follow it.
    fn in_starting_order(&self) -> impl Iterator<Item = (&Container, bool)> {
        let init_containers = (self.init_containers.iter())
            .map(|container| (container, container.restart_policy == "Always"));
        init_containers.chain(self.containers.iter().map(|container| (container, true)))
    }

    /// The most that the pod holds of each extended resource at one time, as the scheduler counts
    /// it. Containers and sidecars add up. Any other init container runs only beside the sidecars
    /// before it.
    pub fn extended_resources(&self) -> BTreeMap<&str, u64> {
        let (mut running, mut most) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
        for (container, keeps_running) in self.in_starting_order() {
            for (name, count) in container.extended_resources() {
                let held = running.entry(name).or_default();
                let with_container = held.saturating_add(count);
                if keeps_running {
                    *held = with_container;
                }
                let most = most.entry(name).or_default();
                *most = with_container.max(*most);
            }
        }
        most
    }
}

impl Container {
    /// Each extended resource that it asks for, with a count above zero.
    pub fn extended_resources(&self) -> impl Iterator<Item = (&str, u64)> {
        let limits = self.resources.limits.iter().filter(|(name, _)| is_extended_resource(name));
        let counts = limits.map(|(name, limit)| (name.as_str(), limit.to_u64().unwrap_or(0)));
        counts.filter(|(_, count)| *count > 0)
    }
}

/// Every DeviceClass is also an extended resource, whose name is the class's after this prefix.
pub const CLASS_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// Whether a pod in this phase will start no container again.
pub fn is_final_phase(phase: &str) -> bool {
    matches!(phase, "Succeeded" | "Failed")
}

fn is_extended_resource(name: &str) -> bool {
    name.starts_with(CLASS_RESOURCE_PREFIX)
        || (name.contains('/') && !name.contains("kubernetes.io/"))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1 as core;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_init_container_counts_only_while_it_runs() {
        let container = |count: &str, policy| {
            let limits = json!({"a/b": count, "cpu": "1", "kubernetes.io/x": "1", "a/zero": "0"});
            json!({"restartPolicy": policy, "resources": {"limits": limits}})
        };
        for (init_containers, total) in [
            (json!([container("1", "")]), 2),
            (json!([container("1", "Always")]), 3),
            (json!([container("1", "Always"), container("4", "")]), 5),
            (json!([container("4", ""), container("1", "Always")]), 4),
        ] {
            let containers = [container("1", ""), container("1", "")];
            let spec = json!({"initContainers": init_containers, "containers": containers});
            let slim: PodSpec = serde_json::from_value(spec.clone()).unwrap();
            let full: core::PodSpec = serde_json::from_value(spec).unwrap();
            assert_eq!(slim.extended_resources(), [("a/b", total)].into());
            assert_eq!(PodSpec::from(&full).extended_resources(), slim.extended_resources());
        }
    }

    #[test]
    fn a_pod_has_claims_of_three_origins() {
        let pod = json!({
            "spec": {"resourceClaims": [
                {"name": "a", "resourceClaimName": "named"},
                {"name": "b", "resourceClaimTemplateName": "template"},
            ]},
            "status": {
                "resourceClaimStatuses": [{"name": "b", "resourceClaimName": "made"}],
                "extendedResourceClaimStatus": {"resourceClaimName": "extended"},
            },
        });
        let pod: Pod = serde_json::from_value(pod).unwrap();
        assert_eq!(Vec::from_iter(pod.declared_claims()), ["named", "made"]);
        assert_eq!(Vec::from_iter(pod.all_claims()), ["named", "made", "extended"]);
    }
}
