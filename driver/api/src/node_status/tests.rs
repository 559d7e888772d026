use polydra_model::{Share, Unit};
use serde_json::{Value, json};

use super::*;

fn read(status: Value) -> NodeStatus {
    let object = json!({"metadata": {"name": "a"}, "status": status});
    serde_json::from_str::<AcceleratorNode>(&object.to_string()).unwrap().status.unwrap()
}

#[test]
fn an_object_without_a_status_or_with_an_empty_one_is_read() {
    let object: AcceleratorNode = serde_json::from_str(r#"{"metadata": {"name": "a"}}"#).unwrap();
    assert_eq!((object.name(), &object.status), ("a", &None));
    assert_eq!(read(json!({})), NodeStatus::default());
}

#[test]
fn the_first_release_says_nothing_of_the_kubelets_gate() {
    let status = read(json!({"agentVersion": "0.1.0", "mode": "device-plugin"}));
    assert_eq!(status.mode, Mode::DevicePlugin);
    assert_eq!(status.kubelet_prepares_extended_resources, None);
}

#[test]
fn values_of_a_newer_agent_are_never_mistaken_for_known_ones() {
    let status = read(json!({
        "mode": "both",
        "new": {"field": 1},
        "families": [{"state": "Paused"}],
        "devices": [{
            "servedBy": "Passthrough",
            "health": {"state": "Degraded", "reason": "cordoned"},
            "attributes": {"model": "a", "links": [1, 2]},
            "holders": [{"share": {"unit": "cores", "amount": 1, "total": 4}}],
        }],
    }));
    assert_eq!((status.mode.known(), status.mode.as_str()), (None, "both"));
    assert_eq!(status.families[0].state, FamilyState::Unknown);
    let device = &status.devices[0];
    assert_eq!(device.served_by.as_str(), "Passthrough");
    assert_eq!(json!(device.health), json!({"state": "Degraded", "reason": "cordoned"}));
    assert_eq!(device.attributes.text("model"), "a");
    let quarter = Share::new(Unit::Shares, 1, 4);
    assert_eq!(device.holders[0].share, Some(quarter));
}

#[test]
fn what_is_read_is_written_again_unchanged() {
    let device = json!({
        "name": "gpu-0", "family": "test", "product": "A", "firmwareVersion": "1",
        "driverVersion": "550.54", "excluded": false, "servedBy": "DRA",
        "attributes": {"driverVersion": "550.54.0", "ecc": true, "memoryGiB": 80, "model": "a"},
        "health": {"state": "Unhealthy", "reason": "lost", "message": "xid-79"},
        "activity": {"active": true},
        "holders": [{
            "namespace": "team", "claim": "train", "uid": "1", "adminAccess": false,
            "share": {"unit": "memory", "amount": 1, "total": 2},
        }],
    });
    let status = read(json!({"devices": [device]}));
    assert_eq!(status.devices[0].served_by.as_str(), "DRA");
    assert_eq!(json!(status.devices[0]), device);
}
