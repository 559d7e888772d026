use std::time::Duration;

use polydra_test_support::ApiServer;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::*;
use crate::testing;

const POD: &str = "team/pod";

struct World {
    server: ApiServer,
    nominations: Nominations,
}

/// A claim for [`POD`], whose device has these conditions in its status.
fn claim(conditions: Value) -> Value {
    let mut entry = json!({"driver": "polydra.dev", "pool": "node", "device": "half"});
    let mut result = entry.clone();
    result["bindingConditions"] = json!(["Ready"]);
    result["bindingFailureConditions"] = json!(["Failed"]);
    entry["conditions"] = conditions;
    json!({
        "metadata": {"namespace": "team", "name": "claim", "uid": "claim"},
        "status": {
            "allocation": {"devices": {"results": [result]}},
            "reservedFor": [{"resource": "pods", "name": "pod", "uid": "uid"}],
            "devices": [entry],
        },
    })
}

fn unanswered() -> Value {
    claim(json!([]))
}

fn answered(condition: &str, status: &str) -> Value {
    claim(json!([{"type": condition, "status": status}]))
}

fn watched(claim: Value) -> WatchedClaim {
    serde_json::from_value(claim).unwrap()
}

impl World {
    fn with(claim: Value) -> Self {
        let server = ApiServer::new();
        let metadata = json!({"namespace": "team", "name": "pod", "uid": "uid"});
        server.insert("pods", json!({"metadata": metadata, "spec": {"containers": []}}));
        let mut nominations = Nominations::new(&testing::cluster(&server));
        nominations.apply_claim(&Event::Apply(watched(claim)));
        Self { server, nominations }
    }

    /// Returns the methods of the requests that were made in that time.
    async fn run_for(&mut self, seconds: f64) -> Vec<String> {
        let work = async {
            while self.nominations.finish_one().await.is_some() {}
            std::future::pending::<()>().await;
        };
        timeout(Duration::from_secs_f64(seconds), work).await.unwrap_err();
        self.server.take_requests().iter().map(|request| request.method.to_string()).collect()
    }

    fn nominated(&self) -> Value {
        self.server.get("pods", POD).unwrap()["status"]["nominatedNodeName"].clone()
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_nominated_after_two_seconds_and_again_if_that_is_undone() {
    for claim in [unanswered(), answered("Ready", "False")] {
        let mut world = World::with(claim.clone());
        assert!(world.run_for(1.5).await.is_empty());
        // A change that does not matter must not put the nomination off.
        world.nominations.apply_claim(&Event::Apply(watched(claim)));
        assert_eq!(world.run_for(1.0).await, ["GET", "PATCH"]);
        assert_eq!(world.nominated(), "node");
        for undone in [Value::Null, "other".into()] {
            world.server.merge("pods", POD, &json!({"status": {"nominatedNodeName": undone}}));
            world.run_for(33.0).await;
            assert_eq!(world.nominated(), "node");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_stops_waiting_for_our_agent_costs_no_request_and_is_forgotten() {
    let changed = |field: &str, value: Value| {
        let mut claim = unanswered();
        claim["status"]["allocation"]["devices"]["results"][0][field] = value;
        vec![Event::Apply(watched(claim))]
    };
    for events in [
        vec![Event::Apply(watched(answered("Ready", "True")))],
        vec![Event::Apply(watched(answered("Failed", "True")))],
        changed("driver", "other.test".into()),
        changed("bindingConditions", json!([])),
        vec![Event::Delete(watched(unanswered()))],
        vec![Event::Init, Event::InitDone],
    ] {
        let mut world = World::with(unanswered());
        world.run_for(1.0).await;
        events.iter().for_each(|event| world.nominations.apply_claim(event));
        assert!(world.run_for(100.0).await.is_empty());
        assert!(world.nominations.pending.is_empty() && world.nominations.attempts.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_nominated_bound_deleted_or_replaced_is_left_alone() {
    for (change, reads) in [
        (json!({"status": {"nominatedNodeName": "node"}}), 2),
        (json!({"spec": {"nodeName": "node"}}), 1),
        (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), 1),
        (json!({"metadata": {"uid": "successor"}}), 1),
    ] {
        let mut world = World::with(unanswered());
        world.server.merge("pods", POD, &change);
        assert_eq!(world.run_for(10.0).await, vec!["GET"; reads], "{change}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_bound_between_the_read_and_the_write_is_not_nominated() {
    let mut world = World::with(unanswered());
    let scheduler = world.server.replica();
    world.server.hook(move |request| {
        if request.subresource == "status" {
            scheduler.merge("pods", POD, &json!({"spec": {"nodeName": "node"}}));
        }
        None
    });
    assert_eq!(world.run_for(100.0).await, ["GET", "PATCH", "GET"]);
    assert_eq!(world.nominated(), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn the_work_outlasts_a_failed_write_and_a_new_list() {
    let mut world = World::with(unanswered());
    let failure = world.server.fail(500, |request| request.subresource == "status");
    world.run_for(3.0).await;
    assert_eq!(world.nominated(), Value::Null);
    world.server.remove_hook(failure);
    for event in [Event::Init, Event::InitApply(watched(unanswered())), Event::InitDone] {
        world.nominations.apply_claim(&event);
    }
    world.run_for(4.0).await;
    assert_eq!(world.nominated(), "node");
}
