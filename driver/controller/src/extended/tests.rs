use std::collections::BTreeMap;
use std::time::Duration;

use kube::runtime::watcher::Event;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::names::{Outcome, pass};
use super::*;
use crate::classes::DeviceClass;
use crate::fleet::tests::{claim, listed, slice};
use crate::mock::{self, Call};

const GPU: &str = "example.com/Big_gpu";
const OURS: &str = "big-gpu.example.com.polydra.dev";

fn class(name: &str, driver: &str, annotations: Value, carries: bool) -> (String, DeviceClass) {
    let metadata = json!({"name": name, "resourceVersion": "7", "annotations": annotations});
    let mut spec =
        json!({"selectors": [{"cel": {"expression": format!("device.driver == '{driver}'")}}]});
    if carries {
        spec["extendedResourceName"] = GPU.into();
    }
    (name.into(), DeviceClass { metadata: serde_json::from_value(metadata).unwrap(), spec })
}

fn ours(carries: bool) -> (String, DeviceClass) {
    class(OURS, "polydra.dev", json!({"polydra.dev/extended-resource": GPU}), carries)
}

fn theirs() -> (String, DeviceClass) {
    class("theirs", "gpu.example.com", json!({}), true)
}

/// The outcome of a pass, and each write that it asked the server to store.
async fn writes(classes: &[(String, DeviceClass)], has_gate: bool) -> (Outcome, Vec<Call>) {
    let (cluster, calls) = mock::cluster(move |call| {
        (
            200,
            json!({"metadata": {}, "spec": if has_gate { call.body["spec"].clone() } else { json!({}) }}),
        )
    });
    let classes = BTreeMap::from_iter(classes.iter().cloned());
    let outcome = pass(&cluster.all("DeviceClass"), &classes).await.unwrap();
    (outcome, calls.take().into_iter().filter(|call| !call.is_dry_run()).collect())
}

