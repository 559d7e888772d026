//! Shares through DRA: as consumable capacity, and as replicas where the cluster drops that.

use std::collections::BTreeMap;

use crate::harness::*;

const GPU: &str = NVIDIA.first;
const GIB: u64 = 1 << 30;
const H100_BYTES: u64 = 81559 << 20;

fn share_h100s(case: &Case, how: &str) {
    case.configure(&format!("sharing: [{{devices: {{model: h100}}, {how}}}]"));
}

fn slice_devices() -> Vec<Value> {
    let devices = |slice: Value| slice["spec"]["devices"].as_array().cloned().unwrap_or_default();
    NVIDIA.slices().into_iter().flat_map(devices).collect()
}

/// Waits until so many of the published devices have this value, and no other is published.
#[track_caller]
fn await_devices(count: usize, pointer: &str, value: Value) {
    let look = || {
        Vec::from_iter(
            slice_devices()
                .iter()
                .map(|device| device.pointer(pointer).cloned().unwrap_or_default()),
        )
    };
    wait_for(pointer, look, |seen| *seen == vec![value.clone(); count]);
}

/// `capacity` is null to name none.
fn asking(mut fields: Value, capacity: &Value) -> Value {
    if !capacity.is_null() {
        fields["capacity"] = json!({"requests": capacity});
    }
    json!({"requests": [request("gpu", fields)]})
}

fn any_gpu(capacity: &Value) -> Value {
    let is_nvidias = "device.attributes['polydra.dev'].?vendor.orValue('') == 'nvidia'";
    let selectors = json!([{"cel": {"expression": is_nvidias}}]);
    asking(json!({"deviceClassName": "accelerator.polydra.dev", "selectors": selectors}), capacity)
}

#[track_caller]
fn run_on_gpu(case: &Case, pod: &str) {
    case.start_with(pod, any_form_of(GPU));
    case.await_running(pod);
}

fn told(case: &Case, pod: &str, prefix: &str) -> String {
    case.sh(pod, &format!("env | grep ^{prefix} | grep -o '[^=]*$' | sort -u"))
}

/// 32 claims from two namespaces run, four on each GPU. The next waits until one pod has ended.
fn fill_the_node(tenants: [&Case; 2], capacity: &Value) {
    let tenant = |pod: usize| tenants[pod % 2];
    // The claims go into few pods, since a pod costs the kubelet much more than a claim does.
    let sizes = [1, 7, 6, 6, 6, 6];
    for (index, size) in sizes.into_iter().enumerate() {
        let names: Vec<_> = (0..size).map(|claim| format!("p{index}-{claim}")).collect();
        let claim =
            |name: &String| resource("ResourceClaim", name, json!({"devices": any_gpu(capacity)}));
        let pod = pod(&format!("p{index}"), &Vec::from_iter(names.iter().map(String::as_str)));
        let items: Vec<_> = names.iter().map(claim).chain([pod]).collect();
        tenant(index).apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
        tenant(index).await_running(&format!("p{index}"));
    }
    assert_eq!(NVIDIA.held().len(), 32);
    let holders = || {
        let devices = NVIDIA.status()["devices"].as_array().cloned().unwrap();
        Vec::from_iter(devices.iter().map(|device| device["holders"].as_array().unwrap().clone()))
    };
    let holders =
        wait_for("four holders each", holders, |all| all.iter().all(|holders| holders.len() == 4));
    assert_eq!(holders.len(), 8);
    assert!(holders.iter().any(|holders| {
        holders.iter().any(|holder| holder["namespace"] != holders[0]["namespace"])
    }));

    tenants[0].start_with("next", any_gpu(capacity));
    tenants[0].await_event("next", "cannot allocate all claims");
    assert_eq!(tenants[0].get("resourceclaim/next")["status"]["allocation"], Value::Null);
    let freed = tenants[0].usable_gpus("p0");
    tenants[0].kubectl(&["delete", "pod/p0", "resourceclaim/p0-0"]);
    tenants[0].await_running("next");
    assert_eq!(tenants[0].usable_gpus("next"), freed);
}

