//! Which pods are one job.

use std::collections::BTreeMap;
use std::fmt;

use polydra_kubernetes::names::digest;
use polydra_kubernetes::objects::Metadata;

/// The label or annotation that names a pod's job. An empty value makes the pod a job of its own.
pub const JOB: &str = "polydra.dev/job";

/// The `apiVersion` and kind of each object whose pods are one job.
pub const JOB_OWNERS: [(&str, &str); 8] = [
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
/// The label that Kubernetes gives each pod of a Job, with the Job's UID as its value.
const JOB_UID: &str = "batch.kubernetes.io/controller-uid";
const ALONE: &str = "pod";
const NAMED: &str = "job";

/// Tells a job from the others of its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId {
    /// The kind of the job's owner, or a word for a job that has none.
    pub kind: &'static str,
    /// The name of the owner, of the job or of its one pod.
    pub name: String,
    /// Tells the job from others of the same kind and name.
    instance: String,
}

impl JobId {
    /// The job that a pod belongs to.
    pub fn of(pod: &Metadata) -> Self {
        let id = |kind, name: &str, instance: &str| Self {
            kind,
            name: name.into(),
            instance: instance.into(),
        };
        let alone = || id(ALONE, &pod.name, &pod.uid);
        if let Some(name) = setting(&pod.annotations, &pod.labels, JOB) {
            return if name.is_empty() { alone() } else { id(NAMED, name, "") };
        }
        let labelled = OPERATOR_LABELS.into_iter().find_map(|(label, kind)| {
            let group = pod.labels.get(GROUP_INDEX).map_or("", String::as_str);
            Some(id(kind, pod.labels.get(label)?, group))
        });
        let owned = || {
            let owner = pod.controller()?;
            let mut known = JOB_OWNERS.into_iter();
            let (_, kind) = known.find(|known| *known == (&*owner.api_version, &*owner.kind))?;
            Some(id(kind, &owner.name, &owner.uid))
        };
        labelled.or_else(owned).unwrap_or_else(alone)
    }

    /// Whether the job is one pod that belongs to no other.
    pub fn is_one_pod(&self) -> bool {
        self.kind == ALONE
    }

    /// Whether the job is only a name on its pods, which one run after another may have.
    pub fn is_named(&self) -> bool {
        self.kind == NAMED
    }

    /// Tells the job from every other in the cluster, and can be a label's value. It is so long
    /// that no tenant can find a job with the digest of another tenant's.
    pub fn digest(&self, namespace: &str) -> String {
        let Self { kind, name, instance } = self;
        digest(&serde_json::json!([namespace, kind, name, instance]).to_string(), 16)
    }

    /// A label selector that all of the job's pods match, and perhaps other pods too. `pod` is one
    /// of the job's. The selector is empty, and so matches every pod, if no label marks the job.
    pub fn label_selector(&self, pod: &Metadata) -> String {
        let mut labels = OPERATOR_LABELS.into_iter().chain([(JOB_UID, "Job")]);
        let label = labels.find(|(_, kind)| *kind == self.kind).map(|(label, _)| label);
        let selector = |label| Some(format!("{label}={}", pod.labels.get(label)?));
        label.and_then(selector).unwrap_or_default()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// A pod's setting. It may be an annotation or a label, because some charts let users add only one
/// of them.
pub fn setting<'a>(
    annotations: &'a BTreeMap<String, String>,
    labels: &'a BTreeMap<String, String>,
    key: &str,
) -> Option<&'a str> {
    annotations.get(key).or(labels.get(key)).map(|value| value.trim())
}
