//! Plans, bad input, and migrations that must stop.

use super::*;

#[test]
fn a_plan_changes_nothing_and_nor_does_an_unanswered_question() {
    let cluster = Cluster::new(&["a"]);
    cluster.run_old_pod("a");
    let plan = cluster.succeeds("--to=device-plugin --dry-run");
    assert_eq!(
        plan,
        "\
NODE  FAMILY  SERVED-BY  HELD  HOLDERS
a     nvidia  vendor     1/1   pod ml/train

a: will migrate
  change: keep DaemonSet vendor/plugin off nodes with polydra.dev/takeover.nvidia=true
  change: set polydra.dev/mode=device-plugin, set polydra.dev/takeover.nvidia=true
  note: changing vendor/plugin restarts its pods on every node; a pod scheduled just then can be \
         refused

Nodes: 1 still to migrate.
"
    );
    assert_contains(&cluster.fails("--to=device-plugin"), "nothing was changed");
    assert_eq!(cluster.world().writes, 0);
}

#[test]
fn bad_input_is_refused_before_anything_changes() {
    let cluster = Cluster::new(&["a"]);
    cluster.world().has_dra = false;
    for (args, why) in [
        ("--to=dra", "cannot migrate to DRA: the cluster serves none of"),
        ("--to=device-plugin a typo", "there is no node typo"),
        ("--to=device-plugin -l pool=none", "no chosen node has devices"),
        ("--to=device-plugin --family=typo", "expected one of"),
        ("--to=device-plugin --family=amd a", "it has no amd devices"),
        ("--to=device-plugin --context=typo", "typo"),
        ("--to=device-plugin --parallel=0", "--parallel"),
        ("--to=device-plugin --timeout=soon", "expected a duration"),
    ] {
        assert_contains(&cluster.fails(&format!("{args} --yes --force")), why);
    }
    assert_eq!(cluster.world().writes, 0);
}

#[test]
fn blocked_nodes_and_those_that_would_strand_a_workload_are_skipped() {
    let cluster = Cluster::with_operator(&["blocked", "busy", "free", "unknown"]);
    cluster.world().host("blocked").status["families"][0]["refusals"] = json!(["MPS is on"]);
    cluster.world().host("unknown").status = json!({"mode": "newer"});
    cluster.run_old_pod("busy");
    assert_contains(&cluster.fails("--to=dra --dry-run"), "would not be migrated");
    let text = cluster.fails("--to=dra --yes");
    assert_contains(&text, "blocked: nvidia: MPS is on");
    assert_contains(&text, "would not schedule: Pod ml/train asks for nvidia.com/gpu");
    assert_contains(&text, "Nodes: 1 done, 3 skipped.");
    let has_plugin = |node| cluster.world().host(node).plugin.is_some();
    assert_eq!(["blocked", "busy", "free", "unknown"].map(has_plugin), [true, true, false, true]);
}

#[test]
fn an_operator_that_reverts_the_affinity_stops_the_whole_run() {
    let cluster = Cluster::new(&["a", "b"]);
    cluster.world().operator_reverts = true;
    let text = cluster.fails("--to=dra --parallel=1 --yes");
    assert_contains(&text, "a: something undid this change: keep DaemonSet vendor/plugin off");
    assert_contains(&text, "Nodes: 1 failed, 1 still to migrate.");
    assert_eq!(cluster.world().writes, 3, "the taint, the affinity, and the taint's release");
    assert!(!cluster.world().host("a").is_held());
}

#[test]
fn a_forbidden_write_fails_at_once() {
    let cluster = Cluster::with_operator(&["a"]);
    cluster.world().write_errors = vec![403];
    assert_contains(
        &cluster.fails("--to=dra --yes"),
        "cannot taint polydra.dev/migrating: error 403",
    );
}

#[test]
fn a_timeout_says_what_was_awaited_and_the_node_can_be_rolled_back() {
    let cluster = Cluster::with_operator(&["a"]);
    cluster.world().host("a").agent_is_down = true;
    let text = cluster.fails("--to=device-plugin --yes --timeout=6s");
    assert_contains(&text, "timed out waiting for the agent to serve nvidia");
    cluster.world().host("a").agent_is_down = false;
    cluster.succeeds("--to=vendor --yes");
    assert!(cluster.world().host("a").plugin.is_some());
}

#[test]
fn a_list_whose_token_has_expired_starts_again_and_has_each_node_once() {
    let cluster = Cluster::with_operator(&["a", "b"]);
    cluster.world().token_expires = true;
    assert_contains(
        &cluster.succeeds("--to=device-plugin --dry-run"),
        "Nodes: 2 still to migrate.",
    );
    assert!(!cluster.world().token_expires);
}