#[tokio::test]
async fn a_class_gets_its_name_once_the_gate_is_on_and_is_then_left_alone() {
    let (outcome, stored) = writes(&[ours(false)], false).await;
    assert_eq!((outcome, stored.len()), (Outcome::GateOff, 0));
    let (_, stored) = writes(&[ours(false)], true).await;
    let [write] = &stored[..] else { panic!("{stored:?}") };
    assert_eq!((write.name(), &write.body["spec"]), (OURS, &json!({"extendedResourceName": GPU})));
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
async fn the_survivor_is_touched_after_ours_has_yielded_even_by_the_next_leader() {
    let (_, stored) = writes(&[ours(true), theirs()], true).await;
    let [write] = &stored[..] else { panic!("{stored:?}") };
    assert_eq!((write.name(), &write.body["spec"]), (OURS, &json!({"extendedResourceName": null})));

    let mut annotations = write.body["metadata"]["annotations"].clone();
    annotations["polydra.dev/extended-resource"] = GPU.into();
    let (_, stored) =
        writes(&[class(OURS, "polydra.dev", annotations, false), theirs()], true).await;
    let annotated = |call: &Call| json!([call.name(), call.body["metadata"]["annotations"]]);
    assert_eq!(
        Value::from_iter(stored.iter().map(annotated)),
        json!([["theirs", {"polydra.dev/touched": "7"}], [OURS, {"polydra.dev/yielding": null}]])
    );
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_comes_on_is_noticed_though_no_object_changes() {
    let turned_on = tokio::time::Instant::now() + Duration::from_secs(100);
    let (cluster, calls) = mock::cluster(move |call| {
        let is_on = tokio::time::Instant::now() > turned_on;
        (
            200,
            json!({"metadata": {}, "spec": if is_on { call.body["spec"].clone() } else { json!({}) }}),
        )
    });
    let (_sender, classes) = watch::channel(Some([ours(false)].into()));
    let run = names::run(cluster.all("DeviceClass"), classes);
    tokio::time::timeout(Duration::from_secs(135), run).await.unwrap_err();
    let is_stored = Vec::from_iter(calls.take().iter().map(|call| !call.is_dry_run()));
    assert_eq!(is_stored, [false, false, false, false, false, true]);
}

/// One node with two devices, and pods that wait for them.
struct Scene {
    classes: Vec<(String, DeviceClass)>,
    is_offered: bool,
    is_one_held: bool,
    node_status: Value,
    pods: usize,
    reason: &'static str,
}

impl Default for Scene {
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

impl Scene {
    /// The API calls of so many seconds.
    async fn calls(self, seconds: u64) -> Vec<Call> {
        let status = json!({"metadata": {}, "status": self.node_status});
        let (cluster, calls) = mock::cluster(move |call| match call.name() {
            "events" => (201, call.body.clone()),
            _ => (200, status.clone()),
        });
        let mut attributes = json!({"resourceName": {"string": GPU}});
        let offered_as = if self.is_offered { GPU } else { "" };
        attributes["extendedResourceName"] = json!({"string": offered_as});
        let devices = ["a", "b"].map(|name| json!({"name": name, "attributes": attributes}));
        let held = claim(json!([{"driver": "polydra.dev", "pool": "node1", "device": "a"}]));
        let claims = Vec::from_iter(self.is_one_held.then_some(held));
        cluster.fleet.send_replace(listed(&[slice("node1", 1, devices.into())], &claims));
        let waiting = Waiting::default();
        for uid in 0..self.pods {
            let container = json!({"resources": {"limits": {GPU: "1", "cpu": "1"}}});
            let pod = json!({
                "metadata": {"name": "pod", "namespace": "team", "uid": uid.to_string()},
                "spec": {"containers": [container, container]},
                "status": {"conditions": [{"type": "PodScheduled", "reason": self.reason}]},
            });
            waiting.see(&Event::Apply(serde_json::from_value(pod).unwrap()));
        }
        let (_sender, classes) = watch::channel(Some(self.classes.into_iter().collect()));
        let run = waiting.run(cluster, classes);
        tokio::time::timeout(Duration::from_secs(seconds), run).await.unwrap_err();
        calls.take()
    }

    /// The messages of the events of five minutes.
    async fn events(self) -> Vec<String> {
        let events = self.calls(300).await.into_iter().filter(|call| call.name() == "events");
        events.map(|event| event.body["message"].as_str().unwrap().to_owned()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_pod_is_told_the_cause_and_the_command_once() {
    const MIGRATE: &str = "polydra migrate --to device-plugin node1";
    const FOLLOW: &str = "kubectl describe acceleratornode node1";
    let with_classes = |classes| Scene { classes, is_offered: false, ..Scene::default() };
    let with_status = |node_status| Scene { node_status, ..Scene::default() };
    let lingering = json!({"families": [{"unservedResources": {GPU: "the kubelet reports it"}}]});
    for (scene, cause, command) in [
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
        let events = scene.events().await;
        let [message] = &events[..] else { panic!("{cause}: {events:?}") };
        assert!(message.contains(GPU) && message.contains(cause), "{message}");
        assert!(message.ends_with(command), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_waits_for_something_else_is_told_nothing() {
    let unserved = || Scene { is_offered: false, ..Scene::default() };
    for scene in [
        Scene::default(),
        Scene { is_one_held: true, ..unserved() },
        Scene { reason: "SchedulingGated", ..unserved() },
    ] {
        assert_eq!(scene.events().await, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_costs_a_bounded_number_of_calls() {
    assert_eq!(Scene { pods: 0, ..Scene::default() }.calls(3600).await.len(), 0);
    let calls = Scene { pods: 250, ..Scene::default() }.calls(3600).await;
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.method)), [http::Method::GET]);
    let unserved = || Scene { pods: 250, is_offered: false, ..Scene::default() };
    assert_eq!(unserved().calls(15).await.len(), 100);
    assert_eq!(unserved().calls(3600).await.len(), 250);
}
