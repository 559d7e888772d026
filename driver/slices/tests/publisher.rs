//! The publisher against a fake API server whose watch never delivers, with a paused clock. What a
//! real server does is in the end-to-end suite.

#![cfg(test)]

use std::time::Duration;

use polydra_kubernetes::{Owner, ResourceApi};
use polydra_model::Device;
use polydra_slices::{Offer, PublishError, Publisher, Role};
use polydra_test_support::{ApiServer, Reply};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

fn server(versions: &[&str]) -> ApiServer {
    let server = ApiServer::new();
    server.set_dra_versions(versions);
    server.hook(|request| request.is_watch().then_some(Reply::Hang));
    server
}

/// The node's only slice, if it has one.
fn slice(server: &ApiServer) -> Option<Value> {
    server.list("resourceslices").pop()
}

/// How many requests were meant to change what is stored.
fn writes(server: &ApiServer) -> usize {
    server.requests().iter().filter(|request| request.is_write() && !request.is_dry_run()).count()
}

fn offer(families: &[&str]) -> Offer {
    let gpu = |family: &&str| {
        let mut device = Device::on_pci(family, "0000:01:00.0".parse().unwrap());
        device.memory.bytes = Some(1024);
        device
    };
    Offer {
        owner: Owner { name: "node".into(), uid: Some("uid".into()) },
        devices: families.iter().map(gpu).collect(),
        on_demand: vec![],
        split: [].into(),
        offers_extended_resources: false,
        held: [].into(),
        unhealthy: [].into(),
        cordoned: [].into(),
        families: vec!["a", "b", "c"],
        undecided: vec![],
        unseen: vec![],
    }
}

/// A publisher that runs until this is dropped.
struct Running {
    offers: watch::Sender<Offer>,
    /// What it has reported, oldest first.
    reports: watch::Receiver<Vec<Result<(), PublishError>>>,
}

impl Running {
    fn is_published(&self) -> bool {
        matches!(self.reports.borrow().last(), Some(Ok(())))
    }
}

async fn start(server: &ApiServer, offer: Offer, role: Role) -> Running {
    let api = ResourceApi::discover(server.client("default")).await.unwrap();
    let (offers, latest_offer) = watch::channel(offer);
    let (reported, reports) = watch::channel(Vec::new());
    let report = move |outcome| reported.send_modify(|reports| reports.push(outcome));
    let mut publisher = Publisher::new(api).with_binding_conditions(vec!["a"]);
    tokio::spawn(async move { publisher.run(latest_offer, role, report).await });
    sleep(Duration::from_secs(1)).await;
    Running { offers, reports }
}

