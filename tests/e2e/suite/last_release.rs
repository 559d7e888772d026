//! From the last release to this build and back, under running pods. `hack/test --upgrade` builds
//! that release, and starts a cluster on which nothing is installed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use polydra_sim::nvidia;

use crate::harness::*;

const AMD_GPU: &str = "amd.com/gpu";
const CLASS: &str = "training";
const SHIPPED_CLASS: &str = "high-memory-training";
/// The bus of the GPU that is partitioned on demand.
const PARTITIONED: u8 = 0x18;
const CONFIG: &str = r#"nodeConfig=[{
  "partitions": [
    {"devices": {"id": "GPU-5a1e0018-7c3b-4f0e-9d21-000000000018"}, "onDemand": true}
  ],
  "sharing": [
    {"devices": {"id": "GPU-5a1e00ba-7c3b-4f0e-9d21-0000000000ba"}, "by": "shares", "shares": 4},
    {"devices": {"id": "GPU-5a1e00db-7c3b-4f0e-9d21-0000000000db"}, "by": "shares", "shares": 4}
  ]
}]"#;
/// The release publishes shares as capacity and this build as replicas. After a rollback, a GPU
/// whose replicas are held takes no new claim, or it could be overcommitted.
const OTHER_SHAPE: &str = "not offered until its holders have ended, since its sharing has changed";

fn released(name: &str) -> String {
    let dir = std::env::var_os("POLYDRA_LAST_RELEASE").expect("run this with hack/test --upgrade");
    PathBuf::from(dir).join(name).display().to_string()
}

/// Runs a Helm command on a chart, with no flag that would force its way past a conflict.
fn helm(verb: &str, chart: &str, flags: &[&str]) {
    // The release's schema refuses some of the suite's values.
    let values = "--set=hostRoot=/var/lib/polydra-sim,env.POLYDRA_TPU_METADATA_ADDRESS=none";
    let release = ["helm", verb, "polydra", chart, "-n=polydra", values];
    cluster(&[&release[..], &["--set-json", CONFIG], flags].concat());
}

fn await_image(tag_is_released: bool) {
    await_rollout();
    kubectl(&["-n=polydra", "rollout", "status", "deployment", "--timeout=3m"]);
    for node in [NVIDIA, AMD] {
        let image = text(&node.await_agent()["spec"]["containers"][0]["image"]);
        assert_eq!(image == "polydra:released", tag_is_released, "{image}");
    }
}

fn install_the_release() {
    for node in [NVIDIA, AMD] {
        polydra_sim::build(node.profile, node.tree().root()).unwrap();
    }
    AMD.label("polydra.dev/mode=device-plugin");
    helm("install", &released("chart"), &["--create-namespace", "--set=image.tag=released"]);
    await_image(true);
}

/// Creates a class, edits one that the release made, and makes an AcceptanceRun with the release's
/// own command.
fn define_classes(case: &Case) {
    case.apply(&json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
        "metadata": {"name": CLASS},
        "spec": {"implementations": [{"name": "h100", "model": "h100", "stage": "validated"}]},
    }));
    for class in [CLASS, SHIPPED_CLASS] {
        kubectl(&["wait", "acceleratorclass", class, "--for=create", "--timeout=1m"]);
        kubectl(&["wait", "acceleratorclass", class, "--for=condition=Ready", "--timeout=1m"]);
    }
    // With namespaces, a retired implementation keeps its DeviceClass for their fallback lists.
    let retire = r#"-p=[
        {"op": "replace", "path": "/spec/implementations/1/stage", "value": "retired"},
        {"op": "add", "path": "/spec/implementations/1/namespaces", "value": ["pilot"]}
    ]"#;
    kubectl(&["patch", "acceleratorclass", SHIPPED_CLASS, "--type=json", retire]);

    let benchmark = container("main", "echo speed=1000 >/dev/termination-log", Value::Null);
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "benchmark"},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [benchmark]}}}});
    let accept = ["accept", CLASS, "--job=-", "-i=h100", "--no-baseline", "-n", &case.namespace];
    let command = released("polydra");
    try_cluster(&[&["run", &command], &accept[..]].concat(), &job.to_string()).unwrap();
    assert_eq!(items(&["acceptanceruns"]).len(), 1);
}

/// Starts one pod for each way of getting a device, and returns their names.
fn start_pods(case: &Case, stage: &str) -> Vec<String> {
    let name = |way: &str| format!("{stage}-{way}");
    let of_class = json!({"requests": [request("gpu", json!({"deviceClassName": CLASS}))]});
    case.start_with(&name("part"), some(1, "a.partition == '1g.10gb'"));
    case.await_running(&name("part"));
    case.start_with(&name("share"), some(1, "a.shared"));
    case.start_with(&name("class"), of_class);
    case.apply(&old_pod(&name("plugin"), AMD_GPU, 1));
    case.apply(&old_pod(&name("extended"), GPU, 1));
    let names = ["part", "share", "class", "plugin", "extended"].map(name);
    for pod in &names {
        case.await_running(pod);
        assert!(case.usable_gpus(pod).starts_with("/dev/"), "{pod} has no GPU");
    }
    names.into()
}

