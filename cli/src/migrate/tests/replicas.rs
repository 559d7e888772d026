use super::*;
use crate::migrate::plan::NodePlan;

const GPU: &str = "acme.com/gpu";

/// The record that a takeover leaves, where the vendor lists so many IDs for two devices.
fn record(ids: &str) -> Value {
    let mut case = Case::with_vendor();
    let device = json!({"family": "acme", "attributes": {"resourceName": GPU}});
    case.status["devices"] = json!([device, device]);
    case.node["status"] = json!({"capacity": {GPU: ids}});
    case.taint("migrate");
    case.patch(Target::DevicePlugin)["metadata"]["annotations"][RECORD].clone()
}

fn blockers(ids: &str, resource: &str, total: Option<u32>, force: bool) -> String {
    let mut case = Case::taken_over("device-plugin");
    case.node["metadata"]["annotations"] = json!({RECORD: record(ids)});
    let share = total.map(|total| json!({"unit": "shares", "amount": 1, "total": total}));
    case.device("DevicePlugin", json!({"namespace": "ml", "pod": "a", "share": share}));
    let container = json!({"name": "main", "resources": {"limits": {resource: "1"}}});
    let metadata = json!({"namespace": "ml", "name": "a"});
    case.pods.push(json!({"metadata": metadata, "spec": {"containers": [container]}}));
    let goal = Goal { force, ..goal(Target::Vendor) };
    NodePlan::new(&goal, &case.view(), &Default::default(), true).blockers.join("; ")
}

#[test]
fn a_hand_back_is_blocked_while_pods_have_ids_that_the_vendor_did_not_list() {
    for (ids, total) in [("2", None), ("8", Some(4)), ("2k", Some(1000))] {
        assert_eq!(blockers(ids, GPU, total, false), "", "{ids}");
    }
    for (ids, resource, total, expected) in [
        ("2", GPU, Some(4), "list acme.com/gpu with 4 replicas of each device"),
        ("8", GPU, Some(2), "pod ml/a has one of 2 replicas"),
        ("8", GPU, None, "list acme.com/gpu with no replicas"),
        ("8", "acme.com/part", Some(4), "list acme.com/part with 4 replicas"),
    ] {
        let found = blockers(ids, resource, total, false);
        assert!(found.contains(expected), "{expected}: {found}");
        assert_eq!(blockers(ids, resource, total, true), "");
    }
}
