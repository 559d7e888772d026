//! A vendor's plugin that returns, at the worst moments.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use polydra_test_support::{Method, Reply};

use super::*;

#[test]
fn a_newer_kubelet_gets_the_name_back_and_our_list_again_when_a_vendor_plugin_leaves() {
    let rig = Rig::serving();
    let (_staying, leaving) =
        (rig.vendor_plugin("nvidia-mig-1g.sock"), rig.vendor_plugin("nvidia-gpu.sock"));
    rig.await_family("Fenced");
    rig.await_our_list();

    // By now the agent has stopped registering for the vendor's arrival.
    sleep(Duration::from_secs(9));
    rig.kubelet.receive_vendor_list();
    drop(leaving);
    rig.await_our_list();
    assert_eq!(rig.family(), "Fenced");
}

#[test]
fn the_taint_outlasts_the_vendor_plugin_until_the_kubelet_has_taken_our_registration() {
    let rig = Rig::serving();
    let vendor = rig.vendor_plugin("nvidia-gpu.sock");
    rig.await_family("Fenced");
    rig.await_taint(MIGRATING, true);

    rig.kubelet.is_stalled.send_replace(true);
    rig.kubelet.drop_streams();
    drop(vendor);
    rig.await_family("Served");
    sleep(Duration::from_secs(6));
    assert!(rig.cluster.has_taint(MIGRATING), "pods would come to a kubelet that refuses them");
    rig.kubelet.is_stalled.send_replace(false);
    rig.await_taint(MIGRATING, false);
    rig.await_our_list();
}

#[test]
fn a_failed_list_of_daemon_sets_neither_hides_a_plugin_nor_ends_a_fence_and_is_soon_tried_again() {
    let rig = Rig::serving();
    let failure = rig.cluster.api.fail(500, |request| request.resource == "daemonsets");
    rig.prompt();
    rig.await_problem("cannot list DaemonSets");
    let vendor = rig.vendor_plugin("nvidia-gpu.sock");
    rig.await_family("Fenced");
    rig.await_taint(MIGRATING, true);

    drop(vendor);
    let message = || rig.cluster.status()["families"][0]["message"].to_string();
    wait_for("the doubt", message, |message| message.contains("may still be here"));
    assert!(rig.family() == "Fenced" && rig.cluster.has_taint(MIGRATING));
    rig.cluster.api.remove_hook(failure);
    let mended = Instant::now();
    rig.await_taint(MIGRATING, false);
    assert!(mended.elapsed() < Duration::from_secs(60));
}

#[test]
fn a_vendor_plugin_is_fenced_and_loses_the_name_although_nothing_can_be_stored() {
    let rig = Rig::serving();
    let file = rig.node.path(PLUGIN_DIR).join("serving.json");
    fs::remove_file(&file).unwrap();
    fs::create_dir_all(file.join("in-the-way")).unwrap();
    let _vendor = rig.vendor_plugin("nvidia-gpu.sock");
    rig.await_problem("serving.json");
    rig.await_family("Fenced");
    rig.await_our_list();
    rig.await_taint(MIGRATING, true);
    let events = || rig.cluster.event_reasons();
    wait_for("the event", events, |reasons| reasons.contains(&"RivalFenced".into()));
}

#[test]
fn a_taint_that_fails_without_a_refusal_is_reported() {
    let rig = Rig::serving();
    // A broken proxy answers with something that is neither a Node nor a Status.
    let failure = rig.cluster.api.hook(|request| {
        let is_node_patch = request.method == Method::PATCH && request.resource == "nodes";
        is_node_patch.then(|| Reply::Bytes(200, "garbled".into()))
    });
    let _vendor = rig.vendor_plugin("nvidia-gpu.sock");
    rig.await_problem("cannot change the Node");
    rig.cluster.api.remove_hook(failure);
    rig.await_taint(MIGRATING, true);
}

#[test]
fn a_daemon_set_whose_only_pod_does_not_tolerate_our_taint_still_counts() {
    let rig = Rig::serving();
    let container = json!({"name": "plugin", "image": "nvidia/k8s-device-plugin:v0.17.0"});
    let volume = json!({"name": "plugins", "hostPath": {"path": "/var/lib/kubelet"}});
    let pod = json!({"containers": [container], "volumes": [volume]});
    rig.cluster.api.insert(
        "daemonsets",
        json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet",
            "metadata": {"namespace": "vendor", "name": "plugin"},
            "spec": {"selector": {}, "template": {"spec": pod}},
            "status": {"currentNumberScheduled": 0, "numberMisscheduled": 1},
        }),
    );
    rig.prompt();
    let named = || rig.cluster.status()["families"][0]["daemonSets"].take();
    wait_for("the DaemonSet", named, |names| *names == json!(["vendor/plugin"]));
    assert_eq!(rig.family(), "Fenced");
}
