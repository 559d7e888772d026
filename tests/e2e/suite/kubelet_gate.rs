//! A pod with an extended resource goes only to a kubelet that will give it its device.

use crate::harness::*;

const RESOURCE: &str = "amd.com/gpu";

#[track_caller]
fn await_offered(count: usize) {
    let offered = || (AMD.published().len(), AMD.offered_as(RESOURCE));
    wait_for("the devices with an extended resource", offered, |seen| *seen == (8, count));
}

#[test]
fn a_pod_waits_while_the_kubelet_lacks_the_gate_and_runs_with_its_device_once_it_has_it() {
    let case = Case::new();
    await_offered(8);

    case.with_kubelet_gates(AMD, "DRAExtendedResource=false");
    let cause = || AMD.family_status()["unservedResources"][RESOURCE].to_string();
    wait_for("the cause", cause, |cause| cause.contains("kubelet runs without the DRAExtended"));
    await_offered(0);
    case.apply(&old_pod("old", RESOURCE, 1));
    case.await_event("old", "cannot allocate all claims");
    assert_eq!(case.pod("old")["spec"]["nodeName"], Value::Null);

    AMD.replace_kubelet(&[]);
    case.await_running("old");
    assert_eq!(case.usable_gpus("old"), "/dev/dri/renderD128");
}
