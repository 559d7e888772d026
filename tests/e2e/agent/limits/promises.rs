//! A claim that requires a limit, a share that cannot fit, and what is reported of a share's use.

use std::os::unix::net::UnixListener;

use polydra_test_support::ApiServer;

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
    let manual = include_str!("../../../../docs/metrics.md");
    let rows = Vec::from_iter(manual.lines().filter(|line| line.starts_with("| `polydra_share_")));
    assert_eq!(rows.len(), series.len(), "{rows:?}");
    for ((line, bytes), row) in series.into_iter().zip([used, limit]).zip(rows) {
        let (labels, value) = line.rsplit_once(' ').unwrap();
        let (metric, pairs) = labels.split_once('{').unwrap();
        assert!(row.starts_with(&format!("| `{metric}`")), "{metric}: {row}");
        for (name, _) in pairs.split(',').filter_map(|pair| pair.split_once('=')) {
            let is_common = ["node", "vendor", "model"].contains(&name);
            assert!(is_common || row.contains(&format!("`{name}`")), "{name}: {row}");
        }
        assert!(labels.contains(&format!("claim=\"{uid}\"")), "{line}");
        assert_eq!(value.parse::<f64>().unwrap(), bytes as f64);
    }
    set_running(&node, "first", false);
    await_reading(&node, GPU, json!({"shares": null}));
}

/// An agent with an API server that takes its writes, so that it passes its checks.
fn node_in_cluster(api: &ApiServer) -> SimulatedNode {
    let node = SimulatedNode::in_cluster(api, &[], QUARTERS);
    install_limits(&node);
    node
}

#[test]
fn no_limit_is_granted_while_an_agent_leads_that_would_take_it_out_of_the_spec() {
    let mut node = node_in_cluster(&ApiServer::new());
    fs::create_dir_all(node.plugin_path("limits")).unwrap();
    let older_leader = File::create(node.plugin_path("lead.lock")).unwrap();
    older_leader.lock().unwrap();
    node.start(None);
    let uid = node.claim(&format!("{GPU}--r0"), json!({}));
    assert_refused(&mut node, &uid, "an older agent still leads");

    let _its_socket = UnixListener::bind(node.plugin_path("limits/leader")).unwrap();
    assert_eq!(node.prepare(&uid), Outcome::Done);
}

#[test]
fn a_share_that_is_prepared_while_its_family_is_paused_keeps_its_size_and_its_limit() {
    let api = ApiServer::new();
    let mut node = node_in_cluster(&api);
    let pause = |value: &str| {
        let labels = json!({"polydra.dev/pause.nvidia": value});
        api.edit("nodes", NODE, |node| node["metadata"]["labels"] = labels);
    };
    pause("true");
    node.start(None);
    // A device with an entry in the journal is reserved in the ledger before anything else.
    fs::create_dir_all(node.plugin_path("hardware")).unwrap();
    fs::write(node.journal(), "{}").unwrap();
    let uid = node.claim(&format!("{GPU}--r0"), json!({}));
    assert_refused(&mut node, &uid, "paused");
    assert!(!node.record(&uid).exists());

    fs::remove_file(node.journal()).unwrap();
    pause("false");
    wait_until("the prepare", || node.prepare(&uid) == Outcome::Done);
    start_container(&mut node, &uid, "first");
    assert_eq!(limit(&node, "first"), Some(QUARTER));
}
