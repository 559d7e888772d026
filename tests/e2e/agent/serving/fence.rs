//! A vendor's plugin that returns, at the worst moments.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use axum::http::Method;

use super::*;

#[test]
fn a_newer_kubelet_gets_the_name_back_and_our_list_again_when_a_rival_leaves() {
    let rig = Rig::serving();
    let (_staying, leaving) = (rig.rival("nvidia-mig-1g.sock"), rig.rival("nvidia-gpu.sock"));
    rig.await_family("Fenced");
    rig.await_our_list();

    // By now the agent has stopped registering for the rival's arrival.
    sleep(Duration::from_secs(9));
    rig.kubelet.hear_rivals_list();
    drop(leaving);
    rig.await_our_list();
    assert_eq!(rig.family(), "Fenced");
}

#[test]
fn the_taint_outlasts_the_rival_until_the_kubelet_has_taken_our_registration() {
    let rig = Rig::serving();
    let rival = rig.rival("nvidia-gpu.sock");
    rig.await_family("Fenced");
    rig.await_taint(MIGRATING, true);

    rig.kubelet.is_stalled.send_replace(true);
    rig.kubelet.drop_streams();
    drop(rival);
    rig.await_family("Served");
    sleep(Duration::from_secs(6));
    assert!(rig.cluster.has_taint(MIGRATING), "pods would come to a kubelet that refuses them");
    rig.kubelet.is_stalled.send_replace(false);
    rig.await_taint(MIGRATING, false);
    rig.await_our_list();
}

#[test]
fn a_failed_list_of_daemon_sets_neither_hides_a_rival_nor_ends_a_fence_and_is_soon_tried_again() {
    let rig = Rig::serving();
    rig.cluster.state().failing = Some((Method::GET, "/daemonsets"));
    rig.prompt();
    rig.await_problem("cannot list DaemonSets");
    let rival = rig.rival("nvidia-gpu.sock");
    rig.await_family("Fenced");
    rig.await_taint(MIGRATING, true);

    drop(rival);
    let message = || rig.cluster.status()["families"][0]["message"].to_string();
    wait_for("the doubt", message, |message| message.contains("may still be here"));
    assert!(rig.family() == "Fenced" && rig.cluster.has_taint(MIGRATING));
    rig.cluster.state().failing = None;
    let mended = Instant::now();
    rig.await_taint(MIGRATING, false);
    assert!(mended.elapsed() < Duration::from_secs(60));
}

#[test]
fn a_rival_is_fenced_and_loses_the_name_although_nothing_can_be_stored() {
    let rig = Rig::serving();
    let file = rig.bench.path(PLUGIN_DIR).join("serving.json");
    fs::remove_file(&file).unwrap();
    fs::create_dir_all(file.join("in-the-way")).unwrap();
    let _rival = rig.rival("nvidia-gpu.sock");
    rig.await_problem("serving.json");
    rig.await_family("Fenced");
    rig.await_our_list();
    rig.await_taint(MIGRATING, true);
    let events = || rig.cluster.state().events.clone();
    wait_for("the event", events, |reasons| reasons.contains(&"RivalFenced".into()));
}

#[test]
fn a_taint_that_fails_without_a_refusal_is_reported() {
    let rig = Rig::serving();
    rig.cluster.state().garbles = true;
    rig.cluster.state().failing = Some((Method::PATCH, "/nodes/node"));
    let _rival = rig.rival("nvidia-gpu.sock");
    rig.await_problem("cannot change the Node");
    rig.cluster.state().failing = None;
    rig.await_taint(MIGRATING, true);
}
