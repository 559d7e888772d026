//! `polydra explain` on staged causes.

use polydra_sim::nvidia;

use crate::harness::{vendor, *};

pub fn explain(case: &Case, name: &str) -> Value {
    let output = polydra(&["explain", name, "-n", &case.namespace, "-o=json"], "").unwrap();
    serde_json::from_str(&output).unwrap()
}

/// Waits until the report has this cause and this part in its message, and the scheduler has
/// answered.
#[track_caller]
fn expect(case: &Case, pod: &str, cause: &str, part: &str) -> Value {
    let is_expected = |report: &Value| {
        // The scheduler does not look at a pod that lacks its claims, and says nothing of one that
        // it placed.
        let is_answered = !report["scheduler"].is_null()
            || matches!(cause, "Quota" | "MissingClaim" | "PrepareFailed");
        report["cause"] == cause
            && text(&report["findings"][0]["message"]).contains(part)
            && is_answered
    };
    wait_for(&format!("{pod} to be {cause}"), || explain(case, pod), is_expected)
}

pub fn list(objects: impl IntoIterator<Item = Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)})
}

/// Deletes whole collections when the test ends, which is much faster than one object at a time.
pub fn sweep_afterwards(case: &Case, paths: impl IntoIterator<Item = String>) {
    let paths = Vec::from_iter(paths);
    case.finally(move || {
        paths.iter().for_each(|path| drop(try_kubectl(&["delete", "--raw", path], "")))
    });
}

pub fn workloads(case: &Case) -> [String; 2] {
    let namespace = &case.namespace;
    [
        format!("/api/v1/namespaces/{namespace}/pods"),
        format!("/apis/{}/namespaces/{namespace}/resourceclaims", *RESOURCE_API),
    ]
}

/// A claim and a pod with these fields in its spec, both with this name.
fn staged(name: &str, devices: Value, fields: Value) -> [Value; 2] {
    let mut pod = pod(name, &[name]);
    pod["spec"].as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap_or_default());
    [resource("ResourceClaim", name, json!({"devices": devices})), pod]
}

