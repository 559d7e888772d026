//! The facts that the agent adds to a claim's `status.devices`, beside JSON that others wrote.

use crate::harness::*;

#[test]
fn a_config_with_spaces_and_another_drivers_unsorted_data_do_not_stop_the_write() {
    let case = Case::new();
    let claim = [case.claim(
        "claim",
        json!({"requests": [
            request("gpu", device_fields(AMD.first)), request("nic", device_fields(AMD.second)),
        ]}),
    )];
    let mut object = case.get("resourceclaim/claim");
    let theirs = json!({"driver": "other.example.com", "pool": "other", "device": "nic"});
    let (mut result, mut entry) = (theirs.clone(), theirs);
    result["request"] = "nic".into();
    entry["data"] = "UNSORTED".into();
    let mut config = env_config(&[], json!({"FROM": "python"}));
    config["source"] = "FromClaim".into();
    let ours =
        json!({"request": "gpu", "driver": "polydra.dev", "pool": AMD.name, "device": AMD.first});
    let field = json!({"key": "metadata.name", "operator": "In", "values": [AMD.name]});
    object["status"] = json!({"devices": [entry], "allocation": {
        "devices": {"results": [ours, result], "config": [config]},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [field]}]},
    }});
    // Only a raw request keeps the spaces and the order.
    let body = format!("{object:#}").replace(r#""UNSORTED""#, r#"{"z": 1, "a": 2}"#);
    let version = text(&object["apiVersion"]);
    let path = format!("/apis/{version}/namespaces/{}/resourceclaims/claim", case.namespace);
    try_kubectl(&["replace", "--raw", &format!("{path}/status"), "-f-"], &body).unwrap();

    assert_eq!(AMD.prepare(&claim)[0].error, "");
    let entries = || case.get("resourceclaim/claim")["status"]["devices"].clone();
    let entries = wait_for("our entry", entries, |entries| !entries[1].is_null());
    assert_eq!(entries[1]["data"]["attributes"]["model"], "mi300x");
    assert_contains(&kubectl(&["get", "--raw", &path]), r#""data":{"z":1,"a":2}"#);
    AMD.unprepare(&claim);
}
