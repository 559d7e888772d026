use super::Target::Vendor;
use super::*;

fn plugin_pod(uid: &str) -> Value {
    let owner = json!({"kind": "DaemonSet", "name": "plugin"});
    let metadata = json!({"namespace": "ns", "name": uid, "uid": uid, "ownerReferences": [owner]});
    json!({"metadata": metadata, "status": {"phase": "Running"}})
}

/// The agent has let go, and the vendor's pod runs.
fn returned(record: Value) -> Case {
    let mut case = Case::with_vendor();
    case.node["metadata"]["annotations"] = json!({RECORD: record.to_string()});
    case.pods.push(plugin_pod("first"));
    case
}

#[test]
fn the_vendor_is_let_on_only_after_the_claims_have_ended_and_the_agent_has_let_go() {
    let mut case = Case::taken_over("dra");
    case.device("DRA", json!({"namespace": "ml", "claim": "gpus"}));
    assert_eq!(case.next(Vendor), "set polydra.dev/mode=device-plugin");
    case.node["metadata"]["labels"][MODE] = "device-plugin".into();
    case.status["mode"] = "device-plugin".into();
    assert_eq!(case.next(Vendor), "wait for the end of claim ml/gpus");
    case.status["devices"][0]["holders"] = json!([]);
    assert_eq!(case.next(Vendor), "wait for the devices to leave DRA");
    case.status["devices"][0]["servedBy"] = "DevicePlugin".into();

    assert_eq!(case.next(Vendor), "taint polydra.dev/migrating");
    case.taint("migrate");
    assert_eq!(case.next(Vendor), "after 2s: remove polydra.dev/takeover.acme");
    let patch = case.patch(Vendor);
    assert_eq!(patch["metadata"]["labels"], json!({TAKEOVER: null}));
    case.taint("");
    case.node["metadata"]["labels"] = json!({SWITCH: "off"});
    case.node["metadata"]["annotations"] = patch["metadata"]["annotations"].clone();
    for state in ["Served", "HandingBack"] {
        case.family(json!({"state": state, "takeover": false}));
        assert_eq!(case.next(Vendor), "wait for the agent to let go of acme");
    }
    case.family(json!({"state": "LeftToVendor"}));
    assert_eq!(case.next(Vendor), "set acme.com/plugin=on");
}

#[test]
fn a_count_must_outlast_the_kubelets_lag() {
    let mut case = returned(json!({"daemonSets": ["ns/plugin"]}));
    case.node["status"] = json!({"allocatable": {"acme.com/gpu": "8"}});
    assert_eq!(case.next(Vendor), "after 12s: update the record of what to undo");
    assert_eq!(case.patch(Vendor)["metadata"]["annotations"], json!({RECORD: null}));
    case.pods.clear();
    assert_eq!(case.next(Vendor), "wait for a running pod of DaemonSet ns/plugin");
}

#[test]
fn a_plugin_that_offers_nothing_is_restarted_once() {
    let mut case = returned(json!({"daemonSets": ["ns/plugin"]}));
    case.node["status"] = json!({"allocatable": {"acme.com/gpu": "0", "cpu": "4"}});
    assert_eq!(case.next(Vendor), "after 30s: restart pod ns/first");
    assert!(matches!(decide::next(&goal(Vendor), &case.view(), true), Step::Wait(_)));
}

#[test]
fn a_fenced_plugin_is_restarted_after_the_hand_back() {
    let mut case = Case::taken_over("device-plugin");
    case.family(json!({"state": "Fenced"}));
    case.status["migrating"] = true.into();
    case.taint("migrate");
    case.pods.push(plugin_pod("first"));
    let patch = case.patch(Vendor);
    let record = patch["metadata"]["annotations"][RECORD].as_str().unwrap();

    let mut case = returned(record.parse().unwrap());
    assert_eq!(case.next(Vendor), "restart pod ns/first");
    case.pods = vec![plugin_pod("second")];
    assert_eq!(case.next(Vendor), "after 30s: restart pod ns/second");
}

#[test]
fn a_takeover_that_stopped_at_the_taint_is_rolled_back() {
    let mut case = Case::with_vendor();
    case.taint("migrate");
    assert_eq!(case.patch(Vendor)["spec"]["taints"][1].get("value"), None);
    case.taint("");
    assert_eq!(case.next(Vendor), "acme left to the vendor");
}
