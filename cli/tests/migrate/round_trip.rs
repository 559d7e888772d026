//! Migrations that go through, and back.

use std::io::Write;

use super::*;

#[test]
fn a_node_goes_to_dra_and_all_the_way_back_by_the_operators_label() {
    let cluster = Cluster::with_operator(&["a"]);
    let (set, mut node) = {
        let mut world = cluster.world();
        (world.set.clone(), world.host("a").node.clone())
    };
    for (to, served_by) in [("device-plugin", "DevicePlugin"), ("dra", "DRA"), ("vendor", "Vendor")]
    {
        cluster.succeeds(&format!("--to={to} a --yes"));
        assert_eq!(cluster.served_by("a"), served_by);
        let writes = cluster.world().writes;
        assert_contains(&cluster.succeeds(&format!("--to={to} a")), "a: nothing to do");
        assert_eq!(cluster.world().writes, writes);
    }
    let mut world = cluster.world();
    assert_eq!(world.set, set);
    let now = &world.host("a").node;
    node["metadata"]["labels"]["polydra.dev/mode"] = "device-plugin".into();
    assert_eq!(*now, node);
}

#[test]
fn the_affinity_is_added_once_and_removed_with_the_last_node() {
    let cluster = Cluster::new(&["a", "b", "c"]);
    let spec = cluster.world().set["spec"].clone();
    assert_contains(&cluster.succeeds("--to=dra --parallel=2 --yes"), "Nodes: 3 done.");
    assert_eq!(cluster.world().most_tainted, 2);
    assert_eq!(cluster.world().set_changes, 1);

    cluster.succeeds("--to=vendor a b --yes");
    assert_eq!(["a", "b", "c"].map(|node| cluster.served_by(node)), ["Vendor", "Vendor", "DRA"]);
    assert_contains(&cluster.world().set["spec"].to_string(), TAKEOVER);
    let text = cluster.succeeds("--to=vendor -l pool=c --yes");
    let after = text.split_once("restore its affinity").unwrap().1;
    assert_contains(after, "c: waiting for the count to hold");
    let world = cluster.world();
    assert_eq!((&world.set["spec"], &world.set["metadata"]["annotations"]), (&spec, &json!({})));
}

#[test]
fn a_stalled_rollout_is_reported_and_stops_nothing() {
    let cluster = Cluster::new(&["a"]);
    cluster.world().set["status"] =
        json!({"desiredNumberScheduled": 2, "updatedNumberScheduled": 1});
    let text = cluster.succeeds("--to=dra --yes");
    assert_contains(&text, "waiting for its rollout (1 of 2 pods updated");
    assert_contains(&text, "going on without the rest");
    assert_eq!(cluster.served_by("a"), "DRA");
}

#[test]
fn held_devices_are_counted_and_not_awaited() {
    let cluster = Cluster::with_operator(&["a"]);
    cluster.succeeds("--to=device-plugin --yes");
    cluster.run_old_pod("a");
    let output = cluster.spawn("--to=dra --yes --force -o=json").wait_with_output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let node = &report["nodes"][0];
    assert_eq!((&report["to"], &node["outcome"]), (&json!("dra"), &json!("done")));
    assert_eq!(node["message"], "served through DRA; 1 held device follows when its pod ends");
    assert_eq!(node["families"][0]["holders"], json!(["pod ml/train"]));
}

#[test]
fn a_hand_back_waits_for_a_claim_and_goes_on_when_run_again() {
    let cluster = Cluster::new(&["a"]);
    cluster.succeeds("--to=dra --yes");
    let hold = |holders| cluster.world().host("a").status["devices"][0]["holders"] = holders;
    hold(json!([{"namespace": "ml", "claim": "gpus"}]));
    let text = cluster.fails("--to=vendor --yes --timeout=3s");
    assert_contains(&text, "timed out waiting for the end of claim ml/gpus");
    hold(json!([]));
    cluster.succeeds("--to=vendor --yes");
    assert_eq!(cluster.served_by("a"), "Vendor");
}

#[test]
fn a_plugin_that_the_kubelet_dropped_is_restarted() {
    let cluster = Cluster::new(&["a"]);
    cluster.succeeds("--to=device-plugin --yes");
    cluster.world().host("a").drops_plugin = true;
    cluster.succeeds("--to=vendor --yes");
    assert_eq!(cluster.world().host("a").plugin.as_deref(), Some("plugin-a-new"));
}

#[test]
fn a_run_that_is_killed_after_each_write_still_gets_there_and_back() {
    let cluster = Cluster::new(&["a"]);
    let spec = cluster.world().set["spec"].clone();
    for (to, writes, served_by) in [("dra", 3, "DRA"), ("vendor", 4, "Vendor")] {
        let args = format!("--to={to} --yes");
        let before = cluster.world().writes;
        for write in before..before + writes {
            let mut child = cluster.spawn(&args);
            cluster.wait_until(|world| world.writes > write);
            child.kill().unwrap();
            child.wait().unwrap();
        }
        cluster.succeeds(&args);
        assert_eq!(cluster.served_by("a"), served_by);
    }
    assert_eq!(cluster.world().set["spec"], spec);
}

#[test]
fn an_interrupt_leaves_no_taint_that_the_agent_cannot_remove() {
    let cluster = Cluster::with_operator(&["a"]);
    let child = cluster.spawn("--to=dra --yes");
    cluster.wait_until(|world| world.host("a").is_held());
    let kill = Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status();
    assert!(kill.unwrap().success());
    assert_contains(&cluster.check(child, false), "interrupted");
    assert!(!cluster.world().host("a").is_held());
}

#[test]
fn conflicts_and_outages_are_retried() {
    let cluster = Cluster::new(&["a"]);
    cluster.world().write_errors = vec![409, 500, 409];
    let mut child = cluster.spawn("--to=dra");
    child.stdin.take().unwrap().write_all(b"y\n").unwrap();
    cluster.check(child, true);
    assert_eq!(cluster.served_by("a"), "DRA");
}