#[test]
fn each_staged_cause_is_named() {
    let case = Case::new();
    sweep_afterwards(&case, workloads(&case));
    let tree = case.hardware(NVIDIA);
    nvidia::set_readings(&tree, "2a:00.0 ecc 1").unwrap();
    case.finally(move || nvidia::set_readings(&tree, "").unwrap());
    let implementation =
        json!({"name": "new", "model": "mi300x", "stage": "canary", "namespaces": ["pilot"]});
    case.apply_globally(&json!({"apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
        "metadata": {"name": "explained"}, "spec": {"implementations": [implementation]}}));
    case.apply(&resource(
        "ResourceClaimTemplate",
        "tpu",
        json!({"spec": {"devices": of_class("npu.polydra.dev", 1)}}),
    ));
    let hard = json!({"npu.polydra.dev.deviceclass.resource.k8s.io/devices": "0"});
    case.apply(&json!({
        "apiVersion": "v1", "kind": "ResourceQuota",
        "metadata": {"name": "none", "labels": {"polydra.dev/unlisted-accelerators": "allowed"}},
        "spec": {"hard": hard},
    }));
    wait_until("the quota", || case.get("resourcequota/none")["status"]["used"].is_object());
    case.run("holder", AMD.first);
    wait_until("the taint", || {
        NVIDIA.slices().iter().any(|slice| slice.to_string().contains("\"taints\""))
    });

    let h100 = |count| some(count, "a.model == 'h100'");
    let (mut one_root, mut misconfigured) = (h100(5), only(AMD.second));
    one_root["constraints"] = json!([{"matchAttribute": "resource.kubernetes.io/numaNode"}]);
    misconfigured["config"] = json!([env_config(&[], json!(["not", "a", "map"]))]);
    let mut greedy = container("main", IDLE, json!([]));
    greedy["resources"]["requests"] = json!({"cpu": "1000"});
    let templated =
        json!({"resourceClaims": [{"name": "quota", "resourceClaimTemplateName": "tpu"}]});
    let lost = json!({"resourceClaims": [{"name": "lost", "resourceClaimName": "nowhere"}]});
    let old = old_container("main", IDLE, "example.com/none", 1);
    let gated = json!({"schedulingGates": [{"name": "example.com/queue"}]});
    let plain = || Value::Null;
    let causes = [
        ("no-class", of_class("nothing", 1), plain(), "MissingClass", "DeviceClass nothing"),
        (
            "empty",
            of_class("tpu.polydra.dev", 1),
            plain(),
            "EmptyClass",
            "in class tpu.polydra.dev",
        ),
        (
            "many",
            of_class("gpu.polydra.dev", 9),
            json!({"nodeSelector": {"no": "node"}}),
            "TooFew",
            "more than 8",
        ),
        (
            "picky",
            some(1, "a.kind == 'gpu' && a.memoryGiB > 200"),
            plain(),
            "Selector",
            "`a.memoryGiB > 200`",
        ),
        ("typo", some(1, "a.memroy > 1"), plain(), "SelectorError", "no such key: memroy"),
        (
            "exotic",
            some(1, "[1].all(i, v, v == 2)"),
            plain(),
            "CannotEvaluate",
            "`[1].all(i, v, v == 2)`",
        ),
        ("sick", only(NVIDIA.second), plain(), "Unhealthy", "does not tolerate its taint"),
        ("second", only(AMD.first), plain(), "InUse", "a claim holds it"),
        ("intolerant", h100(1), json!({"tolerations": []}), "NodeFilter", "taint nvidia.com/gpu"),
        ("aligned", one_root, plain(), "Constraint", "more than 4 satisfying matchAttribute"),
        ("early", of_class("explained", 1), plain(), "Canary", "does not list namespace"),
        ("quota", h100(1), templated, "Quota", "exceeded quota: none"),
        ("lost", h100(1), lost, "MissingClaim", "ResourceClaim nowhere"),
        ("gated", h100(1), gated, "Gated", "example.com/queue"),
        ("greedy", h100(1), json!({"containers": [greedy]}), "OtherFilter", "CPU"),
        (
            "old",
            h100(1),
            json!({"resourceClaims": [], "containers": [old]}),
            "NoDevices",
            "example.com/none",
        ),
        ("broken", misconfigured, plain(), "PrepareFailed", "env"),
    ];
    let objects = causes
        .iter()
        .flat_map(|(pod, devices, fields, ..)| staged(pod, devices.clone(), fields.clone()));
    case.apply(&list(objects));
    for (pod, _, _, cause, part) in causes {
        let report = expect(&case, pod, cause, part);
        if pod == "second" {
            assert_eq!(report["inTheWay"][0]["pods"], json!(["holder"]), "{report:#}");
        } else if pod == "aligned" {
            assert_eq!(report["nearest"][0]["change"], "ask for 4, not 5", "{report:#}");
        }
    }
    let is_whole = |report: &Value| {
        report["records"][0].as_object().is_some_and(|record| !record.contains_key("missing"))
    };
    let running = wait_for("the record", || explain(&case, "claim/holder"), is_whole);
    assert_eq!(
        (&running["cause"], &running["records"][0]["devices"][0]["model"]),
        (&json!("Running"), &json!("mi300x"))
    );

    let seen = as_tenant(&case, "no-class");
    assert_contains(&seen, "there is no DeviceClass nothing");
    assert_contains(&seen, "Missing: you may not read ");
    let seen = as_tenant(&case, "second");
    assert_contains(&seen, "cannot allocate all claims");
    assert!(!seen.contains("holder"), "{seen}");
}

