use polydra_kubernetes::ApiVersion;
use polydra_test_support::ApiServer;
use serde_json::json;

use super::*;

/// A namespace with pods of the Job `train`, and the class `big`, which has two runtimes.
struct Scene {
    server: ApiServer,
    families: Families,
}

impl Scene {
    fn new() -> Self {
        let server = ApiServer::new();
        let status = json!({"runtimes": ["a", "b"]});
        let class = json!({"metadata": {"name": "big"}, "spec": {}, "status": status});
        server.insert("acceleratorclasses", class);
        Self { server, families: Families::new(&Default::default()) }
    }

    /// Adds a bound pod, whose claim has a device of the family with this position.
    fn add(&self, name: &str, family: usize, phase: &str) {
        let owner = json!({
            "apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "job",
            "controller": true,
        });
        self.server.insert(
            "pods",
            json!({
                "metadata": {
                    "namespace": "team", "name": name, "uid": name, "ownerReferences": [owner],
                    "labels": {"batch.kubernetes.io/controller-uid": "job"},
                },
                "spec": {"nodeName": name},
                "status": {"phase": phase, "resourceClaimStatuses": [{"resourceClaimName": name}]},
            }),
        );
        let device = format!("{}-0", self.families.iter().nth(family).unwrap().name());
        let results = json!([{"driver": DRIVER, "request": "gpu", "device": device}]);
        self.server.insert(
            "resourceclaims",
            json!({
                "metadata": {"namespace": "team", "name": name},
                "spec": {"devices": {"requests": [{"name": "gpu", "deviceClassName": "big"}]}},
                "status": {
                    "allocation": {"devices": {"results": results}},
                    "reservedFor": [{"resource": "pods", "name": name}],
                },
            }),
        );
    }

    async fn check(&self, name: &str) -> Result<(), PeerError> {
        let claim = self.server.get("resourceclaims", &format!("team/{name}")).unwrap();
        let claim: ResourceClaim = serde_json::from_value(claim).unwrap();
        let api = ResourceApi::new(self.server.client("polydra"), ApiVersion::V1);
        check_peers(&api, &claim, &self.families).await
    }

    /// The peer that the pod is refused for, if any.
    async fn refused_for(&self, name: &str) -> Option<String> {
        match self.check(name).await {
            Ok(()) => None,
            Err(PeerError::Split { peer, .. }) => Some(peer),
            Err(error) => panic!("{error}"),
        }
    }
}

#[tokio::test]
async fn a_pod_is_refused_though_the_peer_that_came_first_has_yet_to_start() {
    let scene = Scene::new();
    scene.add("second", 0, "Pending");
    assert_eq!(scene.refused_for("second").await, None);
    scene.add("first", 1, "Pending");
    assert_eq!(scene.refused_for("first").await.unwrap(), "second");
}

#[tokio::test]
async fn a_refused_pod_keeps_out_no_pod_that_agrees_with_those_that_run() {
    let scene = Scene::new();
    scene.add("running", 0, "Running");
    scene.add("stray", 1, "Pending");
    scene.add("other-stray", 1, "Pending");
    scene.add("late", 0, "Pending");
    assert_eq!(scene.refused_for("late").await, None);
    assert_eq!(scene.refused_for("stray").await.unwrap(), "running");
}

#[tokio::test]
async fn a_pod_may_differ_from_one_that_is_gone_is_of_another_job_or_asked_for_other_devices() {
    let selecting = json!([{
        "name": "gpu", "deviceClassName": "big", "selectors": [{"cel": {"expression": "true"}}],
    }]);
    let changes: [(&str, &str, Value); 5] = [
        ("pods", "team/peer", json!({"status": {"phase": "Failed"}})),
        ("pods", "team/peer", json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})),
        ("pods", "team/peer", json!({"metadata": {"labels": {JOB: "other"}}})),
        ("pods", "team/new", json!({"metadata": {"annotations": {JOB: ""}}})),
        ("resourceclaims", "team/new", json!({"spec": {"devices": {"requests": selecting}}})),
    ];
    for (resource, name, change) in changes {
        let scene = Scene::new();
        scene.add("peer", 0, "Running");
        scene.add("new", 1, "Pending");
        assert_eq!(scene.refused_for("new").await.unwrap(), "peer");
        scene.server.merge(resource, name, &change);
        assert_eq!(scene.refused_for("new").await, None, "{change}");
    }
}

#[tokio::test]
async fn a_class_of_one_runtime_costs_one_request_and_a_placed_claim_none() {
    let scene = Scene::new();
    scene.add("only", 0, "Pending");
    scene.server.merge("acceleratorclasses", "big", &json!({"status": {"runtimes": ["a"]}}));
    scene.check("only").await.unwrap();
    assert_eq!(scene.server.take_requests().len(), 1);
    let placed = json!({"metadata": {"labels": {GATE: "only"}}});
    scene.server.merge("resourceclaims", "team/only", &placed);
    scene.check("only").await.unwrap();
    assert_eq!(scene.server.take_requests().len(), 0);
}

#[tokio::test]
async fn peers_that_cannot_be_read_are_not_taken_to_agree() {
    for resource in ["pods", "resourceclaims"] {
        let scene = Scene::new();
        scene.add("peer", 0, "Running");
        scene.add("new", 0, "Pending");
        let unreadable = ["acceleratorclasses", resource];
        scene.server.fail(500, move |request| unreadable.contains(&&*request.resource));
        assert!(matches!(scene.check("new").await, Err(PeerError::Api(_))), "{resource}");
    }
}
