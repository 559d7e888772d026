//! In a namespace whose quota limits accelerators by one name, no other name gives more.

use super::class::{Class, rollout};
use crate::harness::*;

const AMD_GPU: &str = "amd.com/gpu";
const OPT_OUT: &str = "polydra.dev/unlisted-accelerators=allowed";
/// The DeviceClass through which the scheduler serves `nvidia.com/gpu`.
const GPU_CLASS: &str = "gpu.nvidia.com.polydra.dev";

fn key(device_class: &str) -> String {
    format!("{device_class}.deviceclass.resource.k8s.io/devices")
}

fn quota(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": spec})
}

fn claim_on(device_class: &str, count: usize) -> Value {
    resource("ResourceClaim", "tried", json!({"devices": of_class(device_class, count)}))
}

/// Waits until Kubernetes counts under every key of the quota.
fn await_counted(case: &Case, name: &str) {
    let keys = |map: &Value| map.as_object().map(|map| Vec::from_iter(map.keys().cloned()));
    wait_for(
        "the quota to be counted",
        || case.get(&format!("resourcequota/{name}")),
        |quota| keys(&quota["status"]["used"]) == keys(&quota["spec"]["hard"]),
    );
}

fn limit(case: &Case, name: &str, hard: Value) {
    case.apply(&quota(name, json!({"hard": hard})));
    await_counted(case, name);
}

/// Applies what `polydra quota` writes for the class.
fn generate(case: &Case, class: &str, flags: &[&str]) {
    let written = polydra(&[&["quota", class], flags].concat(), "").unwrap();
    case.try_kubectl(&["apply", "-f-"], &written).unwrap();
    await_counted(case, class);
}

/// The policies learn of a quota a moment after it is written.
#[track_caller]
fn await_refused(case: &Case, object: &Value, reason: &str) {
    await_contains(|| case.dry_run(object).err().unwrap_or_default(), reason);
}

#[track_caller]
fn await_admitted(case: &Case, object: &Value) {
    wait_for("admission", || case.dry_run(object), Result::is_ok).unwrap();
}

fn ready_class(case: &Case, name: &str) -> Class {
    let class = Class::create(case, name, rollout("validated", &case.namespace));
    class.await_ready("Generated");
    class
}

/// A pod with the one line.
fn placed_pod(name: &str, class: &str, count: usize) -> Value {
    old_pod(name, &format!("class.polydra.dev/{class}"), count)
}

#[test]
fn a_quota_on_a_class_and_a_vendors_resource_closes_every_other_name() {
    let case = Case::new();
    ready_class(&case, "metered");
    generate(&case, "metered", &["--devices=1", "--also=amd.com/gpu=0"]);
    let closed = [
        "amd.polydra.dev",
        "accelerator.polydra.dev",
        "gpu.amd.com.polydra.dev",
        "metered.impl.mi300x",
        "metered.runtime.rocm",
    ];
    for name in closed {
        await_refused(&case, &claim_on(name, 4), &format!("add the key {} to it", key(name)));
    }
    let choices = [("a", "metered"), ("b", "amd.polydra.dev")]
        .map(|(name, class)| json!({"name": name, "deviceClassName": class}));
    let mut either = claim_on("metered", 1);
    either["spec"]["devices"]["requests"] = json!([{"name": "gpu", "firstAvailable": choices}]);
    await_refused(&case, &either, "but not the DeviceClass amd.polydra.dev");
    await_refused(&case, &claim_on("metered", 2), "exceeded quota");
    await_refused(&case, &old_pod("old", AMD_GPU, 1), "exceeded quota");

    for resource in [GPU, "nvidia.com/gpu.shared", "nvidia.com/mig-1g.18gb", "amd.com/dpx_nps2"] {
        let advice = format!("add the key requests.{resource} to it");
        await_refused(&case, &old_pod("old", resource, 1), &advice);
    }
    let mut early = pod("early", &[]);
    early["spec"]["initContainers"] = json!([old_container("first", "true", GPU, 1)]);
    await_refused(&case, &early, "but not nvidia.com/gpu");

    case.start_with("allowed", of_class("metered", 1));
    case.await_running("allowed");
}

