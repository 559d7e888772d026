//! A job's owner, and how many of the job's pods it will run at once.

use std::collections::BTreeMap;
use std::fmt;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use polydra_api::placement::{
    JOB_OWNERS, JobId, MARKER_TEMPLATE, REQUEST_PREFIX, class_of_resource,
};
use polydra_kubernetes::ApiError;
use polydra_kubernetes::objects::Metadata;
use serde_json::Value;

/// What the pods of one job have in common. Pods that ask for different classes are placed apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobKey {
    pub namespace: String,
    pub class: String,
    pub id: JobId,
}

/// The object that says how many pods a job has.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    api_version: &'static str,
    kind: &'static str,
    name: String,
}

/// A pod's job, and the job's owner if that can be read.
pub fn job_of(pod: &Metadata) -> (JobKey, Option<Owner>) {
    let id = JobId::of(pod);
    let of_kind = || Owner::new(|_, kind| kind == id.kind, &id.name);
    let controller = pod.controller().filter(|owner| owner.name == id.name).and_then(|owner| {
        Owner::new(|version, kind| version == owner.api_version && kind == owner.kind, &owner.name)
    });
    // The pod's controller knows the owner's version. It also has the kind that the one label for
    // all of Kubeflow's kinds lacks.
    let owner = match controller {
        _ if id.is_one_pod() || id.is_named() => None,
        Some(controller) if controller.kind == id.kind => Some(controller),
        controller => of_kind().or(controller),
    };
    let class = requested_classes(&pod.annotations).next().unwrap_or_default();
    (JobKey { namespace: pod.namespace.clone(), class, id }, owner)
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}

impl Owner {
    /// A tenant writes the name, and it becomes part of a URL, so one that no object can have gives
    /// `None`.
    fn new(is_wanted: impl Fn(&str, &str) -> bool, name: &str) -> Option<Self> {
        let (api_version, kind) =
            JOB_OWNERS.into_iter().find(|(api, kind)| is_wanted(api, kind))?;
        let is_name = name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-".contains(letter));
        is_name.then(|| Self { api_version, kind, name: name.into() })
    }

    /// How many of the job's pods run at once. `None` if the owner is gone or does not say.
    pub async fn size(&self, client: Client, job: &JobKey) -> Result<Option<u32>, ApiError> {
        let (group, version) = self.api_version.split_once('/').unwrap_or_default();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.kind));
        let api = Api::<DynamicObject>::namespaced_with(client, &job.namespace, &resource);
        match api.get(&self.name).await.map_err(ApiError::from) {
            Ok(object) => Ok(size(self.kind, &object.data, &job.class)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Counts the pods of an owner that ask for the class.
pub(super) fn size(kind: &str, owner: &Value, class: &str) -> Option<u32> {
    let number = |of: &Value, path: &str| of.pointer(path).and_then(Value::as_u64).unwrap_or(1);
    let if_asks = |of: &Value, template: &str, pods: u64| {
        if of.pointer(template).is_some_and(|template| asks(template, class)) { pods } else { 0 }
    };
    let parallel = |job: &Value| {
        let done = job.pointer("/status/succeeded").and_then(Value::as_u64).unwrap_or(0);
        let completions = job.pointer("/spec/completions").and_then(Value::as_u64);
        let left = completions.map_or(u64::MAX, |all| all.saturating_sub(done));
        number(job, "/spec/parallelism").min(left)
    };
    let list = |path: &str| owner.pointer(path).and_then(Value::as_array).into_iter().flatten();
    let roles: Vec<u64> = match kind {
        "Job" => vec![parallel(owner)],
        "StatefulSet" => vec![number(owner, "/spec/replicas")],
        "JobSet" => Vec::from_iter(list("/spec/replicatedJobs").map(|job| {
            let pods = job.get("template").map_or(1, parallel);
            if_asks(job, "/template/spec/template", pods.saturating_mul(number(job, "/replicas")))
        })),
        "LeaderWorkerSet" => {
            let group = owner.pointer("/spec/leaderWorkerTemplate")?;
            let leader =
                group.get("leaderTemplate").map_or("/workerTemplate", |_| "/leaderTemplate");
            let workers = number(group, "/size").saturating_sub(1);
            vec![if_asks(group, leader, 1), if_asks(group, "/workerTemplate", workers)]
        }
        "RayCluster" => {
            let workers = list("/spec/workerGroupSpecs").map(|group| {
                let pods = number(group, "/replicas").saturating_mul(number(group, "/numOfHosts"));
                if_asks(group, "/template", pods)
            });
            workers.chain([if_asks(owner, "/spec/headGroupSpec/template", 1)]).collect()
        }
        _ => {
            let mut fields = owner.get("spec")?.as_object()?.iter();
            let (_, roles) = fields.find(|(name, _)| name.ends_with("ReplicaSpecs"))?;
            let roles = roles.as_object()?.values();
            roles.map(|role| if_asks(role, "/template", number(role, "/replicas"))).collect()
        }
    };
    let pods = roles.into_iter().fold(0, u64::saturating_add);
    (pods > 0).then(|| pods.try_into().unwrap_or(u32::MAX))
}

/// Whether a pod template asks for the class, by a limit or by a claim that is ours to make. An
/// annotation alone is not enough, since some operators copy annotations to all of a job's pods.
fn asks(template: &Value, class: &str) -> bool {
    let containers = ["/spec/initContainers", "/spec/containers"].into_iter();
    let containers = containers.filter_map(|path| template.pointer(path)?.as_array()).flatten();
    let limits = containers.filter_map(|one| one.pointer("/resources/limits")?.as_object());
    let annotations = template.pointer("/metadata/annotations").cloned().unwrap_or_default();
    let annotations = serde_json::from_value(annotations).unwrap_or_default();
    let claims = template.pointer("/spec/resourceClaims").and_then(Value::as_array);
    let is_ours = |claim: &Value| {
        claim.get("resourceClaimTemplateName").is_some_and(|name| name == MARKER_TEMPLATE)
    };
    limits.flatten().any(|(resource, _)| class_of_resource(resource) == Some(class))
        || (claims.into_iter().flatten().any(is_ours)
            && requested_classes(&annotations).any(|requested| requested == class))
}

fn requested_classes(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    let requests = annotations.iter().filter(|(key, _)| key.starts_with(REQUEST_PREFIX));
    requests.filter_map(|(_, request)| {
        let request: Value = serde_json::from_str(request).ok()?;
        Some(request.get("acceleratorClass")?.as_str()?.to_owned())
    })
}
