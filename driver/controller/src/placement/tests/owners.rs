//! Which pods are one job, and how many an owner will run.

use polydra_kubernetes::objects::Metadata;

use super::super::owner::{job_of, size};
use super::*;

#[test]
fn an_operators_label_or_ours_comes_before_the_pods_owner() {
    let of = |name: &str, (api_version, kind): (&str, &str), labels: Value| {
        let owner = json!({
            "apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true,
        });
        let metadata =
            json!({"name": name, "uid": name, "labels": labels, "ownerReferences": [owner]});
        job_of(&serde_json::from_value::<Metadata>(metadata).unwrap())
    };
    let (job, set) = (("batch/v1", "Job"), ("apps/v1", "StatefulSet"));
    let group = |index| {
        json!({
            "leaderworkerset.sigs.k8s.io/name": "llm",
            "leaderworkerset.sigs.k8s.io/group-index": index,
        })
    };
    for (owner, labels, expected, is_readable) in [
        (job, json!({}), "Job a", true),
        (set, json!({}), "StatefulSet a", true),
        (("apps/v1", "ReplicaSet"), json!({}), "pod a", false),
        (("example.com/v1", "Job"), json!({}), "pod a", false),
        (job, json!({"polydra.dev/job": ""}), "pod a", false),
        (job, json!({"polydra.dev/job": "mine", "ray.io/cluster": "r"}), "job mine", false),
        (job, json!({"jobset.sigs.k8s.io/jobset-name": "all"}), "JobSet all", true),
        (set, group("0"), "LeaderWorkerSet llm", true),
        (job, json!({"ray.io/cluster": "../r"}), "RayCluster ../r", false),
        (job, json!({"training.kubeflow.org/job-name": "m"}), "training job m", false),
        (
            ("kubeflow.org/v2beta1", "MPIJob"),
            json!({"training.kubeflow.org/job-name": "a"}),
            "training job a",
            true,
        ),
    ] {
        let (key, owner) = of("a", owner, labels);
        assert_eq!((key.to_string().as_str(), owner.is_some()), (expected, is_readable));
    }
    assert_eq!(of("leader", set, group("0")).0, of("worker", set, group("0")).0);
    assert_ne!(of("leader", set, group("0")).0, of("leader", set, group("1")).0);
}

#[test]
fn only_the_pods_that_ask_for_the_class_are_counted() {
    let limited =
        |name: &str| json!({"spec": {"containers": [{"resources": {"limits": {name: 1}}}]}});
    let (asks, other) = (limited("class.polydra.dev/big.gpu"), limited("class.polydra.dev/small"));
    let annotated = pod("", "a", 1);
    let replicated = |replicas, template: &Value| {
        let job = json!({"spec": {"parallelism": 3, "template": template}});
        json!({"replicas": replicas, "template": job})
    };
    let led = json!({"size": 3, "leaderTemplate": other, "workerTemplate": asks});
    let role = |replicas, template: &Value| json!({"replicas": replicas, "template": template});
    let slices = json!({"replicas": 2, "numOfHosts": 4, "template": asks});
    let only_annotated = json!({"metadata": annotated["metadata"]});
    let workers = [slices, role(1, &annotated), role(5, &only_annotated)];
    for (kind, spec, expected) in [
        ("Job", json!({}), Some(1)),
        ("Job", json!({"parallelism": 8, "completions": 6}), Some(4)),
        ("StatefulSet", json!({"replicas": 0}), None),
        (
            "JobSet",
            json!({"replicatedJobs": [replicated(2, &asks), replicated(1, &other)]}),
            Some(6),
        ),
        (
            "LeaderWorkerSet",
            json!({"leaderWorkerTemplate": {"size": 3, "workerTemplate": asks}}),
            Some(3),
        ),
        ("LeaderWorkerSet", json!({"leaderWorkerTemplate": led}), Some(2)),
        (
            "RayCluster",
            json!({"headGroupSpec": role(1, &other), "workerGroupSpecs": workers}),
            Some(9),
        ),
        (
            "MPIJob",
            json!({"mpiReplicaSpecs": {"Launcher": role(1, &other), "Worker": role(4, &asks)}}),
            Some(4),
        ),
    ] {
        let owner = json!({"spec": spec, "status": {"succeeded": 2}});
        assert_eq!(size(kind, &owner, "big"), expected, "{kind}: {owner}");
    }
}