#[test]
fn a_class_that_is_newer_than_the_quota_gives_nothing_until_it_is_listed() {
    let case = Case::new();
    ready_class(&case, "elder");
    generate(&case, "elder", &["--devices=1"]);
    ready_class(&case, "younger");
    let admins_class = resource(
        "DeviceClass",
        "own.example.com",
        json!({"selectors": [
            {"cel": {"expression": "device.driver == 'polydra.dev'"}},
        ]}),
    );
    case.apply_globally(&admins_class);
    case.await_class_resource("younger");

    // The controller's claim is refused when it is created, and the others when they are allocated.
    case.apply(&placed_pod("placed", "younger", 1));
    case.start_with("direct", of_class("younger", 1));
    case.start_with("own", of_class("own.example.com", 1));
    for (pod, class) in [("placed", "younger"), ("direct", "younger"), ("own", "own.example.com")] {
        case.await_event(pod, &format!("add the key {}", key(class)));
        assert_eq!(case.pod(pod)["spec"]["nodeName"], Value::Null);
    }
    assert!(case.pod("placed")["spec"]["schedulingGates"].is_array());
    let explained = || {
        polydra(&["explain", "-n", &case.namespace, "pod/direct"], "").unwrap_or_else(|text| text)
    };
    await_contains(explained, "Quota");

    generate(&case, "elder", &["--devices=1", "--also=younger=2,own.example.com=1"]);
    ["placed", "direct", "own"].iter().for_each(|pod| case.await_running(pod));
}

#[test]
fn a_vendors_resource_runs_through_dra_and_its_class_stays_closed_to_tenants() {
    let case = Case::new();
    limit(&case, "gpus", json!({"requests.nvidia.com/gpu": "2"}));
    await_refused(&case, &claim_on(GPU_CLASS, 1), &format!("add the key {}", key(GPU_CLASS)));
    assert!(case.run_old("old", GPU, 2).starts_with("/dev/nvidia"));
    await_refused(&case, &old_pod("more", GPU, 1), "exceeded quota");

    case.kubectl(&["create", "rolebinding", "own", "--clusterrole=polydra-tenant", "--user=t"]);
    let mut copied = claim_on(GPU_CLASS, 1);
    copied["metadata"]["annotations"] =
        json!({"resource.kubernetes.io/extended-resource-claim": "true"});
    let create = ["--as=t", "create", "--dry-run=server", "-f-"];
    let refusal = || case.try_kubectl(&create, &copied.to_string()).err().unwrap_or_default();
    await_contains(refusal, "it limits accelerators");
}

#[test]
fn an_older_claim_keeps_its_devices_but_gets_no_new_ones() {
    let case = Case::new();
    case.run("holder", AMD.first);
    case.claim("spare", of_class("amd.polydra.dev", 4));
    limit(&case, "none", json!({"requests.amd.com/gpu": "0"}));
    await_refused(&case, &claim_on("amd.polydra.dev", 4), "failed quota: none");

    case.apply(&pod("late", &["spare"]));
    case.await_event("late", "but not the DeviceClass amd.polydra.dev");
    assert_eq!(case.get("resourceclaim/spare")["status"]["allocation"], Value::Null);
    case.apply(&pod("second", &["holder"]));
    case.await_running("second");
}

#[test]
fn what_is_no_accelerator_is_neither_refused_nor_a_limit_on_accelerators() {
    let case = Case::new();
    let nics =
        json!({key("nic.example.com"): "4", "requests.nvidia.com/hostdev": "4", "pods": "9"});
    limit(&case, "nics", nics);
    case.dry_run(&claim_on("amd.polydra.dev", 4)).unwrap();
    case.dry_run(&old_pod("old", GPU, 1)).unwrap();

    limit(&case, "none", json!({"requests.amd.com/gpu": "0"}));
    await_refused(&case, &old_pod("old", GPU, 1), "failed quota: none");
    for (resource, count) in [("nvidia.com/hostdev", 1), ("amd.com/nic", 1), (GPU, 0)] {
        case.dry_run(&old_pod("old", resource, count)).unwrap();
    }
    case.dry_run(&pod("plain", &[])).unwrap();
    case.dry_run(&claim_on("nic.example.com", 1)).unwrap();

    // This name has no dot, as an AcceleratorClass's has none, but the device is another driver's.
    case.claim("nic", of_class("network", 1));
    let result = json!({"request": "gpu", "driver": "nic.example.com", "pool": "a", "device": "a"});
    let status = json!({"status": {"allocation": {"devices": {"results": [result]}}}}).to_string();
    let patch = ["patch", "resourceclaim/nic", "--subresource=status", "--type=merge"];
    case.kubectl(&[&patch[..], &["--dry-run=server", "-p", &status]].concat());
}

