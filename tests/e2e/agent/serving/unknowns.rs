//! Sources that fall silent, and what earlier agents and devices leave behind.

use std::fs;

use axum::http::Method;

use super::*;
use crate::bench::GPU;

#[test]
fn a_pod_watch_that_fails_after_its_first_list_counts_as_silent_until_it_is_back() {
    const SILENT: &str = "no device can change API or driver: cannot watch the node's pods";
    let rig = Rig::serving();
    rig.cluster.state().failing = Some((Method::GET, "/pods"));
    rig.await_problem(SILENT);
    rig.cluster.state().failing = None;
    let problems = || rig.cluster.status()["problems"].to_string();
    wait_for("the watch", problems, |problems| !problems.contains(SILENT));
}

#[test]
fn a_device_that_a_pod_has_is_refused_even_when_no_survey_can_be_made() {
    let mut rig = Rig::new(&[h100()]);
    let container = json!({"name": "main", "resources": {"limits": {RESOURCE: "1"}}});
    rig.cluster.state().pods.push(json!({
        "metadata": {"namespace": "default", "name": "holder", "uid": "0a"},
        "spec": {"containers": [container]}, "status": {"startTime": "2026-01-01T00:00:00Z"},
    }));
    let entry =
        json!({"PodUID": "0a", "ResourceName": RESOURCE, "DeviceIDs": {"0": [h100().uuid()]}});
    let checkpoint = rig.bench.path("kubelet/device-plugins/kubelet_internal_checkpoint");
    fs::write(checkpoint, json!({"Data": {"PodDeviceEntries": [entry]}}).to_string()).unwrap();
    rig.bench.start(None);
    rig.await_our_list();

    // A survey reads the ledger, whose lock now cannot be opened.
    let (lock, link) = (rig.bench.path(PLUGIN_DIR).join("serialize.lock"), rig.bench.path("link"));
    std::os::unix::fs::symlink(rig.bench.path("no/such/file"), &link).unwrap();
    fs::rename(link, lock).unwrap();
    let refusal = rig.runtime.block_on(rig.kubelet.allocate(h100().uuid())).unwrap_err();
    assert!(refusal.message().contains("is still in another pod"), "{refusal}");
}

#[test]
fn a_device_that_vanished_on_the_dra_side_is_forgotten() {
    let mut rig = Rig::new(&[h100()]);
    let file = rig.bench.path(PLUGIN_DIR).join("serving.json");
    let stored = json!({
        "version": 1, "mode": "device-plugin", "moving": false, "listed": [], "everListed": [],
        "families": {"nvidia": {"role": "serving", "rivalSeen": false, "draRivalSeen": false}},
        "sides": {GPU: "device-plugin", "nvidia-0000-99-00-0": "dra"},
    });
    fs::write(&file, stored.to_string()).unwrap();
    rig.bench.start(None);
    let sides =
        || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap()["sides"].take();
    wait_for("one side", sides, |sides| *sides == json!({GPU: "device-plugin"}));
}

#[test]
fn the_dra_sockets_of_a_killed_agent_go_although_the_node_no_longer_serves_dra() {
    let mut rig = Rig::new(&[h100()]);
    let sockets = [
        rig.bench.path("kubelet/plugins_registry/polydra.dev@reg-0a.sock"),
        rig.bench.path(PLUGIN_DIR).join("polydra.dev@dra-0a.sock"),
    ];
    sockets.iter().for_each(|socket| drop(UnixListener::bind(socket).unwrap()));
    rig.bench.start(None);
    rig.await_our_list();
    assert_eq!(sockets.map(|socket| socket.exists()), [false; 2]);
}

#[test]
fn a_claim_that_has_lost_its_devices_is_unprepared_after_a_move_to_the_device_plugin() {
    let mut rig = Rig::serving();
    rig.bench.stop();
    let uid = "6f2d1f94-0000-4000-8000-000000000000";
    let record = rig.bench.path(PLUGIN_DIR).join(format!("ledger/{uid}.json"));
    let emptied = json!({"version": 1, "uid": uid, "namespace": "team", "name": "a", "grants": []});
    std::fs::write(&record, emptied.to_string()).unwrap();

    rig.bench.start(None);
    assert_eq!(rig.bench.unprepare(uid), crate::bench::Outcome::Done);
    assert!(!record.exists());
}

#[test]
fn the_mig_strategy_is_labelled_only_where_it_is_chosen_and_not_after_a_hand_back() {
    let mut rig = Rig::serving();
    let cluster = rig.cluster.clone();
    let labels = || cluster.state().node["metadata"]["labels"].clone();
    let written = wait_for("labels", labels, |labels| labels["nvidia.com/gpu.count"] == "1");
    assert_eq!(written["nvidia.com/mig.strategy"], Value::Null);

    rig.bench.stop();
    rig.bench.configure("settings: {nvidia: {migStrategy: mixed}}");
    rig.bench.start(None);
    wait_for("the label", labels, |labels| labels["nvidia.com/mig.strategy"] == "mixed");
    cluster.label("polydra.dev/takeover.nvidia", Value::Null);
    let _vendor = rig.rival("nvidia-gpu.sock");
    rig.await_family("LeftToVendor");
    let left = wait_for("it to go", labels, |labels| labels["nvidia.com/mig.strategy"].is_null());
    assert_eq!(left["nvidia.com/gpu.count"], "1");
}