/// The text that someone gets who may read only this namespace.
fn as_tenant(case: &Case, pod: &str) -> String {
    let kinds = "--resource=pods,events,resourceclaims,resourceclaimtemplates";
    if case.try_kubectl(&["create", "role", "tenant", "--verb=get,list", kinds], "").is_ok() {
        case.kubectl(&["create", "rolebinding", "tenant", "--role=tenant", "--user=tenant"]);
    }
    let mut config: Value =
        serde_json::from_str(&kubectl(&["config", "view", "--raw", "-o=json"])).unwrap();
    config["users"][0]["user"]["as"] = "tenant".into();
    let file = tempfile::NamedTempFile::new_in(state_dir()).unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    let args =
        ["explain", pod, "-n", &case.namespace, "--kubeconfig", file.path().to_str().unwrap()];
    wait_for("the role to hold", || polydra(&args, ""), Result::is_ok).unwrap()
}

#[test]
fn a_count_that_no_pool_meets_is_named_also_behind_a_scheduler_timeout() {
    let case = Case::new();
    let devices = Vec::from_iter((0..15).map(|index| json!({"name": format!("d{index}")})));
    let pool = json!({"name": "slow", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({
        "driver": "slow.example.com", "nodeName": NVIDIA.name, "pool": pool, "devices": devices,
    });
    let selectors = json!([{"cel": {"expression": "device.driver == 'slow.example.com'"}}]);
    case.apply_globally(&resource("ResourceSlice", "slow", slice));
    case.apply_globally(&resource("DeviceClass", "slow", json!({"selectors": selectors})));
    case.start_with("slow", of_class("slow", 16));
    let report = match *MINOR {
        ..36 => expect(&case, "slow", "SchedulerTimeout", "tries every order"),
        _ => expect(&case, "slow", "TooFew", "more than 15"),
    };
    case.end("slow");
    assert_eq!(
        report["findings"].as_array().unwrap().last().unwrap()["cause"],
        "TooFew",
        "{report:#}"
    );
    assert_eq!(report["nearest"][0]["change"], "ask for 15, not 16");
}

#[test]
fn a_paused_family_is_named_with_its_label() {
    let case = Case::new();
    case.finally(|| {
        NVIDIA.label("polydra.dev/pause.nvidia-");
        NVIDIA.await_published(8);
    });
    NVIDIA.label("polydra.dev/pause.nvidia=true");
    NVIDIA.await_published(0);
    case.start_with("paused", some(1, "a.model == 'h100'"));
    expect(&case, "paused", "NotOffered", "paused by the node label polydra.dev/pause.nvidia=true");
}

#[test]
fn with_the_gates_off_an_old_manifest_is_told_the_command_that_makes_it_run() {
    const CLASS: &str = "deviceclass/gpu.nvidia.com.polydra.dev";
    let gates = with_gates("DRAExtendedResource=false,DRAConsumableCapacity=false");
    let case = Case::new();
    vendor::reset_afterwards(&case);
    let advice = polydra(&["doctor"], "").unwrap();
    assert_contains(&advice, "DRAConsumableCapacity is off");
    assert_eq!(advice.contains("DRAConsumableCapacity=true"), *MINOR > 34, "{advice}");

    case.apply(&old_pod("old", GPU, 1));
    let report = expect(&case, "old", "Fits", "");
    assert_contains(&report["notes"].to_string(), "DRAExtendedResource, which is off");
    // A cluster that never had the gate has never stored the name.
    kubectl(&["patch", CLASS, "--type=merge", r#"-p={"spec": {"extendedResourceName": null}}"#]);
    let report = expect(&case, "old", "NotOffered", "DRAExtendedResource is off");
    let message = text(&report["findings"][0]["message"]);
    let command = message.split_once("run: polydra ").unwrap().1;
    polydra(&Vec::from_iter(command.split(' ')), "y\n").unwrap();
    case.await_running("old");
    case.end("old");

    polydra(&["migrate", "--to=dra", NVIDIA.name, "--yes"], "").unwrap();
    case.apply(&old_pod("late", GPU, 1));
    let report = expect(&case, "late", "NotOffered", command);
    assert!(!report.to_string().contains("Unhealthy"), "{report:#}");

    drop((case, gates));
    wait_until("the name to come back", || get(&[CLASS])["spec"]["extendedResourceName"] == GPU);
}
