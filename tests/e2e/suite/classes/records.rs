//! The container's file, the claim's device status, and the controller's record.

use crate::harness::*;

const FILES: &str = "/var/run/kubernetes.io/dra-device-attributes";
const CONTROLLER: &str = "-l=app.kubernetes.io/component=controller";

/// Creates an AcceleratorClass for the length of the test, and waits for its DeviceClass.
pub fn define_class(case: &Case, name: &str, implementations: Value) {
    case.apply_globally(&json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
        "metadata": {"name": name}, "spec": {"implementations": implementations},
    }));
    wait_until("its DeviceClass", || try_kubectl(&["get", "deviceclass", name], "").is_ok());
}

/// The objects in the file of a claim's request `gpu`.
pub fn metadata(case: &Case, pod: &str, claim: &str) -> Vec<Value> {
    let file = case.sh(pod, &format!("cat {FILES}/{claim}/gpu/polydra.dev-metadata.json"));
    file.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Waits until the namespace's events hold this many records, and returns them sorted.
#[track_caller]
pub fn await_records(case: &Case, count: usize) -> Vec<Value> {
    let records = || {
        let events =
            items(&["events", "-n", &case.namespace, "--field-selector=reason=AllocationRecord"]);
        let json = |event: &Value| text(&event["metadata"]["annotations"]["polydra.dev/record"]);
        events.iter().map(|event| serde_json::from_str(&json(event)).unwrap()).collect()
    };
    let mut records: Vec<Value> =
        wait_for("the records", records, |all: &Vec<_>| all.len() == count);
    records.sort_by_key(|record| (text(&record["pod"]), text(&record["container"])));
    records
}

/// The namespace's records in the log of the present controllers.
fn logged(case: &Case) -> Vec<Value> {
    let log = try_kubectl(&["-n=polydra", "logs", CONTROLLER, "--tail=-1"], "").unwrap_or_default();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line["namespace"] == *case.namespace).collect()
}

#[test]
fn the_file_the_status_the_event_and_the_log_are_true_and_a_record_is_made_once() {
    let case = Case::new();
    define_class(
        &case,
        "recorded",
        json!([{"name": "hopper", "model": "h100", "stage": "validated"}]),
    );
    let claim = case.start_with("pod", of_class("recorded", 2));
    case.await_running("pod");
    let (names, node) = (case.allocated("pod"), &get(&["node", NVIDIA.name])["status"]["nodeInfo"]);
    let id = |index: usize| case.sh("pod", &format!("echo ${}", variable(&names[index])));

    let objects = metadata(&case, "pod", "resourceclaims/pod");
    let versions: Vec<_> = objects.iter().map(|object| text(&object["apiVersion"])).collect();
    assert_eq!(
        versions,
        ["v1beta1", "v1alpha1"].map(|version| format!("metadata.resource.k8s.io/{version}"))
    );
    assert_eq!(
        objects[0]["metadata"],
        json!({"name": "pod", "namespace": claim.namespace, "uid": claim.uid, "generation": 1})
    );
    let second = &objects[0]["requests"][0]["devices"][1];
    assert_eq!([&second["name"], &second["pool"]], [&names[1], NVIDIA.name]);
    assert_eq!(second["attributes"]["id"], json!({"string": id(1)}));
    assert_eq!(second["attributes"]["driverVersion"], json!({"version": "550.163.1"}));
    let write = format!("(: >{FILES}/resourceclaims/pod/gpu/polydra.dev-metadata.json) 2>&1; true");
    assert_contains(&case.sh("pod", &write), "Read-only file system");

    let status = || case.get("resourceclaim/pod")["status"].take();
    if !RESOURCE_API.ends_with("v1beta1") {
        let devices =
            &wait_for("its status", status, |status| status["devices"].is_array())["devices"];
        assert_eq!(devices[1]["device"], names[1]);
        assert_eq!(devices[1]["data"]["attributes"]["id"], id(1));
        assert_eq!(devices[1]["data"]["firmwareVersion"], "96.00.99.00.01");
    }

    let (pod, mut record) = (case.pod("pod"), await_records(&case, 1).remove(0));
    let container = &pod["status"]["containerStatuses"][0];
    let device = |index: usize| {
        json!({
            "claim": "pod", "request": "gpu", "deviceClass": "recorded", "class": "recorded",
            "implementation": "hopper",
            "shared": false, "adminAccess": false, "pool": NVIDIA.name, "device": names[index],
            "id": id(index), "vendor": "nvidia", "model": "h100",
            "product": "NVIDIA H100 80GB HBM3", "architecture": "sm_90", "memoryGiB": 80,
            "interconnect": "nvlink", "partition": "",
            "driverVersion": "550.163.01", "firmwareVersion": "96.00.99.00.01", "runtime": "cuda",
            "stack": "",
        })
    };
    assert_eq!(
        record,
        json!({
            "namespace": case.namespace, "pod": "pod", "podUid": pod["metadata"]["uid"],
            "owner": "", "container": "main",
            "startedAt": container["state"]["running"]["startedAt"], "image": "polydra-shell:local",
            "imageDigest": text(&container["imageID"]).rsplit('@').next(), "node": NVIDIA.name,
            "osImage": node["osImage"], "kernelVersion": node["kernelVersion"],
            "containerRuntimeVersion": node["containerRuntimeVersion"],
            "devices": [device(0), device(1)],
        })
    );
    record["kind"] = "AllocationRecord".into();
    case.restart_container("pod");
    await_eq(|| logged(&case), [record]);

    kubectl(&["-n=polydra", "delete", "pods", CONTROLLER]);
    case.run("later", AMD.first);
    let log = wait_for("the new leader's log", || logged(&case), |log| !log.is_empty());
    assert_eq!(Vec::from_iter(log.iter().map(|line| &line["pod"])), ["later"]);
    assert_eq!(log[0]["devices"][0]["class"], "");

    case.kubectl(&["delete", "pod/pod"]);
    wait_for("its release, with no status left", status, |status| *status == json!({}));
    case.end("pod");
    assert_eq!(await_records(&case, 2)[1]["devices"][0]["device"], names[0]);
}