#[test]
fn each_quota_must_list_a_name_unless_it_has_the_label() {
    let case = Case::new();
    let (amd, nvidia) = ("amd.polydra.dev", "nvidia.polydra.dev");
    limit(&case, "first", json!({key(amd): "2"}));
    await_refused(&case, &claim_on(nvidia, 1), "failed quota: first");
    let second = quota("second", json!({"hard": {key(nvidia): "2"}})).to_string();
    let warned = case.try_kubectl(&["create", "--warnings-as-errors", "-f-"], &second);
    assert_contains(&warned.unwrap_err(), "this quota and first list different accelerators");
    await_refused(&case, &claim_on(amd, 1), "failed quota: second");

    case.kubectl(&["label", "--warnings-as-errors", "quota/second", OPT_OUT]);
    await_admitted(&case, &claim_on(amd, 1));
    await_refused(&case, &claim_on(nvidia, 1), "failed quota: first");
    case.kubectl(&["label", "quota/first", OPT_OUT]);
    await_admitted(&case, &claim_on("gpu.polydra.dev", 8));
    await_refused(&case, &claim_on(amd, 3), "exceeded quota: first");
}

#[test]
fn a_key_that_would_count_nothing_is_refused_and_a_scope_opens_no_class() {
    let case = Case::new();
    for name in ["requests.class.polydra.dev/big", "limits.class.polydra.dev/big.gpu"] {
        let useless = quota("useless", json!({"hard": {name: "1"}}));
        await_refused(&case, &useless, &format!("use the key {}", key("big")));
    }
    let scoped = |hard| quota("scoped", json!({"hard": hard, "scopes": ["NotTerminating"]}));
    await_refused(&case, &scoped(json!({key("big"): "1"})), "a quota that has no scope");

    case.apply(&scoped(json!({"requests.nvidia.com/gpu": "1"})));
    await_refused(&case, &claim_on("gpu.polydra.dev", 1), "this one counts no claims");
    case.dry_run(&old_pod("old", GPU, 1)).unwrap();
    let added = json!({"spec": {"hard": {"requests.class.polydra.dev/big": "1"}}}).to_string();
    let patched = case.try_kubectl(&["patch", "quota/scoped", "-p", &added], "");
    assert_contains(&patched.unwrap_err(), "would count nothing");
}

#[test]
fn kueue_charges_the_vendors_resources_to_the_first_class_that_has_their_devices() {
    let case = Case::new();
    ready_class(&case, "queued");
    ready_class(&case, "also-queued");
    let written = polydra(&["quota", "queued", "also-queued", "--kueue"], "").unwrap();
    let to_json = ["patch", "--local", "--type=merge", "-p={}", "-o=json", "-f-"];
    let config: Value = serde_json::from_str(&try_kubectl(&to_json, &written).unwrap()).unwrap();
    let names = |index: usize| {
        let mapping = &config["resources"]["deviceClassMappings"][index];
        Vec::from_iter(mapping["deviceClassNames"].as_array().unwrap().iter().map(text))
    };
    assert_eq!(names(0)[..3], ["queued", "gpu.amd.com.polydra.dev", GPU_CLASS]);
    assert!(names(1).iter().all(|name| name.starts_with("also-queued")), "{written}");
    // A transformation as well would charge the pod twice.
    assert!(!config["resources"]["transformations"].to_string().contains(GPU), "{written}");
}

#[test]
fn a_template_cannot_choose_what_kueue_charges_for_a_whole_device() {
    let case = Case::new();
    ready_class(&case, "measured");
    let written = polydra(&["quota", "measured", "--kueue", "--by-memory"], "").unwrap();
    // The first document is Kueue's configuration, which is no object of the cluster.
    let (_, policy) = written.split_once("\n---\n").unwrap();
    let policy = policy.to_owned();
    try_kubectl(&["apply", "-f-"], &policy).unwrap();
    case.finally(move || drop(try_kubectl(&["delete", "-f-"], &policy)));
    let template = |requests: &[Value]| {
        let spec = json!({"spec": {"devices": {"requests": requests}}});
        resource("ResourceClaimTemplate", "tried", spec)
    };
    let naming = |name: &str, class: &str, capacity: &str| {
        request(name, json!({"deviceClassName": class, "capacity": {"requests": {capacity: "1"}}}))
    };
    let plain = request("plain", json!({"deviceClassName": "measured"}));
    for class in ["measured", "measured.impl.h100"] {
        let understated = template(&[plain.clone(), naming("a", class, "memory")]);
        await_refused(&case, &understated, "Kueue would charge only the memory");
    }
    let others = [plain, naming("a", "other", "memory"), naming("b", "measured", "cores")];
    case.dry_run(&template(&others)).unwrap();
    case.dry_run(&template(&[])).unwrap();
}
