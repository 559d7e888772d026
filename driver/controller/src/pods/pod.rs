//! What the leader keeps of a pod.

use k8s_openapi::jiff::Timestamp;
use polydra_api::placement::{IMAGE_PLACEHOLDER, Placement};
use polydra_kubernetes::PodReference;
use polydra_kubernetes::objects::{self, ContainerState, Pod, PodStatus};

/// A pod that uses a claim or waits for an image. A new leader may keep every such pod of the
/// cluster at once, until each is recorded, so its lists have no spare room.
#[derive(Debug, Default, PartialEq)]
pub struct TrackedPod {
    pub reference: PodReference,
    /// The pod's controller, as `KIND/NAME`, or empty.
    pub owner: String,
    pub node: String,
    /// Why its job got its hardware. It is empty unless the controller placed the pod.
    pub placement: String,
    pub has_ended: bool,
    /// The init containers, and then the others.
    pub containers: Vec<Container>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Container {
    pub name: String,
    /// The field of the pod's spec that lists it: `initContainers` or `containers`.
    pub list: &'static str,
    /// Its position in that list.
    pub index: usize,
    pub image: String,
    /// The value of its [image annotation](Self::annotation), if the pod has that.
    pub image_choices: Option<String>,
    pub claims: Vec<UsedClaim>,
    /// `None` until it has started.
    pub run: Option<Run>,
}

/// A container's use of a claim.
#[derive(Clone, Debug, PartialEq)]
pub struct UsedClaim {
    /// The ResourceClaim's name. It is empty while the claim has yet to be made from its template.
    pub claim: String,
    /// The one request that the container uses, or `None` for all of them.
    pub request: Option<String>,
    pub origin: ClaimOrigin,
}

/// Where a pod's claim comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClaimOrigin {
    /// The pod names a claim that exists apart from it.
    Named,
    /// Kubernetes made the claim for this pod, from a template.
    Template,
    /// The scheduler made the claim for the pod's extended resources.
    Extended,
}

/// A container's latest start.
#[derive(Debug, PartialEq)]
pub struct Run {
    pub started: Timestamp,
    /// The image that it ran, with its digest.
    pub image_id: String,
}

impl TrackedPod {
    /// `None` if the pod neither uses a claim nor waits for an image.
    pub fn of(pod: &Pod) -> Option<Self> {
        let Pod { metadata, spec, status } = pod;
        let mut containers = Vec::with_capacity(spec.init_containers.len() + spec.containers.len());
        let lists = [("initContainers", &spec.init_containers), ("containers", &spec.containers)];
        for (list, listed) in lists {
            containers.extend(listed.iter().enumerate().map(|(index, container)| {
                let annotation = Container::annotation(&container.name);
                Container {
                    name: container.name.clone(),
                    list,
                    index,
                    image: container.image.clone(),
                    image_choices: metadata.annotations.get(&annotation).cloned(),
                    claims: used_claims(container, pod),
                    run: latest_run(&container.name, status),
                }
            }));
        }
        let matters = (containers.iter())
            .any(|container| !container.claims.is_empty() || container.waits_for_image());
        matters.then(|| Self {
            reference: metadata.into(),
            owner: (metadata.controller())
                .map(|owner| format!("{}/{}", owner.kind, owner.name))
                .unwrap_or_default(),
            node: spec.node_name.clone(),
            placement: Placement::of(&metadata.annotations).unwrap_or_default().reason,
            has_ended: pod.has_ended(),
            containers,
        })
    }
}

impl Container {
    /// The key of the pod's annotation that lists the images for the container of this name.
    pub fn annotation(name: &str) -> String {
        format!("image.polydra.dev/{name}")
    }

    pub fn waits_for_image(&self) -> bool {
        self.image == IMAGE_PLACEHOLDER
    }
}

fn used_claims(container: &objects::Container, Pod { spec, status, .. }: &Pod) -> Vec<UsedClaim> {
    let declared = container.resources.claims.iter().filter_map(|used| {
        let in_spec = spec.resource_claims.iter().find(|claim| claim.name == used.name)?;
        let generated = status.resource_claim_statuses.iter().find(|claim| claim.name == used.name);
        let claim = match generated {
            Some(generated) => generated.resource_claim_name.clone()?,
            None => in_spec.resource_claim_name.clone().unwrap_or_default(),
        };
        let origin = match in_spec.resource_claim_name {
            Some(_) => ClaimOrigin::Named,
            None => ClaimOrigin::Template,
        };
        let request = Some(used.request.clone()).filter(|name| !name.is_empty());
        Some(UsedClaim { claim, request, origin })
    });
    let extended = status.extended_resource_claim_status.iter().flat_map(|claim| {
        let mappings = claim.request_mappings.iter();
        mappings.filter(|mapping| mapping.container_name == container.name).map(|mapping| {
            UsedClaim {
                claim: claim.resource_claim_name.clone(),
                request: Some(mapping.request_name.clone()),
                origin: ClaimOrigin::Extended,
            }
        })
    });
    let mut claims = Vec::from_iter(declared.chain(extended));
    claims.shrink_to_fit();
    claims
}

fn latest_run(container: &str, pod: &PodStatus) -> Option<Run> {
    let mut statuses = pod.init_container_statuses.iter().chain(&pod.container_statuses);
    let status = statuses.find(|status| status.name == container && !status.image_id.is_empty())?;
    let started = start_time(&status.state).or_else(|| start_time(&status.last_state))?;
    Some(Run { started, image_id: status.image_id.clone() })
}

fn start_time(state: &ContainerState) -> Option<Timestamp> {
    let mut runs = state.running.iter().chain(&state.terminated);
    let started = runs.find_map(|run| run.started_at.as_ref())?.0;
    // The kubelet says that a container which failed to start did so in 1970.
    (started > Timestamp::UNIX_EPOCH).then_some(started)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn tracked(status: Value) -> Option<TrackedPod> {
        let spec = json!({"initContainers": [{"name": "a"}], "containers": [{"name": "b"}]});
        TrackedPod::of(&serde_json::from_value(json!({"spec": spec, "status": status})).unwrap())
    }

    #[test]
    fn an_extended_resource_is_a_claim_and_only_a_container_that_started_has_run() {
        assert_eq!(tracked(json!({})), None);
        let ended = |time| json!({"terminated": {"exitCode": 1, "startedAt": time}});
        let pod = tracked(json!({
            "extendedResourceClaimStatus": {"resourceClaimName": "made", "requestMappings": [
                {"containerName": "b", "requestName": "r", "resourceName": "a.test/b"},
            ]},
            "initContainerStatuses": [
                {"name": "a", "imageID": "i", "state": ended("1970-01-01T00:00:00Z")},
            ],
            "containerStatuses": [{
                "name": "b", "imageID": "i",
                "state": {"waiting": {}}, "lastState": ended("2026-01-01T00:00:00Z"),
            }],
        }));
        let [failed, restarting] = &pod.unwrap().containers[..] else { unreachable!() };
        assert_eq!((failed.claims.len(), &failed.run), (0, &None));
        let (claim, request) = ("made".into(), Some("r".into()));
        assert_eq!(
            restarting.claims,
            [UsedClaim { claim, request, origin: ClaimOrigin::Extended }]
        );
        assert_eq!(restarting.run.as_ref().unwrap().started.to_string(), "2026-01-01T00:00:00Z");
    }
}
