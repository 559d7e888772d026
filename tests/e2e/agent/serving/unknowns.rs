//! Sources that fall silent, and what earlier agents and devices leave behind.

use std::fs;

use super::*;
use crate::node::GPU;

#[test]
fn a_pod_watch_that_fails_after_its_first_list_counts_as_silent_until_it_is_back() {
    const SILENT: &str = "no device can change API or driver: cannot watch the node's pods";
    let rig = Rig::serving();
    let failure = rig.cluster.api.fail(500, |request| request.resource == "pods");
    rig.cluster.api.end_watches();
    rig.await_problem(SILENT);
    rig.cluster.api.remove_hook(failure);
    let problems = || rig.cluster.status()["problems"].to_string();
    wait_for("the watch", problems, |problems| !problems.contains(SILENT));
}

#[test]
fn a_device_that_a_pod_has_is_refused_even_when_its_holders_cannot_be_checked() {
    let mut rig = Rig::new(&[h100()]);
    rig.admit_holder();
    rig.node.start(None);
    rig.await_our_list();

    // A check of the holders reads the ledger, whose lock now cannot be opened.
    let (lock, link) = (rig.node.path(PLUGIN_DIR).join("serialize.lock"), rig.node.path("link"));
    std::os::unix::fs::symlink(rig.node.path("no/such/file"), &link).unwrap();
    fs::rename(link, lock).unwrap();
    let refusal = rig.node.runtime.block_on(rig.kubelet.allocate(h100().uuid())).unwrap_err();
    assert!(refusal.message().contains("is still in another pod"), "{refusal}");
}

#[test]
fn a_device_that_vanished_while_on_dra_is_forgotten() {
    let mut rig = Rig::new(&[h100()]);
    let file = rig.node.path(PLUGIN_DIR).join("serving.json");
    let stored = json!({
        "version": 1, "mode": "device-plugin", "moving": false, "listed": [], "everListed": [],
        "families": {"nvidia": {"role": "serving", "rivalSeen": false, "draRivalSeen": false}},
        "sides": {GPU: "device-plugin", "nvidia-0000-99-00-0": "dra"},
    });
    fs::write(&file, stored.to_string()).unwrap();
    rig.node.start(None);
    let sides =
        || serde_json::from_slice::<Value>(&fs::read(&file).unwrap()).unwrap()["sides"].take();
    wait_for("one side", sides, |sides| *sides == json!({GPU: "device-plugin"}));
}

#[test]
fn the_dra_sockets_of_a_killed_agent_go_although_the_node_no_longer_serves_dra() {
    let mut rig = Rig::new(&[h100()]);
    let sockets = [
        rig.node.path("kubelet/plugins_registry/polydra.dev@reg-0a.sock"),
        rig.node.path(PLUGIN_DIR).join("polydra.dev@dra-0a.sock"),
    ];
    sockets.iter().for_each(|socket| drop(UnixListener::bind(socket).unwrap()));
    rig.node.start(None);
    rig.await_our_list();
    assert_eq!(sockets.map(|socket| socket.exists()), [false; 2]);
}

#[test]
fn a_claim_that_has_lost_its_devices_is_unprepared_after_a_move_to_the_device_plugin() {
    let mut rig = Rig::serving();
    rig.node.stop();
    let uid = "6f2d1f94-0000-4000-8000-000000000000";
    let record = rig.node.path(PLUGIN_DIR).join(format!("ledger/{uid}.json"));
    let emptied = json!({"version": 1, "uid": uid, "namespace": "team", "name": "a", "grants": []});
    std::fs::write(&record, emptied.to_string()).unwrap();

    rig.node.start(None);
    assert_eq!(rig.node.unprepare(uid), crate::node::Outcome::Done);
    assert!(!record.exists());
}

#[test]
fn the_mig_strategy_is_labelled_only_where_it_is_chosen_and_not_after_a_hand_back() {
    let mut rig = Rig::serving();
    let cluster = rig.cluster.clone();
    let labels = || cluster.node()["metadata"]["labels"].clone();
    let written = wait_for("labels", labels, |labels| labels["nvidia.com/gpu.count"] == "1");
    assert_eq!(written["nvidia.com/mig.strategy"], Value::Null);

    rig.node.stop();
    rig.node.configure("settings: {nvidia: {migStrategy: mixed}}");
    rig.node.start(None);
    wait_for("the label", labels, |labels| labels["nvidia.com/mig.strategy"] == "mixed");
    cluster.label("polydra.dev/takeover.nvidia", Value::Null);
    let _vendor = rig.vendor_plugin("nvidia-gpu.sock");
    rig.await_family("LeftToVendor");
    let left = wait_for("it to go", labels, |labels| labels["nvidia.com/mig.strategy"].is_null());
    assert_eq!(left["nvidia.com/gpu.count"], "1");
}
