//! The placer against the fake API server. No scheduler runs unless a test allocates a pod's claim
//! itself, so each test chooses which pods are still on their way.

mod channels;
mod choices;
mod owners;
mod races;

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Config;
use polydra_api::placement::{GATE, MARKER_TEMPLATE, Placement};
use polydra_kubernetes::watch::{events, pods};
use polydra_test_support::ApiServer;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, spawn_local};

use super::Placer;
use crate::claims::WatchedClaim;
use crate::cluster::Cluster;
use crate::tasks::supervise;

/// A cluster with the class `big`, which prefers `a1` to `b2`.
struct Scene {
    server: ApiServer,
    controller: Option<JoinHandle<()>>,
}

/// Runs a test on a paused clock.
fn in_scene(test: impl AsyncFnOnce(&mut Scene)) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    let server = ApiServer::new();
    let implementations = [("a1", 3), ("b2", 2)].map(|(model, price)| {
        json!({"name": model, "model": model, "stage": "validated", "pricePerHour": price})
    });
    let class = json!({"metadata": {"name": "big"}, "spec": {"implementations": implementations}});
    server.insert("acceleratorclasses", class);
    let mut scene = Scene { server, controller: None };
    tokio::task::LocalSet::new().block_on(&runtime, async {
        scene.restart_controller();
        test(&mut scene).await;
    });
}

async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// A gated pod of the Job `job`, or of none if that is empty.
fn pod(job: &str, name: &str, count: u32) -> Value {
    let request = json!({"acceleratorClass": "big", "count": count}).to_string();
    let owner = json!({
        "apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": true,
    });
    json!({
        "metadata": {
            "namespace": "team", "name": name, "uid": name,
            "annotations": {"request.polydra.dev/gpu": request},
            "ownerReferences": Vec::from_iter((!job.is_empty()).then_some(owner)),
        },
        "spec": {
            "containers": [{"name": "main", "image": "any"}],
            "schedulingGates": [{"name": GATE}],
            "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": MARKER_TEMPLATE}],
        },
        "status": {"phase": "Pending"},
    })
}

impl Scene {
    fn restart_controller(&mut self) {
        self.controller.take().inspect(JoinHandle::abort);
        let client = self.server.client("polydra");
        self.controller = Some(spawn_local(async move {
            let (cluster, tasks) = Cluster::watch(client.clone()).await.unwrap();
            let (mut placer, mut tasks) = (Placer::new(&cluster), pin!(supervise(tasks)));
            let mut pods = pin!(events(pods(client), Config::default()));
            let claims = cluster.api.all::<WatchedClaim>("ResourceClaim");
            let mut claims = pin!(events(claims, Config::default()));
            loop {
                tokio::select! {
                    ended = &mut tasks => panic!("{ended}"),
                    Some(Ok(event)) = pods.next() => placer.apply_pod(&event),
                    Some(Ok(event)) = claims.next() => {
                        cluster.fleet.send_if_modified(|fleet| fleet.apply_claim(&event));
                        placer.reconsider();
                    }
                    () = placer.make_progress() => {}
                }
            }
        }));
    }

    /// Adds a node with 64 cores, and eight devices in one island.
    fn node(&self, name: &str, model: &str, fabric: &str) {
        let status = json!({"allocatable": {"cpu": "64", "memory": "1Ti"}});
        self.server.insert("nodes", json!({"metadata": {"name": name}, "status": status}));
        let text = |value: &str| json!({"string": value});
        let attributes = json!({"model": text(model), "island": text("0"), "fabric": text(fabric)});
        let device = |index: u8| json!({"name": index.to_string(), "attributes": attributes});
        let devices = Vec::from_iter((0..8).map(device));
        let spec = json!({"driver": "polydra.dev", "pool": {"name": name}, "devices": devices});
        self.server.insert("resourceslices", json!({"metadata": {"name": name}, "spec": spec}));
    }

    fn job(&self, name: &str, parallelism: usize) {
        let metadata = json!({"namespace": "team", "name": name});
        self.server
            .insert("jobs", json!({"metadata": metadata, "spec": {"parallelism": parallelism}}));
    }

    fn add(&self, job: &str, name: &str, count: u32) {
        self.server.insert("pods", pod(job, name, count));
    }

    fn pod(&self, name: &str) -> Value {
        self.server.get("pods", &format!("team/{name}")).unwrap()
    }

    /// Does the scheduler's part: gives the pod's claim these devices of a node, and binds the pod.
    fn schedule(&self, name: &str, node: &str, devices: std::ops::Range<u8>) {
        let result =
            |index: u8| json!({"driver": "polydra.dev", "pool": node, "device": index.to_string()});
        let results = Vec::from_iter(devices.map(result));
        let allocated = json!({"status": {"allocation": {"devices": {"results": results}}}});
        self.server.merge("resourceclaims", &self.claim_of(name), &allocated);
        self.server.merge("pods", &format!("team/{name}"), &json!({"spec": {"nodeName": node}}));
    }

    fn delete(&self, name: &str) {
        self.server.remove("resourceclaims", &self.claim_of(name));
        self.server.remove("pods", &format!("team/{name}"));
    }

    fn claim_of(&self, name: &str) -> String {
        let status = &self.pod(name)["status"]["resourceClaimStatuses"][0];
        format!("team/{}", status["resourceClaimName"].as_str().unwrap())
    }

    /// Each pod's model and fabric, as in `a1` or `a1/x`, or `gated`.
    fn places<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        names.map(|name| {
            let pod = self.pod(name);
            if pod["spec"]["schedulingGates"].is_array() {
                return "gated".into();
            }
            let annotations = serde_json::from_value(pod["metadata"]["annotations"].clone());
            let Placement { hardware, fabric, .. } = Placement::of(&annotations.unwrap()).unwrap();
            format!("{}/{}", hardware.model, fabric.unwrap_or_default())
                .trim_end_matches('/')
                .into()
        })
    }

    #[track_caller]
    fn assert_told(&self, name: &str, part: &str) {
        let mut events = self.server.list("events");
        events.retain(|event| event["involvedObject"]["name"] == name);
        let has_it = |event: &Value| event["message"].as_str().unwrap().contains(part);
        assert!(events.iter().any(has_it), "{events:#?}");
    }
}
