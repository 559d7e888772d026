use std::collections::BTreeMap;
use std::time::Duration;

use kube::runtime::watcher::Event;
use polydra_test_support::{ApiServer, Method, Reply, Request};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::names::{Outcome, pass};
use super::*;
use crate::device_class::StoredClass;
use crate::fleet::tests::{claim, listed, slice};
use crate::testing;

const GPU: &str = "example.com/Big_gpu";
const OURS: &str = "big-gpu.example.com.polydra.dev";

fn class(name: &str, driver: &str, annotations: Value, carries: bool) -> (String, StoredClass) {
    let metadata = json!({"name": name, "resourceVersion": "7", "annotations": annotations});
    let mut spec =
        json!({"selectors": [{"cel": {"expression": format!("device.driver == '{driver}'")}}]});
    if carries {
        spec["extendedResourceName"] = GPU.into();
    }
    (name.into(), StoredClass { metadata: serde_json::from_value(metadata).unwrap(), spec })
}

fn ours(carries: bool) -> (String, StoredClass) {
    class(OURS, "polydra.dev", json!({"polydra.dev/extended-resource": GPU}), carries)
}

fn theirs() -> (String, StoredClass) {
    class("theirs", "gpu.example.com", json!({}), true)
}

/// A server that accepts every write of a StoredClass, and drops its spec while the gate is off.
fn server_with_gate(is_on: impl Fn() -> bool + Send + 'static) -> ApiServer {
    let server = ApiServer::new();
    server.hook(move |request| {
        let spec = if is_on() { request.body["spec"].clone() } else { json!({}) };
        Some(Reply::ok(json!({"metadata": {}, "spec": spec})))
    });
    server
}

/// The outcome of a pass, and each write that it asked the server to store.
async fn writes(classes: &[(String, StoredClass)], has_gate: bool) -> (Outcome, Vec<Request>) {
    let server = server_with_gate(move || has_gate);
    let classes = BTreeMap::from_iter(classes.iter().cloned());
    let outcome = pass(&testing::cluster(&server).device_classes(), &classes).await.unwrap();
    (outcome, server.requests().into_iter().filter(|request| !request.is_dry_run()).collect())
}

#[tokio::test]
async fn a_class_gets_its_name_once_the_gate_is_on_and_is_then_left_alone() {
    let (outcome, stored) = writes(&[ours(false)], false).await;
    assert_eq!((outcome, stored.len()), (Outcome::GateOff, 0));
    let (_, stored) = writes(&[ours(false)], true).await;
    let [write] = &stored[..] else { panic!("{stored:?}") };
    assert_eq!(
        (write.name.as_str(), &write.body["spec"]),
        (OURS, &json!({"extendedResourceName": GPU}))
    );
    let (outcome, stored) = writes(&[ours(true)], true).await;
    assert_eq!((outcome, stored.len()), (Outcome::Settled, 0));
}

#[tokio::test]
async fn a_name_is_never_taken_from_another_class_even_a_copy_of_ours() {
    let copy = class("copy", "polydra.dev", json!({"polydra.dev/extended-resource": GPU}), true);
    for other in [theirs(), copy] {
        let (outcome, stored) = writes(&[ours(false), other], true).await;
        assert_eq!((outcome, stored.len()), (Outcome::Settled, 0));
    }
}

#[tokio::test]
async fn the_other_class_is_touched_after_ours_has_yielded_even_by_the_next_leader() {
    let (_, stored) = writes(&[ours(true), theirs()], true).await;
    let [write] = &stored[..] else { panic!("{stored:?}") };
    assert_eq!(
        (write.name.as_str(), &write.body["spec"]),
        (OURS, &json!({"extendedResourceName": null}))
    );

    let mut annotations = write.body["metadata"]["annotations"].clone();
    annotations["polydra.dev/extended-resource"] = GPU.into();
    let (_, stored) =
        writes(&[class(OURS, "polydra.dev", annotations, false), theirs()], true).await;
    let annotated = |write: &Request| json!([write.name, write.body["metadata"]["annotations"]]);
    assert_eq!(
        Value::from_iter(stored.iter().map(annotated)),
        json!([["theirs", {"polydra.dev/touched": "7"}], [OURS, {"polydra.dev/yielding": null}]])
    );
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_comes_on_is_noticed_though_no_object_changes() {
    let turned_on = tokio::time::Instant::now() + Duration::from_secs(100);
    let server = server_with_gate(move || tokio::time::Instant::now() > turned_on);
    let (_sender, classes) = watch::channel(Some([ours(false)].into()));
    let run = names::run(testing::cluster(&server).device_classes(), classes);
    tokio::time::timeout(Duration::from_secs(135), run).await.unwrap_err();
    let is_stored = Vec::from_iter(server.requests().iter().map(|request| !request.is_dry_run()));
    assert_eq!(is_stored, [false, false, false, false, false, true]);
}

/// One node with two devices, and pods that wait for them.
struct Scenario {
    classes: Vec<(String, StoredClass)>,
    is_offered: bool,
    is_one_held: bool,
    node_status: Value,
    pods: usize,
    reason: &'static str,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            classes: vec![ours(true)],
            is_offered: true,
            is_one_held: false,
            node_status: json!({}),
            pods: 1,
            reason: "Unschedulable",
        }
    }
}

