//! A pod with an extended resource goes only to a kubelet that will give it its device.

use std::fs;

use crate::harness::*;

const RESOURCE: &str = "amd.com/gpu";

#[track_caller]
fn await_offered(count: usize) {
    let offered = || {
        let slices = AMD.slices();
        let devices = slices.iter().filter_map(|slice| slice["spec"]["devices"].as_array());
        let names = devices.flatten().map(|device| &device["attributes"]["extendedResourceName"]);
        (AMD.published().len(), names.filter(|name| name["string"] == RESOURCE).count())
    };
    wait_for("the devices with an extended resource", offered, |seen| *seen == (8, count));
}

/// From its next start the kubelet checks its callers as on a real cluster, so that the agent's own
/// permissions count. Returns what undoes that.
fn authorize_callers() -> impl Fn() + Clone {
    let path = state_dir().join(AMD.name).join("kubelet.yaml");
    let open = fs::read_to_string(&path).unwrap();
    let checked = open
        .replace("webhook: {enabled: false}", "webhook: {enabled: true}")
        .replace("mode: AlwaysAllow", "mode: Webhook");
    assert!(checked.contains("mode: Webhook") && checked.contains("webhook: {enabled: true}"));
    fs::write(&path, checked).unwrap();
    move || fs::write(&path, &open).unwrap()
}

#[test]
fn a_pod_waits_while_the_kubelet_lacks_the_gate_and_runs_with_its_device_once_it_has_it() {
    let case = Case::new();
    await_offered(8);

    let undo = authorize_callers();
    case.with_kubelet_gates(AMD, "DRAExtendedResource=false");
    case.finally(undo.clone());
    let cause = || AMD.status()["families"][0]["unservedResources"][RESOURCE].to_string();
    wait_for("the cause", cause, |cause| cause.contains("kubelet runs without the DRAExtended"));
    await_offered(0);
    case.apply(&old_pod("old", RESOURCE, 1));
    case.await_event("old", "cannot allocate all claims");
    assert_eq!(case.pod("old")["spec"]["nodeName"], Value::Null);

    undo();
    AMD.replace_kubelet(&[]);
    case.await_running("old");
    assert_eq!(case.usable_gpus("old"), "/dev/dri/renderD128");
}