/// The second tenant's pods must have gone before the first's case looks for an empty ledger.
fn empty(case: &Case) {
    case.kubectl(&["delete", "pods,resourceclaims", "--all"]);
}

/// The agent's answer to an allocation that no scheduler made. `result` has its other fields.
fn forced(case: &Case, name: &str, device: &str, result: Value) -> String {
    let claim = case.claim(name, any_form_of(GPU));
    let mut result: BTreeMap<String, Value> = serde_json::from_value(result).unwrap();
    let place =
        [("request", "gpu"), ("driver", "polydra.dev"), ("pool", NVIDIA.name), ("device", device)];
    result.extend(place.map(|(field, text)| (field.into(), text.into())));
    let status = json!({"status": {"allocation": {"devices": {"results": [result]}}}}).to_string();
    case.kubectl(&[
        "patch",
        "resourceclaim",
        name,
        "--subresource=status",
        "--type=merge",
        "-p",
        &status,
    ]);
    let error = NVIDIA.prepare(std::slice::from_ref(&claim)).remove(0).error;
    NVIDIA.unprepare(&[claim]);
    case.end(name);
    error
}

fn consuming(capacity: Value) -> Value {
    json!({"shareID": "5a1e0000-0000-4000-8000-000000000000", "consumedCapacity": capacity})
}

/// Waits until only the first GPU is withdrawn, and the node says why.
#[track_caller]
fn await_withdrawn(others: usize) {
    let is_withdrawn = |names: &Vec<String>| {
        names.len() == others && !names.iter().any(|name| name.starts_with(GPU))
    };
    wait_for("the held GPU to be withdrawn", || NVIDIA.published(), is_withdrawn);
    NVIDIA.await_problem("since its sharing has changed");
}

#[test]
fn with_the_gate_on_claims_share_by_memory_or_shares_and_a_change_never_overcommits() {
    let (case, other) = (Case::new(), Case::new());
    share_h100s(&case, "by: memory, trustClaims: true");
    await_devices(8, "/allowMultipleAllocations", true.into());
    await_eq(|| NVIDIA.slices().len(), if *MINOR == 34 { 8 } else { 1 });
    fill_the_node([&case, &other], &json!({"memory": "19Gi"}));
    assert_eq!(told(&case, "next", "POLYDRA_MEMORY_"), (19 * GIB).to_string());
    assert_eq!(told(&case, "next", "XLA_PYTHON_CLIENT_MEM_FRACTION"), "0.2385");
    assert_contains(
        &forced(&case, "over", GPU, consuming(json!({"memory": "4Gi"}))),
        "has no room for this share",
    );
    assert_eq!(forced(&case, "rest", GPU, consuming(json!({"memory": "3Gi"}))), "");
    case.await_event("next", "19Gi of its memory");
    let described = || case.get("resourceclaim/next")["status"]["devices"][0].clone();
    let described = wait_for("the device's status", described, Value::is_object);
    assert_eq!(described["data"]["attributes"]["shared"], true);
    [&case, &other].into_iter().for_each(empty);

    run_on_gpu(&case, "whole");
    assert_eq!(told(&case, "whole", "POLYDRA_MEMORY_"), H100_BYTES.to_string());
    case.start_with("three", asking(any_form_fields(GPU), &json!({"memory": "1Gi"})));
    case.await_event("three", "cannot allocate all claims");
    case.end("three");

    share_h100s(&case, "by: shares, shares: 4, pack: true, trustClaims: true");
    await_withdrawn(7);
    assert_contains(&forced(&case, "early", GPU, consuming(json!({"shares": "1"}))), "has no room");
    case.start_with("three", asking(any_form_fields(GPU), &json!({"shares": "3"})));
    case.end("whole");
    case.await_running("three");
    run_on_gpu(&case, "one");
    assert_eq!(["three", "one"].map(|pod| told(&case, pod, "POLYDRA_SHARE_")), ["0.75", "0.25"]);

    // The rule of an upgraded node: shares that are held as capacity count against the replicas.
    share_h100s(&case, "by: shares, shares: 4");
    NVIDIA.await_published(28);
    case.end("three");
    NVIDIA.await_published(31);
    let mut replicas = any_form_fields(GPU);
    replicas["count"] = 3.into();
    case.start_with("three", asking(replicas, &json!({"shares": "1"})));
    case.await_running("three");
    assert_eq!(told(&case, "three", "POLYDRA_SHARE_"), "0.75");

    share_h100s(&case, "by: shares, shares: 8, pack: true, trustClaims: true");
    await_withdrawn(7);
    assert_contains(&forced(&case, "fifth", GPU, consuming(json!({"shares": "1"}))), "has no room");
    case.restart_container("one");
    assert_eq!(told(&case, "one", "POLYDRA_SHARE_"), "0.25");
    empty(&case);
    await_devices(8, "/capacity/shares/value", "8".into());
    case.configure("");
    await_devices(8, "/attributes/shared/bool", false.into());
}

