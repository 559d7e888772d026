//! The controller against a scripted API server whose watch never delivers, with a paused clock.
//! What a real server does is in the end-to-end suite.

#![cfg(test)]

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Method, Request, Response};
use kube::client::Body;
use polydra_model::Device;
use polydra_slices::{Controller, Offer, Owner, ResourceApi, Role};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

#[derive(Default)]
struct Server {
    versions: Vec<&'static str>,
    slice: Option<Value>,
    writes: usize,
    drops_capacity: bool,
    report: Option<Result<(), String>>,
}

type Shared = Arc<Mutex<Server>>;

async fn answer(server: Shared, request: Request<Body>) -> Result<Response<Body>, Infallible> {
    let (request, body) = request.into_parts();
    let query = request.uri.query().unwrap_or("");
    if query.contains("watch=true") {
        std::future::pending::<()>().await;
    }
    let body = body.collect_bytes().await.unwrap();
    let mut server = server.lock().unwrap();
    let path: Vec<_> = request.uri.path().split('/').skip(3).collect();
    let (status, reply) = if !server.versions.contains(&path[0]) {
        (404, json!({"kind": "Status", "status": "Failure", "code": 404, "reason": "NotFound"}))
    } else if path.len() == 1 {
        (200, json!({"groupVersion": path[0], "resources": [{"name": "resourceslices"}]}))
    } else if request.method == Method::DELETE {
        (200, server.slice.take().unwrap())
    } else if request.method == Method::GET {
        (200, json!({"metadata": {"resourceVersion": "1"}, "items": Vec::from_iter(&server.slice)}))
    } else {
        let mut slice: Value = serde_json::from_slice(&body).unwrap();
        slice["metadata"]["resourceVersion"] = "1".into();
        if server.drops_capacity {
            slice["spec"]["devices"][0]["capacity"] = Value::Null;
        }
        if !query.contains("dryRun") {
            server.writes += 1;
            server.slice = Some(slice.clone());
        }
        (200, slice)
    };
    Ok(Response::builder().status(status).body(reply.to_string().into_bytes().into()).unwrap())
}

fn server(versions: &[&'static str]) -> Shared {
    Arc::new(Mutex::new(Server { versions: versions.to_vec(), ..Server::default() }))
}

fn client(server: &Shared) -> kube::Client {
    let server = server.clone();
    kube::Client::new(tower::service_fn(move |request| answer(server.clone(), request)), "default")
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
        families: vec!["a", "b", "c"],
        undecided: vec![],
        unseen: vec![],
    }
}

/// The controller stops when the sender is dropped.
async fn start(server: &Shared, offer: Offer, role: Role) -> watch::Sender<Offer> {
    let api = ResourceApi::discover(client(server)).await.unwrap();
    let (sender, offers) = watch::channel(offer);
    let server = server.clone();
    let report = move |outcome| server.lock().unwrap().report = Some(outcome);
    tokio::spawn(async move { Controller::new(api).run(offers, role, report).await });
    sleep(Duration::from_secs(1)).await;
    sender
}

#[tokio::test(start_paused = true)]
async fn speaks_the_newest_version_served_and_then_rests() {
    for (served, attributes) in [
        (&["v1beta1", "v1beta2", "v1"][..], "/spec/devices/0/attributes"),
        (&["v1beta1", "v1beta2"], "/spec/devices/0/attributes"),
        (&["v1beta1"], "/spec/devices/0/basic/attributes"),
    ] {
        let server = server(served);
        let _running = start(&server, offer(&["a"]), Role::Publisher).await;
        sleep(Duration::from_secs(3600)).await;
        let server = server.lock().unwrap();
        let slice = server.slice.as_ref().unwrap();
        assert_eq!(slice["apiVersion"], format!("resource.k8s.io/{}", served.last().unwrap()));
        assert_eq!(slice.pointer(attributes).unwrap()["kind"], json!({"string": "gpu"}));
        assert_eq!((server.writes, &server.report), (1, &Some(Ok(()))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_is_ready_without_a_slice_until_it_has_a_device_and_after_its_last() {
    let server = server(&["v1"]);
    let state = || {
        let server = server.lock().unwrap();
        assert_eq!(server.report, Some(Ok(())));
        server.slice.as_ref().map(|slice| slice["spec"]["pool"]["generation"].clone())
    };
    let running = start(&server, offer(&[]), Role::Publisher).await;
    assert_eq!(state(), None);
    for (families, generation) in [(&["a"][..], Some(1)), (&[], None), (&["a"], Some(2))] {
        running.send(offer(families)).unwrap();
        sleep(Duration::from_secs(600)).await;
        assert_eq!(state(), generation.map(Value::from));
    }
}

#[tokio::test]
async fn a_cluster_without_dra_is_told_what_to_turn_on() {
    let error = ResourceApi::discover(client(&server(&["v1alpha3"]))).await.err().unwrap();
    assert!(error.to_string().contains("DynamicResourceAllocation"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_the_watch_missed_is_repaired() {
    let server = server(&["v1"]);
    let _running = start(&server, offer(&["a"]), Role::Publisher).await;
    server.lock().unwrap().slice = None;
    sleep(Duration::from_secs(121)).await;
    assert_eq!(server.lock().unwrap().slice.as_ref().unwrap()["spec"]["pool"]["generation"], 2);
}

#[tokio::test(start_paused = true)]
async fn a_field_that_the_server_drops_is_reported_without_a_write_storm() {
    let server = server(&["v1"]);
    server.lock().unwrap().drops_capacity = true;
    let _running = start(&server, offer(&["a"]), Role::Publisher).await;
    sleep(Duration::from_secs(60)).await;
    let server = server.lock().unwrap();
    assert!(server.report.clone().unwrap().unwrap_err().contains("did not store slice"));
    assert!(server.writes < 15, "{} writes", server.writes);
}

#[tokio::test(start_paused = true)]
async fn neither_a_standby_nor_an_undecided_family_changes_the_pool() {
    let server = server(&["v1"]);
    drop(start(&server, offer(&["a", "b"]), Role::Publisher).await);
    drop(start(&server, offer(&["c"]), Role::Standby).await);
    let restarted =
        start(&server, Offer { undecided: vec!["a"], ..offer(&["b"]) }, Role::Publisher).await;
    assert_eq!(server.lock().unwrap().writes, 1);

    restarted.send(offer(&["b"])).unwrap();
    sleep(Duration::from_secs(1)).await;
    let slice = server.lock().unwrap().slice.clone().unwrap();
    assert_eq!(slice["spec"]["devices"].as_array().unwrap().len(), 1);
}
