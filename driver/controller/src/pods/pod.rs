//! What the controller reads of a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    ContainerState, PodExtendedResourceClaimStatus, PodResourceClaim, PodResourceClaimStatus,
    ResourceRequirements,
};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use polydra_slices::whole_number;
use serde::Deserialize;

pub const PLACEHOLDER: &str = "BY-ACCELERATOR";

pub type Object = kube::core::Object<Spec, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    node_name: String,
    init_containers: Vec<ContainerSpec>,
    containers: Vec<ContainerSpec>,
    resource_claims: Vec<PodResourceClaim>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerSpec {
    name: String,
    image: String,
    resources: ResourceRequirements,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    phase: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    resource_claim_statuses: Vec<PodResourceClaimStatus>,
    extended_resource_claim_status: Option<PodExtendedResourceClaimStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    reason: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    #[serde(rename = "imageID")]
    image_id: String,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub owner: String,
    pub node: String,
    pub has_ended: bool,
    pub containers: Vec<Container>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Container {
    pub name: String,
    /// The field of the spec that lists it, and its place there.
    pub place: (&'static str, usize),
    pub image: String,
    /// Its annotation.
    pub choices: Option<String>,
    pub uses: Vec<Use>,
    pub run: Option<Run>,
}

/// A claim, or one request of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Use {
    pub claim: String,
    pub request: Option<String>,
    pub source: Source,
}

/// Where a pod's claim comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Named,
    Template,
    /// The scheduler made it for an extended resource.
    Extended,
}

#[derive(Debug, PartialEq)]
pub struct Run {
    pub started: Timestamp,
    pub image_id: String,
}