#[test]
fn with_the_gate_off_shares_are_replicas_and_a_change_never_overcommits() {
    let _gates = with_gates("DRAConsumableCapacity=false");
    let (case, other) = (Case::new(), Case::new());
    share_h100s(&case, "by: memory");
    NVIDIA.await_problem("needs consumable capacity");
    await_devices(8, "/attributes/shared/bool", false.into());
    run_on_gpu(&case, "whole");
    assert_eq!(told(&case, "whole", "POLYDRA_SHARE_"), "");

    share_h100s(&case, "by: shares, shares: 4");
    await_withdrawn(28);
    assert_contains(
        &forced(&case, "early", &format!("{GPU}--r0"), json!({})),
        "is still held by claim whole",
    );
    case.end("whole");
    await_devices(32, "/attributes/shared/bool", true.into());
    fill_the_node([&case, &other], &Value::Null);
    assert_eq!(told(&case, "next", "POLYDRA_SHARE_"), "0.25");
    assert_eq!(told(&case, "next", "POLYDRA_MEMORY_"), (H100_BYTES / 4).to_string());
    case.await_event("next", "1 of its shares");

    share_h100s(&case, "by: shares, shares: 8");
    NVIDIA.await_published(0);
    assert_contains(&forced(&case, "fifth", &format!("{GPU}--r7"), json!({})), "has no room");
    case.configure("");
    assert_contains(&forced(&case, "all", GPU, json!({})), "is still held by claim");
    assert_eq!(NVIDIA.published(), [""; 0]);
    [&case, &other].into_iter().for_each(empty);
    await_devices(8, "/attributes/shared/bool", false.into());
}

#[test]
fn a_tenant_cannot_set_what_changes_a_shared_device() {
    let case = Case::new();
    share_h100s(&case, "by: shares, shares: 2");
    NVIDIA.await_published(16);
    let config = |value| {
        let settings = json!({"nvidia": {"timeSlice": value}});
        let parameters = json!({
            "apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "settings": settings,
        });
        json!([{"opaque": {"driver": "polydra.dev", "parameters": parameters}}])
    };
    let with_setting =
        |value| json!({"requests": any_form_of(GPU)["requests"], "config": config(value)});
    for (pod, value, refusal) in [
        ("tenant", "long", "the setting timeSlice changes all of device"),
        ("typo", "lnog", "expected one of default, short, medium, long"),
    ] {
        case.start_with(pod, with_setting(value));
        case.await_event(pod, refusal);
        case.end(pod);
    }

    case.apply_globally(&resource(
        "DeviceClass",
        &case.namespace,
        json!({"config": config("long")}),
    ));
    let mut of_class = any_form_fields(GPU);
    of_class["deviceClassName"] = case.namespace.clone().into();
    case.start_with("first", asking(of_class.clone(), &Value::Null));
    case.await_running("first");
    case.start_with("plain", any_form_of(GPU));
    case.await_event("plain", "with other settings for it");
    case.end("plain");
    case.start_with("second", asking(of_class, &Value::Null));
    case.await_running("second");
}
