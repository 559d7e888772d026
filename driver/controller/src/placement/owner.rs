//! Which pods are one job, and how many of them its owner will run at once.

use std::collections::BTreeMap;
use std::fmt;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use polydra_api::placement::{JOB, REQUEST_PREFIX, class_of_resource};
use polydra_kubernetes::ApiError;
use polydra_kubernetes::objects::Metadata;
use serde_json::Value;

/// The `apiVersion` and kind of each owner that the chart lets the controller read.
const READABLE: [(&str, &str); 8] = [
    ("batch/v1", "Job"),
    ("apps/v1", "StatefulSet"),
    ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
    ("ray.io/v1", "RayCluster"),
    ("kubeflow.org/v2beta1", "MPIJob"),
    ("kubeflow.org/v1", "MPIJob"),
    ("kubeflow.org/v1", "PyTorchJob"),
];

/// The labels by which operators mark a job's pods, which they make through several Jobs or
/// StatefulSets, each with the kind of the object that it names.
const OPERATOR_LABELS: [(&str, &str); 4] = [
    ("jobset.sigs.k8s.io/jobset-name", "JobSet"),
    ("leaderworkerset.sigs.k8s.io/name", "LeaderWorkerSet"),
    ("ray.io/cluster", "RayCluster"),
    ("training.kubeflow.org/job-name", "training job"),
];
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const ALONE: &str = "pod";
const NAMED: &str = "job";

/// What the pods of one job have in common. Pods that ask for different classes are placed apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobKey {
    pub namespace: String,
    pub class: String,
    kind: &'static str,
    name: String,
    /// Tells the job from others of the same kind and name.
    instance: String,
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
    let key = |kind, name: &str, instance: &str| JobKey {
        namespace: pod.namespace.clone(),
        class: requested_classes(&pod.annotations).next().unwrap_or_default(),
        kind,
        name: name.into(),
        instance: instance.into(),
    };
    let alone = || (key(ALONE, &pod.name, &pod.uid), None);
    if let Some(name) = pod.annotations.get(JOB).or(pod.labels.get(JOB)) {
        return if name.is_empty() { alone() } else { (key(NAMED, name, ""), None) };
    }
    let controller = pod.controller().and_then(|owner| {
        let is_wanted =
            |version: &str, kind: &str| version == owner.api_version && kind == owner.kind;
        Some((Owner::new(is_wanted, &owner.name)?, &owner.uid))
    });
    let mut labelled = OPERATOR_LABELS.into_iter();
    match (labelled.find_map(|(label, kind)| Some((kind, pod.labels.get(label)?))), controller) {
        (Some((kind, name)), controller) => {
            // One label serves all of Kubeflow's kinds, so there only the pod's owner has the kind.
            let named = controller.map(|(owner, _)| owner).filter(|owner| owner.name == *name);
            let group = pod.labels.get(GROUP_INDEX).map_or("", String::as_str);
            (key(kind, name, group), Owner::new(|_, known| known == kind, name).or(named))
        }
        (None, Some((owner, uid))) => (key(owner.kind, &owner.name, uid), Some(owner)),
        (None, None) => alone(),
    }
}

impl JobKey {
    /// Whether the job is one pod that belongs to no other.
    pub fn is_one_pod(&self) -> bool {
        self.kind == ALONE
    }

    /// Whether the job is only a name on its pods, which one run after another may have.
    pub fn is_named(&self) -> bool {
        self.kind == NAMED
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

impl Owner {
    /// A tenant writes the name, and it becomes part of a URL, so one that no object can have gives
    /// `None`.
    fn new(is_wanted: impl Fn(&str, &str) -> bool, name: &str) -> Option<Self> {
        let (api_version, kind) = READABLE.into_iter().find(|(api, kind)| is_wanted(api, kind))?;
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

/// Whether a pod template asks for the class, by a limit or by an annotation.
fn asks(template: &Value, class: &str) -> bool {
    let containers = ["/spec/initContainers", "/spec/containers"].into_iter();
    let containers = containers.filter_map(|path| template.pointer(path)?.as_array()).flatten();
    let limits = containers.filter_map(|one| one.pointer("/resources/limits")?.as_object());
    let annotations = template.pointer("/metadata/annotations").cloned().unwrap_or_default();
    let annotations = serde_json::from_value(annotations).unwrap_or_default();
    limits.flatten().any(|(resource, _)| class_of_resource(resource) == Some(class))
        || requested_classes(&annotations).any(|requested| requested == class)
}

fn requested_classes(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    let requests = annotations.iter().filter(|(key, _)| key.starts_with(REQUEST_PREFIX));
    requests.filter_map(|(_, request)| {
        let request: Value = serde_json::from_str(request).ok()?;
        Some(request.get("acceleratorClass")?.as_str()?.to_owned())
    })
}
