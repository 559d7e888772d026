//! Vendors' drivers that stay, return, or cannot be carried on from.

use crate::harness::vendor::{self, Plugin, SWITCH};
use crate::harness::*;

const TAKEOVER: &str = "polydra.dev/takeover.nvidia=true";

/// An admin's slip brings the vendor's plugin back. Afterwards the node offers `allocatable` again.
fn return_and_leave(case: &Case, allocatable: usize, meanwhile: impl FnOnce()) {
    NVIDIA.label(&format!("{SWITCH}=true"));
    vendor::await_pod(case);
    // The vendor's socket can start the fence before the agent next lists the DaemonSets.
    let daemon_sets = || NVIDIA.await_family("Fenced")["daemonSets"].to_string();
    wait_for("the status to name the DaemonSet", daemon_sets, |names| names.contains(vendor::NAME));
    wait_until("the taint", || NVIDIA.is_tainted());
    meanwhile();
    NVIDIA.label(&format!("{SWITCH}=false"));
    NVIDIA.await_family("Served");
    wait_until("the taint to go", || !NVIDIA.is_tainted());
    NVIDIA.await_allocatable(GPU, allocatable);
}

#[test]
fn a_vendors_plugin_that_returns_is_fenced_and_loses_the_name_in_either_mode() {
    let case = Case::new();
    Plugin { by_operator: true, passes_nodes: true, ..Plugin::default() }.install(&case);
    let observer = Observer::start(NVIDIA);
    case.run_old("theirs", GPU, 2);
    guide_step("operator-takeover", NVIDIA);
    let racer = |name: &str| {
        let mut pod = old_pod(name, GPU, 1);
        pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        pod["spec"]["nodeName"] = NVIDIA.name.into();
        case.apply(&pod);
    };

    return_and_leave(&case, 8, || {
        case.apply(&old_pod("patient", GPU, 1));
        racer("racer");
        case.await_running("racer");
        assert!(case.is_ours("racer"));
        case.await_event("patient", "untolerated taint");
    });
    case.await_running("patient");
    assert!(case.is_ours("patient"));
    case.kubectl(&["delete", "pod/patient", "pod/racer"]);

    // Here the vendor would give out the GPUs of a claim, which the kubelet knows nothing of.
    guide_step("to-dra", NVIDIA);
    NVIDIA.await_published(6);
    case.start_with("claim", some(6, "a.vendor == 'nvidia'"));
    case.await_running("claim");
    return_and_leave(&case, 0, || {
        racer("refused");
        let reason = || case.pod("refused")["status"]["reason"].clone();
        wait_for("the kubelet to refuse it", reason, Value::is_string);
    });
    assert_eq!(NVIDIA.held_by("theirs").len(), 2);
    observer.assert_no_double_grant();
}

#[test]
fn the_observer_catches_replicas_of_one_gpu_and_their_takeover_needs_the_same_config() {
    let case = Case::new();
    Plugin { by_operator: true, replicas: Some(2), ..Plugin::default() }.install(&case);
    let observer = Observer::start(NVIDIA);
    case.run_old("most", GPU, 15);
    wait_until("the observer to see it", || observer.count("most") == 1);
    observer.assert_no_double_grant();
    let gpu = case.run_old("one", GPU, 1).replace("/dev/", "");
    let caught = wait_for("a double grant", || observer.double_grants(), |all| !all.is_empty());
    assert_eq!(caught, [format!("{gpu}: most and one")]);

    let refusals = || NVIDIA.family_status()["refusals"].to_string();
    wait_for("the refusal", refusals, |refusals| refusals.contains("replica"));
    let (labels, plugin) = (NVIDIA.polydra_labels(), vendor::pods(&case));
    let asked = polydra(&["migrate", "--to", "device-plugin", NVIDIA.name, "--yes", "--force"], "");
    assert_contains(&asked.unwrap_err(), "resources: [{name: nvidia.com/gpu, replicas: 2}]");
    assert_eq!((NVIDIA.polydra_labels(), vendor::pods(&case)), (labels, plugin));

    // The labels alone do not get past the refusal either, while the pods run.
    NVIDIA.label(&format!("{SWITCH}=false"));
    NVIDIA.label(TAKEOVER);
    NVIDIA.await_allocatable(GPU, 0);
    await_contains(|| NVIDIA.await_family("TakingOver")["refusals"].to_string(), "replica");
    assert_eq!(NVIDIA.published(), [""; 0]);
}

#[test]
fn a_vendors_dra_driver_is_waited_out_until_its_last_claim_ends() {
    const DRIVER: &str = "gpu.nvidia.com";
    let case = Case::new();
    vendor::reset_afterwards(&case);
    let pool = json!({"name": NVIDIA.name, "generation": 1, "resourceSliceCount": 1});
    let slice = json!({
        "driver": DRIVER, "nodeName": NVIDIA.name, "pool": pool, "devices": [{"name": "gpu-0"}],
    });
    NVIDIA.stop_agent();
    std::fs::remove_file(NVIDIA.plugin_path("serving.json")).unwrap();
    case.apply_globally(&resource("ResourceSlice", "theirs", slice));
    case.claim("theirs", json!({"requests": [request("gpu", json!({"deviceClassName": DRIVER}))]}));
    let allocation = json!({"status": {"allocation": {
        "devices": {"results": [{
            "request": "gpu", "driver": DRIVER, "pool": NVIDIA.name, "device": "gpu-0",
        }]},
        "nodeSelector": {"nodeSelectorTerms": [{
            "matchFields": [{"key": "metadata.name", "operator": "In", "values": [NVIDIA.name]}],
        }]},
    }}});
    let patch = allocation.to_string();
    case.kubectl(&[
        "patch",
        "resourceclaim/theirs",
        "--subresource=status",
        "--type=merge",
        "-p",
        &patch,
    ]);
    NVIDIA.start_agent();
    await_eq(|| NVIDIA.await_family("LeftToVendor")["draDrivers"].take(), json!([DRIVER]));
    NVIDIA.await_published(0);

    // The vendor's driver has gone, but not its claim. The new agent never sees the slice.
    kubectl(&["delete", "resourceslice/theirs"]);
    NVIDIA.kill_agent();
    NVIDIA.label(TAKEOVER);
    case.start("ours", NVIDIA.first);
    case.await_event("ours", "cannot allocate all claims");
    let family = || NVIDIA.family_status();
    let family = wait_for("the reason", family, |family| {
        family["state"] == "TakingOver" && family["message"].to_string().contains("claim")
    });
    assert_eq!(family["draDrivers"], json!([DRIVER]));
    assert_eq!(NVIDIA.published(), [""; 0]);

    case.end("theirs");
    NVIDIA.await_family("Served");
    case.await_running("ours");
    assert_eq!(case.usable_gpus("ours"), "/dev/nvidia2");
}