impl Scenario {
    /// The requests that the controller sends in so many seconds.
    async fn requests(self, seconds: u64) -> Vec<Request> {
        let server = ApiServer::new();
        let node = json!({"metadata": {"name": "node1"}, "status": self.node_status});
        server.insert("acceleratornodes", node);
        let cluster = testing::cluster(&server);
        let mut attributes = json!({"resourceName": {"string": GPU}});
        let offered_as = if self.is_offered { GPU } else { "" };
        attributes["extendedResourceName"] = json!({"string": offered_as});
        let devices = ["a", "b"].map(|name| json!({"name": name, "attributes": attributes}));
        let held = claim(json!([{"driver": "polydra.dev", "pool": "node1", "device": "a"}]));
        let claims = Vec::from_iter(self.is_one_held.then_some(held));
        cluster.fleet.send_replace(listed(&[slice("node1", 1, devices.into())], &claims));
        let waiting = WaitingPods::default();
        for uid in 0..self.pods {
            let container = json!({"resources": {"limits": {GPU: "1", "cpu": "1"}}});
            let pod = json!({
                "metadata": {"name": "pod", "namespace": "team", "uid": uid.to_string()},
                "spec": {"containers": [container, container]},
                "status": {"conditions": [{"type": "PodScheduled", "reason": self.reason}]},
            });
            waiting.apply(&Event::Apply(serde_json::from_value(pod).unwrap()));
        }
        let (_sender, classes) = watch::channel(Some(self.classes.into_iter().collect()));
        let run = waiting.run(cluster, classes);
        tokio::time::timeout(Duration::from_secs(seconds), run).await.unwrap_err();
        server.requests()
    }

    /// The message of each event that it sends in five minutes.
    async fn events(self) -> Vec<String> {
        let events =
            self.requests(300).await.into_iter().filter(|request| request.resource == "events");
        events.map(|event| event.body["message"].as_str().unwrap().to_owned()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_pod_is_told_the_cause_and_the_command_once() {
    const MIGRATE: &str = "polydra migrate --to device-plugin node1";
    const FOLLOW: &str = "kubectl describe acceleratornode node1";
    let with_classes = |classes| Scenario { classes, is_offered: false, ..Scenario::default() };
    let with_status = |node_status| Scenario { node_status, ..Scenario::default() };
    let lingering = json!({"families": [{"unservedResources": {GPU: "the kubelet reports it"}}]});
    for (scenario, cause, command) in [
        (with_classes(vec![ours(false)]), "which is off in this cluster", MIGRATE),
        (with_classes(vec![]), "and there is none", MIGRATE),
        (
            with_classes(vec![ours(false), theirs()]),
            "another driver's DeviceClass, theirs",
            MIGRATE,
        ),
        (with_classes(vec![ours(true)]), "DRAExtendedResource in the kubelet", MIGRATE),
        (with_status(json!({"migrating": true})), "a change of mode", FOLLOW),
        (with_status(lingering), "a change of mode", FOLLOW),
    ] {
        let events = scenario.events().await;
        let [message] = &events[..] else { panic!("{cause}: {events:?}") };
        assert!(message.contains(GPU) && message.contains(cause), "{message}");
        assert!(message.ends_with(command), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_waits_for_something_else_is_told_nothing() {
    let unserved = || Scenario { is_offered: false, ..Scenario::default() };
    for scenario in [
        Scenario::default(),
        Scenario { is_one_held: true, ..unserved() },
        Scenario { reason: "SchedulingGated", ..unserved() },
    ] {
        assert_eq!(scenario.events().await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_costs_a_bounded_number_of_calls() {
    assert_eq!(Scenario { pods: 0, ..Scenario::default() }.requests(3600).await.len(), 0);
    let requests = Scenario { pods: 250, ..Scenario::default() }.requests(3600).await;
    assert_eq!(Vec::from_iter(requests.iter().map(|request| &request.method)), [Method::GET]);
    let unserved = || Scenario { pods: 250, is_offered: false, ..Scenario::default() };
    assert_eq!(unserved().requests(15).await.len(), 100);
    assert_eq!(unserved().requests(3600).await.len(), 250);
}