#[tokio::test(start_paused = true)]
async fn speaks_the_newest_version_served_and_then_rests() {
    for (served, attributes) in [
        (&["v1beta1", "v1beta2", "v1"][..], "/spec/devices/0/attributes"),
        (&["v1beta1", "v1beta2"], "/spec/devices/0/attributes"),
        (&["v1beta1"], "/spec/devices/0/basic/attributes"),
    ] {
        let server = server(served);
        let running = start(&server, offer(&["a"]), Role::Leader).await;
        sleep(Duration::from_secs(3600)).await;
        let slice = slice(&server).unwrap();
        assert_eq!(slice["apiVersion"], format!("resource.k8s.io/{}", served.last().unwrap()));
        assert_eq!(slice.pointer(attributes).unwrap()["kind"], json!({"string": "gpu"}));
        assert_eq!((writes(&server), running.is_published()), (1, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_is_ready_without_a_slice_until_it_has_a_device_and_after_its_last() {
    let server = server(&["v1"]);
    let running = start(&server, offer(&[]), Role::Leader).await;
    let stored_generation = || {
        assert!(running.is_published());
        slice(&server).map(|slice| slice["spec"]["pool"]["generation"].clone())
    };
    assert_eq!(stored_generation(), None);
    for (families, generation) in [(&["a"][..], Some(1)), (&[], None), (&["a"], Some(2))] {
        running.offers.send(offer(families)).unwrap();
        sleep(Duration::from_secs(600)).await;
        assert_eq!(stored_generation(), generation.map(Value::from));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_the_watch_missed_is_repaired() {
    let server = server(&["v1"]);
    let _running = start(&server, offer(&["a"]), Role::Leader).await;
    server.remove("resourceslices", slice(&server).unwrap()["metadata"]["name"].as_str().unwrap());
    sleep(Duration::from_secs(121)).await;
    assert_eq!(slice(&server).unwrap()["spec"]["pool"]["generation"], 2);
}

#[tokio::test(start_paused = true)]
async fn a_field_that_the_server_drops_is_reported_without_a_write_storm() {
    let server = server(&["v1"]);
    server.hook(|request| {
        *request.body.pointer_mut("/spec/devices/0/capacity")? = Value::Null;
        None
    });
    let running = start(&server, offer(&["a"]), Role::Leader).await;
    sleep(Duration::from_secs(60)).await;
    let report = running.reports.borrow().last().unwrap().as_ref().unwrap_err().to_string();
    assert!(report.contains("did not store slice"), "{report}");
    // The waits are 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 15 and 15 seconds.
    assert_eq!(writes(&server), 10);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_reported_only_if_it_happens_twice_in_a_row() {
    for (conflicts, reported) in [(1, 0), (2, 1)] {
        let server = server(&["v1"]);
        let mut failures = vec![Reply::error(409); conflicts];
        server.hook(move |request| failures.pop_if(|_| request.is_write()));
        let running = start(&server, offer(&["a"]), Role::Leader).await;
        let failures = running.reports.borrow().iter().filter(|report| report.is_err()).count();
        assert_eq!((failures, running.is_published()), (reported, true));
    }
}

#[tokio::test(start_paused = true)]
async fn neither_a_standby_nor_an_undecided_family_changes_the_pool() {
    let server = server(&["v1"]);
    drop(start(&server, offer(&["a", "b"]), Role::Leader).await);
    drop(start(&server, offer(&["c"]), Role::Standby).await);
    let restarted =
        start(&server, Offer { undecided: vec!["a"], ..offer(&["b"]) }, Role::Leader).await;
    assert_eq!(writes(&server), 1);

    restarted.offers.send(offer(&["b"])).unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(slice(&server).unwrap()["spec"]["devices"].as_array().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_parts_that_must_be_made_get_binding_conditions_and_only_where_the_agent_is_told() {
    let mut offer = offer(&["a", "b"]);
    for whole in &mut offer.devices {
        whole.slots = ["slot".into()].into();
        offer.on_demand.push(Device { name: format!("{}--half", whole.name), ..whole.clone() });
    }
    for (release, has_gate, has_volcano, expected) in [
        ("v1.36.3", true, false, &[offer.on_demand[0].name.as_str()][..]),
        ("v1.36.3", false, false, &[]),
        ("v1.36.3", true, true, &[]),
        ("v1.34.3", true, false, &[]),
        ("unknown", true, false, &[]),
    ] {
        let server = server(&["v1"]);
        server.set_git_version(release);
        server.hook(move |request| {
            let devices = request.body.pointer_mut("/spec/devices")?.as_array_mut()?;
            for device in devices.iter_mut().filter(|_| !has_gate) {
                device.as_object_mut()?.retain(|field, _| !field.starts_with("bind"));
            }
            None
        });
        server.hook(move |request| {
            let groups = json!({
                "name": "podgroups", "singularName": "", "kind": "", "verbs": [],
                "namespaced": true,
            });
            let listed = json!({"groupVersion": "", "resources": [groups]});
            (has_volcano && request.group == "scheduling.volcano.sh").then(|| Reply::ok(listed))
        });
        let running = start(&server, offer.clone(), Role::Leader).await;
        assert!(running.is_published(), "{release}");
        let slices = server.list("resourceslices");
        let devices = slices.iter().flat_map(|slice| slice["spec"]["devices"].as_array()).flatten();
        let waiting = devices.filter(|device| device["bindingConditions"].is_array());
        let names = Vec::from_iter(waiting.map(|device| device["name"].as_str().unwrap()));
        assert_eq!(names, expected, "{release}, gate {has_gate}");
    }
}