impl Pod {
    /// `None` if it neither has a claim nor waits for an image.
    pub fn read(mut object: Object) -> Option<Self> {
        let (status, spec) = (object.status.take().unwrap_or_default(), &object.spec);
        let lists = [("initContainers", &spec.init_containers), ("containers", &spec.containers)];
        let containers = lists.into_iter().flat_map(|(field, list)| {
            list.iter().enumerate().map(move |(index, own)| ((field, index), own))
        });
        let containers = containers.map(|(place, own)| Container {
            name: own.name.clone(),
            place,
            image: own.image.clone(),
            choices: object.annotations().get(&Container::annotation(&own.name)).cloned(),
            uses: uses(own, spec, &status),
            run: run(&own.name, &status),
        });
        // A new leader may keep every pod at once, until it is recorded.
        let mut containers: Vec<_> = containers.collect();
        containers.shrink_to_fit();
        let owner = object.owner_references().iter().find(|owner| owner.controller == Some(true));
        let matters = containers.iter().any(|own| !own.uses.is_empty() || own.image == PLACEHOLDER);
        matters.then(|| Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            owner: owner.map(|owner| format!("{}/{}", owner.kind, owner.name)).unwrap_or_default(),
            node: spec.node_name.clone(),
            has_ended: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            containers,
        })
    }

    /// Enough of an object for an event.
    pub fn reference_to(object: &Object) -> Self {
        Self {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Enough of it for an event.
    pub fn reference(&self) -> Self {
        let Self { namespace, name, uid, .. } = self;
        Self {
            namespace: namespace.clone(),
            name: name.clone(),
            uid: uid.clone(),
            ..Self::default()
        }
    }
}

impl Container {
    pub fn annotation(name: &str) -> String {
        format!("image.polydra.dev/{name}")
    }
}

pub fn is_bound(object: &Object) -> bool {
    !object.spec.node_name.is_empty()
}

/// How many of each extended resource a pod asks for, if the scheduler has found it no node.
pub fn awaited_resources(object: &Object) -> BTreeMap<String, u64> {
    let mut awaited = BTreeMap::<String, u64>::new();
    let mut conditions = object.status.iter().flat_map(|status| &status.conditions);
    if is_bound(object) || !conditions.any(|condition| condition.reason == "Unschedulable") {
        return awaited;
    }
    // Containers run together, and an init container runs alone.
    let together = object.spec.containers.iter().map(|container| (container, true));
    let alone = object.spec.init_containers.iter().map(|container| (container, false));
    for (container, adds) in together.chain(alone) {
        let limits = container.resources.limits.iter().flatten();
        for (name, quantity) in limits.filter(|(name, _)| name.contains('/')) {
            let Some(count) = whole_number(&quantity.0).filter(|count| *count > 0) else {
                continue;
            };
            let most = awaited.entry(name.clone()).or_default();
            *most = if adds { most.saturating_add(count) } else { count.max(*most) };
        }
    }
    awaited
}

/// A claim that has yet to be made from its template has an empty name.
fn uses(container: &ContainerSpec, spec: &Spec, status: &Status) -> Vec<Use> {
    let listed = container.resources.claims.iter().flatten().filter_map(|used| {
        let source = spec.resource_claims.iter().find(|source| source.name == used.name)?;
        let made = status.resource_claim_statuses.iter().find(|made| made.name == used.name);
        let claim = match made {
            Some(made) => made.resource_claim_name.clone()?,
            None => source.resource_claim_name.clone().unwrap_or_default(),
        };
        let request = used.request.clone().filter(|name| !name.is_empty());
        let is_named = source.resource_claim_name.is_some();
        Some(Use {
            claim,
            request,
            source: if is_named { Source::Named } else { Source::Template },
        })
    });
    let extended = status.extended_resource_claim_status.iter().flat_map(|made| {
        let own = made.request_mappings.iter().filter(|own| own.container_name == container.name);
        own.map(|own| Use {
            claim: made.resource_claim_name.clone(),
            request: Some(own.request_name.clone()),
            source: Source::Extended,
        })
    });
    let mut uses: Vec<_> = listed.chain(extended).collect();
    uses.shrink_to_fit();
    uses
}

fn run(container: &str, status: &Status) -> Option<Run> {
    let mut all = status.init_container_statuses.iter().chain(&status.container_statuses);
    let own = all.find(|own| own.name == container && !own.image_id.is_empty())?;
    let started = |state: &ContainerState| {
        let running = state.running.as_ref().and_then(|state| state.started_at.as_ref());
        let time =
            running.or(state.terminated.as_ref().and_then(|state| state.started_at.as_ref()));
        // One that failed to start is said to have started in 1970.
        time.map(|time| time.0).filter(|time| *time > Timestamp::UNIX_EPOCH)
    };
    let started = started(&own.state).or_else(|| started(&own.last_state))?;
    Some(Run { started, image_id: own.image_id.clone() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(status: Value) -> Option<Pod> {
        let spec = json!({"initContainers": [{"name": "a"}], "containers": [{"name": "b"}]});
        Pod::read(
            serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status}))
                .unwrap(),
        )
    }

    #[test]
    fn an_extended_resource_is_a_claim_and_only_a_container_that_started_has_run() {
        assert_eq!(read(json!({})), None);
        let ended = |time| json!({"terminated": {"exitCode": 1, "startedAt": time}});
        let pod = read(json!({
            "extendedResourceClaimStatus": {"resourceClaimName": "made", "requestMappings": [
                {"containerName": "b", "requestName": "r", "resourceName": "a.test/b"},
            ]},
            "initContainerStatuses": [{"name": "a", "imageID": "i", "state": ended("1970-01-01T00:00:00Z")}],
            "containerStatuses": [{"name": "b", "imageID": "i", "state": {"waiting": {}}, "lastState": ended("2026-01-01T00:00:00Z")}],
        }));
        let [a, b] = &pod.unwrap().containers[..] else { unreachable!() };
        assert_eq!((a.uses.len(), &a.run), (0, &None));
        assert_eq!(
            b.uses,
            [Use { claim: "made".into(), request: Some("r".into()), source: Source::Extended }]
        );
        assert_eq!(b.run.as_ref().unwrap().started.to_string(), "2026-01-01T00:00:00Z");
    }
}