#[test]
fn pods_of_a_job_that_ends_at_once_and_is_deleted_have_their_file_and_whole_records() {
    let case = Case::new();
    define_class(
        &case,
        "brief",
        json!([{"name": "cdna", "model": "mi300x", "stage": "validated"}]),
    );
    let devices = of_class("brief", 1);
    case.apply(&resource("ResourceClaimTemplate", "one", json!({"spec": {"devices": devices}})));
    let check =
        format!("grep '\"podClaimName\":\"own\"' {FILES}/resourceclaimtemplates/own/gpu/*.json");
    let metadata = json!({"name": "brief"});
    case.apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {
        "completions": 3, "parallelism": 3, "backoffLimit": 0, "ttlSecondsAfterFinished": 0,
        "template": {"spec": {
            "restartPolicy": "Never", "tolerations": [{"operator": "Exists"}],
            "resourceClaims": [{"name": "own", "resourceClaimTemplateName": "one"}],
            "initContainers": [container("check", &check, json!([{"name": "own"}]))],
            "containers": [
                container("main", "true", json!([{"name": "own"}])),
                container("other", "true", json!([])),
            ],
        }},
    }}));
    wait_until("all of it to go", || case.kubectl(&["get", "jobs,pods,resourceclaims"]).is_empty());
    for (record, container) in await_records(&case, 6).iter().zip(["check", "main"].iter().cycle())
    {
        let device = &record["devices"][0];
        assert_eq!(
            json!([
                record["owner"],
                record["container"],
                record["missing"],
                device["implementation"],
                device["firmwareVersion"]
            ]),
            json!(["Job/brief", container, null, "cdna", "113-M3000100-102"])
        );
    }
}

#[test]
fn a_claim_can_do_without_the_file() {
    let case = Case::new();
    let (mut devices, mut config) = (only(AMD.first), env_config(&[], json!({})));
    config["opaque"]["parameters"]["metadataFile"] = false.into();
    devices["config"] = json!([config]);
    case.claim("pod", devices);
    case.apply(&pod("pod", &["pod"]));
    case.await_running("pod");
    assert_eq!(case.sh("pod", "ls /var/run"), "secrets");
}

#[test]
fn an_agent_can_write_only_its_own_devices_status() {
    if RESOURCE_API.ends_with("v1beta1") {
        return;
    }
    let case = Case::new();
    case.claim("claim", some(3, "true"));
    let keys =
        [("polydra.dev", AMD.name), ("polydra.dev", NVIDIA.name), ("other.example.com", AMD.name)];
    let entry = |index: usize, data: u8| {
        let (driver, pool) = keys[index];
        json!({"driver": driver, "pool": pool, "device": "d", "data": {"n": data}})
    };
    let results = keys.map(
        |(driver, pool)| json!({"request": "gpu", "driver": driver, "pool": pool, "device": "d"}),
    );
    let patch = |flags: &[&str], status: Value| {
        let patch = json!({"status": status}).to_string();
        let args = ["patch", "-f-", "--subresource=status", "--type=merge", "-p", &patch];
        let claim = resource("ResourceClaim", "claim", json!({}));
        case.try_kubectl(&[&args, flags].concat(), &claim.to_string())
    };
    let others = [entry(1, 0), entry(2, 0)];
    let node = json!({"key": "metadata.name", "operator": "In", "values": [AMD.name]});
    let allocation = json!({
        "devices": {"results": results},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [node]}]},
    });
    patch(&[], json!({"allocation": allocation, "devices": others})).unwrap();
    let token = AMD.agent_token();
    let as_agent = |status| patch(&["--token", &token, "--dry-run=server"], status);

    as_agent(json!({"devices": [entry(0, 1), entry(1, 0), entry(2, 0)]})).unwrap();
    for refused in [
        json!({"devices": [entry(1, 1), entry(2, 0)]}),
        json!({"devices": [entry(1, 0), entry(2, 1)]}),
        json!({"devices": [entry(0, 1)]}),
        json!({"allocation": null, "devices": null}),
        json!({"reservedFor": [{"resource": "pods", "name": "a", "uid": "b"}]}),
    ] {
        let refusal = as_agent(refused).unwrap_err();
        // From 1.36 the API server refuses some of these itself, before it asks our policy.
        if *MINOR < 36 || !refusal.contains(r#"requires resource="resourceclaims/"#) {
            assert_contains(&refusal, "this agent may change only the status");
        }
    }
}
