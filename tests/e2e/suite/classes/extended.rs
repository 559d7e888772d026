//! The resource names of the chart's DeviceClasses, and pods whose resource is not served.

use super::records::await_records;
use crate::harness::*;

const OURS: &str = "deviceclass/gpu.nvidia.com.polydra.dev";

fn carried() -> Value {
    get(&[OURS])["spec"]["extendedResourceName"].take()
}

fn await_carried(resource: Value) {
    wait_for("our class's resource name", carried, |name| *name == resource);
}

fn unserved_event(case: &Case, pod: &str) -> String {
    let selector = format!("--field-selector=reason=ResourceNotServed,involvedObject.name={pod}");
    let message = || case.kubectl(&["get", "events", &selector, "-o=jsonpath={.items[*].message}"]);
    wait_for("the pod's event", message, |message| !message.is_empty())
}

#[test]
fn another_drivers_class_keeps_the_name_and_ours_has_it_again_once_that_is_gone() {
    let case = Case::new();
    await_carried(GPU.into());
    let selectors = json!([{"cel": {"expression": "device.driver == 'gpu.example.com'"}}]);
    let spec = json!({"extendedResourceName": GPU, "selectors": selectors});
    case.apply_globally(&resource("DeviceClass", "gpu.example.com", spec.clone()));
    await_carried(Value::Null);

    case.apply(&old_pod("old", GPU, 1));
    let message = unserved_event(&case, "old");
    assert_contains(&message, "another driver's DeviceClass, gpu.example.com");
    assert_contains(&message, &format!("polydra migrate --to device-plugin {}", NVIDIA.name));
    let survivor = || get(&["deviceclass/gpu.example.com"]);
    let survivor = wait_for("the controller's annotation", survivor, |class| {
        class["metadata"]["annotations"]["polydra.dev/touched"].is_string()
    });
    assert_eq!(survivor["spec"], spec);
    // The scheduler still knows the name, so it looks for the other driver's devices.
    case.apply(&old_pod("later", GPU, 1));
    case.await_event("later", "cannot allocate all claims");
    case.kubectl(&["delete", "pod/later", "pod/old"]);

    kubectl(&["delete", "deviceclass/gpu.example.com"]);
    await_carried(GPU.into());
    assert!(case.run_old("served", GPU, 1).starts_with("/dev/nvidia"));
    let record = await_records(&case, 1).remove(0);
    assert_eq!(json!([record["devices"][0]["model"], record["missing"]]), json!(["h100", null]));
}

#[test]
fn without_the_gate_a_pod_is_told_so_and_with_it_the_name_comes_back() {
    let gate_off = with_gates("DRAExtendedResource=false");
    let case = Case::new();
    kubectl(&["patch", OURS, "--type=merge", r#"-p={"spec": {"extendedResourceName": null}}"#]);
    let version = || get(&[OURS])["metadata"]["resourceVersion"].take();
    let before = version();
    case.apply(&old_pod("old", GPU, 1));
    let message = unserved_event(&case, "old");
    assert_contains(&message, "DRAExtendedResource, which is off in this cluster");
    assert_contains(&message, &format!("polydra migrate --to device-plugin {}", NVIDIA.name));
    assert_eq!(version(), before);
    drop((case, gate_off));
    await_carried(GPU.into());
}

#[test]
fn a_kubelet_without_the_gate_is_named_and_a_claim_that_it_ignored_is_in_no_record() {
    const AMD_GPU: &str = "amd.com/gpu";
    let case = Case::new();
    case.with_kubelet_gates(AMD, "DRAExtendedResource=false");
    wait_until("the offer to be withdrawn", || AMD.offered_as(AMD_GPU) == 0);
    case.apply(&old_pod("old", AMD_GPU, 1));
    let message = unserved_event(&case, "old");
    assert_contains(&message, "DRAExtendedResource in the kubelet");
    assert_contains(&message, &format!("polydra migrate --to device-plugin {}", AMD.name));

    // An admin's own class need not heed what the node offers.
    let is_amd =
        "device.driver == 'polydra.dev' && device.attributes['polydra.dev'].vendor == 'amd'";
    let spec = json!({
        "extendedResourceName": "example.com/any", "selectors": [{"cel": {"expression": is_amd}}],
    });
    case.apply_globally(&resource("DeviceClass", "any.example.com", spec));
    case.apply(&old_pod("ignored", "example.com/any", 1));
    case.await_running("ignored");
    assert!(!case.is_ours("ignored"));
    let record = await_records(&case, 1).remove(0);
    assert_eq!(record["devices"], json!([]));
    assert_contains(&record["missing"].to_string(), "the agent has not reported preparing it");
}
