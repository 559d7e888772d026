use super::Target::{DevicePlugin, Dra};
use super::*;

#[test]
fn the_node_is_tainted_and_then_switched_in_one_guarded_patch() {
    let mut case = Case::with_vendor();
    let hold = case.patch(Dra);
    assert_eq!(hold["spec"]["taints"][0]["value"], "migrate");
    assert_eq!(hold["metadata"]["labels"], json!({}));

    case.taint("migrate");
    assert!(case.next(Dra).starts_with("after 2s: set"));
    let record = json!({"daemonSets": ["ns/plugin"], "labels": {SWITCH: "on"}}).to_string();
    assert_eq!(
        case.patch(Dra),
        json!({
            "metadata": {
                "resourceVersion": "7",
                "labels": {SWITCH: "off", TAKEOVER: "true", MODE: "dra"},
                "annotations": {RECORD: record},
            },
            "spec": {"taints": [
                {"key": "other", "effect": "NoExecute"},
                {"key": "polydra.dev/migrating", "effect": "NoSchedule"},
            ]},
        })
    );
}

#[test]
fn other_taints_are_written_back_whole() {
    let mut case = Case::with_vendor();
    let added = "2026-01-01T00:00:00Z";
    let taint = json!({"key": "a", "value": "b", "effect": "NoExecute", "timeAdded": added});
    case.node["spec"]["taints"] = json!([taint]);
    assert_eq!(case.patch(Dra)["spec"]["taints"][0], taint);
}

#[test]
fn a_plugin_that_its_operator_has_parked_is_switched_off_too() {
    let mut case = Case::with_vendor();
    case.node["metadata"]["labels"][SWITCH] = "paused".into();
    case.family(json!({"daemonSets": []}));
    case.taint("migrate");
    assert_eq!(case.patch(Dra)["metadata"]["labels"][SWITCH], "off");
}

#[test]
fn without_a_switch_the_affinity_changes_under_the_taint_and_before_the_labels() {
    let mut case = Case::with_vendor();
    case.set["spec"]["template"]["spec"]["nodeSelector"] = json!({});
    assert_eq!(case.next(Dra), "taint polydra.dev/migrating");
    case.taint("migrate");
    assert!(case.next(Dra).starts_with("after 2s: keep DaemonSet ns/plugin off"));
    let patch = affinity::exclusion(&typed(&case.set), "acme").unwrap();
    case.set["spec"]["template"]["spec"] = patch["spec"]["template"]["spec"].clone();
    assert_eq!(case.patch(Dra)["metadata"]["labels"], json!({TAKEOVER: "true", MODE: "dra"}));
}

#[test]
fn a_change_of_mode_is_done_when_the_agent_has_moved_the_free_devices() {
    let mut case = Case::taken_over("device-plugin");
    case.device("DevicePlugin", json!({"pod": "old"}));
    assert_eq!(case.next(Dra), "set polydra.dev/mode=dra");
    case.node["metadata"]["labels"][MODE] = "dra".into();
    assert_eq!(case.next(Dra), "wait for the agent to act on polydra.dev/mode=dra");
    case.status["mode"] = "dra".into();
    case.taint("");
    assert_eq!(case.next(Dra), "wait for the free devices to move");
    case.node["spec"] = json!({});
    assert_eq!(case.next(Dra), "served through DRA; 1 held device follows when its pod ends");
}

#[test]
fn a_mode_that_the_agent_refuses_fails_with_its_reason() {
    let mut case = Case::taken_over("device-plugin");
    case.node["metadata"]["labels"][MODE] = "dra".into();
    case.status["problems"] = json!([{"message": "the node cannot move to DRA: no CDI"}]);
    assert_eq!(case.next(Dra), "after 10s: the node cannot move to DRA: no CDI");
}

#[test]
fn another_family_is_left_alone() {
    let mut case = Case::with_vendor();
    case.node["metadata"]["labels"][MODE] = "device-plugin".into();
    let goal = Goal { family: Some("other".into()), ..goal(DevicePlugin) };
    assert!(matches!(decide::next(&goal, &case.view(), false), Step::Now(Action::Finish(_))));
}
