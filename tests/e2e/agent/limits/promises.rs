//! A claim that requires a limit, a share that cannot fit, and what is reported of a share's use.

use super::*;
use crate::telemetry::{await_reading, fetch};

const UNLIMITED: &str = "sharing: [{by: shares, shares: 4, limitMemory: false}]";

fn requiring(node: &SimulatedNode, replica: u32) -> String {
    let uid = node.claim(&format!("{GPU}--r{replica}"), json!({}));
    node.claims.require_enforcement(&uid);
    uid
}

fn restart(node: &mut SimulatedNode, config: &str) {
    node.stop();
    node.configure(config);
    node.start(None);
}

#[track_caller]
fn assert_refused(node: &mut SimulatedNode, uid: &str, cause: &str) {
    let outcome = node.prepare(uid);
    assert!(matches!(&outcome, Outcome::Refused(text) if text.contains(cause)), "{outcome:?}");
    assert_eq!(node.spec(uid), None);
}

#[test]
fn a_claim_that_requires_a_limit_is_refused_once_the_device_has_lost_it() {
    let mut node = limiting_node(UNLIMITED);
    node.start(None);
    let uid = requiring(&node, 0);
    assert_refused(&mut node, &uid, "the node's config turns that limit off");

    nvidia::set_faults(&node.tree, "nvmlDeviceSetMemoryLimits 3").unwrap();
    restart(&mut node, QUARTERS);
    assert_refused(&mut node, &uid, "its driver has no such limit");
    let whole = node.claim(GPU, json!({}));
    node.claims.require_enforcement(&whole);
    assert_eq!(node.prepare(&whole), Outcome::Done);
}

#[test]
fn a_claim_that_requires_a_limit_never_has_a_neighbour_without_one() {
    let mut node = limiting_node(UNLIMITED);
    node.start(None);
    let earlier = hold_replica(&mut node, 0);
    restart(&mut node, QUARTERS);
    let uid = requiring(&node, 1);
    assert_refused(&mut node, &uid, "requires memory to be enforced where the other has no");
    assert_eq!(node.unprepare(&earlier), Outcome::Done);
    assert_eq!(node.prepare(&uid), Outcome::Done);

    restart(&mut node, UNLIMITED);
    assert_eq!(node.prepare(&uid), Outcome::Done);
    assert!(hook_argument(&node, &uid).is_some());
    assert!(node.refusal_of(&format!("{GPU}--r2")).contains("requires memory to be enforced"));
    assert_eq!(node.unprepare(&uid), Outcome::Done);
    hold_replica(&mut node, 2);
}

#[test]
fn a_share_that_does_not_fit_hears_of_the_size_that_would() {
    let mut node = limiting_node("sharing: [{by: memory}]");
    node.start(None);
    let share = |node: &SimulatedNode, memory| {
        let uid = node.claim(GPU, json!({}));
        node.claims.share(&uid, &uid);
        node.claims.resize(&uid, json!({"memory": memory}));
        uid
    };
    let [too_large, first, second] = ["80Gi", "60Gi", "20Gi"].map(|memory| share(&node, memory));
    assert_refused(&mut node, &too_large, "which can give at most memory 81559Mi");
    assert_eq!(node.prepare(&first), Outcome::Done);
    assert_refused(&mut node, &second, "can give at most memory 20119Mi until another");
    node.claims.resize(&second, json!({"memory": "20119Mi"}));
    assert_eq!(node.prepare(&second), Outcome::Done);
}

#[test]
fn packed_shares_are_never_held_to_less_memory_than_their_claim_asked_for() {
    let mut node = limiting_node("sharing: [{by: shares, shares: 4, pack: true}]");
    node.start(None);
    let uid = node.claim(GPU, json!({}));
    node.claims.share(&uid, &uid);
    node.claims.resize(&uid, json!({"shares": "1", "memory": "30Gi"}));
    assert_refused(&mut node, &uid, "which is memory 20389Mi");
    node.claims.resize(&uid, json!({"shares": "2", "memory": "30Gi"}));
    assert_eq!(node.prepare(&uid), Outcome::Done);
}

#[test]
fn the_use_of_a_limited_share_is_reported_and_that_of_another_is_not() {
    let mut node = limiting_node(UNLIMITED);
    node.start(None);
    hold_replica(&mut node, 0);
    restart(&mut node, QUARTERS);
    let uid = hold_replica(&mut node, 1);
    start_container(&mut node, &uid, "first");
    let (used, limit) = (3000_u64 << 20, QUARTER << 20);
    nvidia::set_readings(&node.tree, &format!("18:00.0 cgroup-memory {used}")).unwrap();
    let share = json!({"uid": uid, "memoryUsedBytes": used, "memoryLimitBytes": limit});
    await_reading(&node, GPU, json!({"shares": [share]}));

    let metrics = fetch(&node, "/metrics").unwrap();
    let series = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("polydra_share_")));
    assert_eq!(series.len(), 2, "{series:?}");
    for (line, bytes) in series.into_iter().zip([used, limit]) {
        let (labels, value) = line.rsplit_once(' ').unwrap();
        assert!(labels.contains(&format!("claim=\"{uid}\"")), "{line}");
        assert_eq!(value.parse::<f64>().unwrap(), bytes as f64);
    }
    set_running(&node, "first", false);
    await_reading(&node, GPU, json!({"shares": null}));
}