/// All that an upgrade must leave as it is.
fn observe(case: &Case, pods: &[String]) -> BTreeMap<String, Value> {
    let mut seen = BTreeMap::new();
    for name in pods {
        let container = &case.pod(name)["status"]["containerStatuses"][0];
        let devices = (case.usable_gpus(name), case.sh(name, "echo /dev/nvidia-caps/*"));
        let facts = json!([container["containerID"], container["ready"], devices]);
        seen.insert(format!("pod {name}"), facts);
    }
    for object in items(&["acceleratorclasses,acceptanceruns"]) {
        let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
        seen.insert(name, json!([object["metadata"]["uid"], object["spec"]]));
    }
    for class in items(&["deviceclasses"]) {
        let name = format!("DeviceClass {}", class["metadata"]["name"]);
        seen.insert(name, json!([class["metadata"]["uid"], class["spec"]["extendedResourceName"]]));
    }
    let instances = nvidia::modes(&NVIDIA.tree(), PARTITIONED).unwrap().instances;
    seen.insert("MIG instances".into(), format!("{instances:?}").into());
    seen.insert(
        "token".into(),
        get(&["-n=polydra", "secret/polydra-telemetry"])["data"]["token"].clone(),
    );
    seen.insert("claims in the ledger".into(), NVIDIA.held().into());
    seen.insert("served by the plugin".into(), AMD.served_by("DevicePlugin").into());
    seen
}

#[track_caller]
fn assert_nothing_changed(case: &Case, pods: &[String], before: &BTreeMap<String, Value>) {
    let after = observe(case, pods);
    let changed = before.iter().filter(|(name, value)| after.get(*name) != Some(value));
    let changed =
        changed.map(|(name, value)| format!("{name}: {value}, then {:?}", after.get(name)));
    assert_eq!(Vec::from_iter(changed), [""; 0]);
    for node in [NVIDIA, AMD] {
        let problems = || node.status()["problems"].as_array().cloned().unwrap_or_default();
        wait_for("a node with no other problem", problems, |problems| {
            problems.len() <= 1 && problems.iter().all(|problem| problem["message"] == OTHER_SHAPE)
        });
    }
    for pod in pods.iter().filter(|pod| pod.ends_with("plugin")) {
        wait_for("the plugin's holder", || AMD.held_by(pod), |devices| devices.len() == 1);
    }
}

/// A container that starts again gets its devices from a spec that another version may have
/// written.
fn restart_with_same_devices(case: &Case, pod: &str) {
    let before = case.usable_gpus(pod);
    case.restart_container(pod);
    assert_eq!(case.usable_gpus(pod), before);
}

#[test]
#[ignore = "builds the last release; run it with hack/test --upgrade"]
fn an_upgrade_and_a_rollback_restart_nothing_and_lose_nothing() {
    install_the_release();
    let case = Case::on_own_install();
    define_classes(&case);
    let mut pods = start_pods(&case, "released");
    let before = observe(&case, &pods);

    let chart = repo().join("chart").display().to_string();
    helm("upgrade", &chart, &[]);
    await_image(false);
    assert_nothing_changed(&case, &pods, &before);
    ["released-part", "released-plugin"]
        .iter()
        .for_each(|pod| restart_with_same_devices(&case, pod));
    pods.extend(start_pods(&case, "upgraded"));
    let mut before = observe(&case, &pods);

    cluster(&["helm", "rollback", "polydra", "-n=polydra"]);
    await_image(true);
    // The release cannot pass a device through, so that class must go with this chart.
    let passthrough = r#"DeviceClass "passthrough.polydra.dev""#;
    before.remove(passthrough).unwrap();
    assert!(!observe(&case, &pods).contains_key(passthrough));
    assert_nothing_changed(&case, &pods, &before);
    ["upgraded-part", "upgraded-plugin"]
        .iter()
        .for_each(|pod| restart_with_same_devices(&case, pod));
    pods.extend(start_pods(&case, "rolled-back"));
    // The release can end what this build prepared.
    pods.extract_if(.., |pod| pod == "upgraded-part" || pod == "upgraded-class")
        .for_each(|pod| case.end(&pod));
    let before = observe(&case, &pods);

    // Agents that never become ready leave the release's in place, which must serve under this
    // chart.
    helm("upgrade", &chart, &["--set=cdiDir=/var/run/unread"]);
    wait_for("a second agent", || NVIDIA.agents().len() + AMD.agents().len(), |count| *count > 2);
    case.run_old("meanwhile", GPU, 1);
    case.end("meanwhile");

    helm("upgrade", &chart, &[]);
    await_image(false);
    assert_nothing_changed(&case, &pods, &before);
    case.kubectl(&["delete", "pods", "--all"]);
    wait_for(
        "every GPU to be offered",
        || NVIDIA.status()["problems"].to_string(),
        |problems| !problems.contains(OTHER_SHAPE),
    );
    let modes = || nvidia::modes(&NVIDIA.tree(), PARTITIONED).unwrap();
    wait_for("the GPU to be whole again", modes, |modes| *modes == nvidia::Modes::default());
}
