//! Cordons, drains and resets of one device, by an admin and with no person at all.

use polydra_sim::nvidia;

use crate::harness::*;

const CLASS: &str = "mended";

fn on_first(command: &str, more: &[&str]) -> Result<String, String> {
    polydra(&[&[command, NVIDIA.name, NVIDIA.first], more].concat(), "")
}

fn uncordon_finally(case: &Case) {
    case.finally(|| drop(on_first("uncordon", &[])));
}

fn conditions() -> Vec<String> {
    let all = get(&["node", NVIDIA.name])["status"]["conditions"].as_array().cloned().unwrap();
    all.iter().map(|one| text(&one["type"])).filter(|name| name.starts_with("Accel")).collect()
}

/// Waits for an event of the pod, which may be gone by then.
fn await_reason(case: &Case, pod: &str, reason: &str) -> String {
    let fields = format!("--field-selector=involvedObject.name={pod},reason={reason}");
    let look = || case.kubectl(&["get", "events", &fields, "-o=jsonpath={.items[*].message}"]);
    wait_for(reason, look, |messages| !messages.is_empty())
}

fn budget(case: &Case, pod: &str) {
    case.kubectl(&["label", "pod", pod, "guarded=yes"]);
    case.kubectl(&["create", "pdb", "guard", "--selector=guarded=yes", "--min-available=1"]);
    await_eq(|| case.get("pdb/guard")["status"]["currentHealthy"].clone(), json!(1));
}

#[test]
fn a_held_gpu_that_fails_is_freed_reset_and_returned_until_it_has_failed_too_often() {
    let case = Case::new();
    let (tree, all) = (case.hardware(NVIDIA), NVIDIA.await_published(8));
    let implementations = json!([{"name": "h100", "model": "h100", "stage": "validated"}]);
    case.apply_globally(&json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
        "metadata": {"name": CLASS},
        "spec": {"evictOnFault": true, "implementations": implementations},
    }));
    let others = Vec::from_iter((1..8).map(|number| format!("other-{number}")));
    for (pod, device) in others.iter().zip(all.iter().filter(|name| *name != NVIDIA.first)) {
        case.start(pod, device);
    }
    others.iter().for_each(|pod| case.await_running(pod));
    let containers = || {
        Vec::from_iter(
            others
                .iter()
                .map(|pod| case.pod(pod)["status"]["containerStatuses"][0]["containerID"].clone()),
        )
    };
    let before = containers();
    let earlier = nvidia::journal(&tree).len();
    let resets = || nvidia::journal(&tree).len() - earlier;
    let fail = || nvidia::raise_xid(&tree, 0x18, 119, None).unwrap();
    let await_mended = |count| {
        await_eq(resets, count);
        await_eq(
            || NVIDIA.device_status(NVIDIA.first)["health"]["state"].clone(),
            json!("Healthy"),
        );
        NVIDIA.await_published(8);
    };

    case.start_with("trainer", of_class(CLASS, 1));
    case.await_running("trainer");
    fail();
    assert_contains(&await_reason(&case, "trainer", "DeviceUnhealthy"), "(xid-119)");
    assert_contains(&await_reason(&case, "trainer", "EvictedForDeviceFault"), "class mended");
    await_mended(1);
    assert_contains(&case.try_kubectl(&["get", "pod/trainer"], "").unwrap_err(), "not found");

    // A budget delays the eviction, and the commands show the fault meanwhile.
    case.start_with("guarded", of_class(CLASS, 1));
    case.await_running("guarded");
    budget(&case, "guarded");
    fail();
    assert_contains(&await_reason(&case, "guarded", "EvictionBlocked"), "disruption budget");
    let explain = || polydra(&["explain", "guarded", "-n", &case.namespace], "").unwrap();
    assert_contains(&await_contains(explain, ": DeviceFault"), "its firmware has failed (xid-119)");
    assert_contains(&polydra(&["doctor"], "").unwrap_err(), "a pod holds a failed device");
    case.kubectl(&["delete", "pdb/guard"]);
    await_mended(2);

    // A pod whose class does not ask for an eviction is told, and keeps its GPU.
    case.run("stays", NVIDIA.first);
    fail();
    await_reason(&case, "stays", "DeviceUnhealthy");
    await_contains(|| NVIDIA.device_status(NVIDIA.first)["repair"].to_string(), "is held by claim");
    assert!(case.pod("stays")["metadata"]["deletionTimestamp"].is_null());
    case.end("stays");
    await_mended(3);

    fail();
    await_eq(conditions, ["AcceleratorNeedsReplacement"]);
    NVIDIA.kill_agent();
    assert_contains(&polydra(&["devices", NVIDIA.name], "").unwrap(), "(needs replacement)");
    assert!(!NVIDIA.await_published(7).contains(&NVIDIA.first.into()));
    assert_eq!((resets(), containers()), (3, before));

    assert_contains(&on_first("reset", &["--reason=reseated"]).unwrap(), "is healthy");
    await_eq(conditions, [""; 0]);
    await_contains(|| NVIDIA.events(), "asks: reseated");
}

#[test]
fn a_drain_respects_a_budget_and_can_be_run_again() {
    let case = Case::new();
    let (tree, _) = (case.hardware(NVIDIA), NVIDIA.await_published(8));
    uncordon_finally(&case);
    case.run("pod", NVIDIA.first);
    case.run("beside", NVIDIA.second);
    let annotations = || get(&["node", NVIDIA.name])["metadata"]["annotations"].clone();
    let before = annotations();
    assert_contains(&on_first("reset", &[]).unwrap_err(), "is held by claim");
    for command in ["cordon", "uncordon", "drain", "reset"] {
        let refusal = polydra(&[command, NVIDIA.name, "nvidia-9"], "").unwrap_err();
        assert_contains(&refusal, "node node1 has no device \"nvidia-9\"");
    }
    assert_eq!(annotations(), before);

    let reason = "--reason=a \"loose\" cable, $HOME";
    assert_contains(&on_first("drain", &[reason]).unwrap_err(), "it takes --force");
    assert!(!NVIDIA.published().contains(&NVIDIA.first.into()));
    budget(&case, "pod");
    let blocked = on_first("drain", &["--force", "--timeout=4s"]).unwrap_err();
    assert_contains(&blocked, "disruption budget");
    assert!(case.pod("pod")["metadata"]["deletionTimestamp"].is_null());
    case.kubectl(&["delete", "pdb/guard"]);
    assert_contains(&on_first("drain", &["--force"]).unwrap(), "is drained");
    assert_eq!(NVIDIA.device_status(NVIDIA.first)["holders"], json!([]));
    assert!(is_ready(&case.pod("beside")));

    case.start("next", NVIDIA.first);
    case.await_event("next", "cannot allocate all claims");
    let devices = polydra(&["devices", NVIDIA.name], "").unwrap();
    assert_contains(&devices, "cordoned by ");
    assert_contains(&devices, ": a \"loose\" cable, $HOME");
    let earlier = nvidia::journal(&tree).len();
    on_first("reset", &[]).unwrap();
    assert_eq!(nvidia::journal(&tree)[earlier..], ["18 reset 0"]);
    assert!(!NVIDIA.published().contains(&NVIDIA.first.into()));

    let id = text(&NVIDIA.device_status(NVIDIA.first)["attributes"]["id"]);
    assert_contains(&polydra(&["uncordon", NVIDIA.name, &id], "").unwrap(), "no longer cordoned");
    case.await_running("next");
    assert_eq!(annotations(), before);
}

#[test]
fn a_cordon_keeps_the_nodes_partitions_and_has_rules_where_the_cluster_does() {
    let case = Case::new();
    case.configure("partitions: [{devices: {model: h100}, layout: [3g.40gb, 3g.40gb]}]");
    let (tree, published) = (NVIDIA.tree(), NVIDIA.await_published(16));
    uncordon_finally(&case);
    let changes = nvidia::journal(&tree);
    on_first("cordon", &[]).unwrap();
    assert_eq!(NVIDIA.published().len(), 14);
    let has_rules = kubectl(&["api-resources", "-o=name"]).contains("devicetaintrules");
    let rules = || if has_rules { items(&["devicetaintrules"]).len() } else { 0 };
    assert_eq!(rules(), if has_rules { 2 } else { 0 });
    let part = published.iter().find(|name| name.starts_with(NVIDIA.first)).unwrap();
    let refusal = polydra(&["uncordon", NVIDIA.name, part], "").unwrap_err();
    assert_contains(&refusal, "is cordoned as part of");
    on_first("uncordon", &[]).unwrap();
    assert_eq!((rules(), NVIDIA.await_published(16)), (0, published));
    assert_eq!(nvidia::journal(&tree), changes);
}

#[test]
fn without_the_taint_gate_a_cordoned_device_is_unpublished() {
    let _gates = with_gates("DRADeviceTaints=false");
    let case = Case::new();
    NVIDIA.await_published(8);
    uncordon_finally(&case);
    on_first("cordon", &[]).unwrap();
    assert!(!json!(NVIDIA.slices()).to_string().contains(NVIDIA.first));
    on_first("uncordon", &[]).unwrap();
    NVIDIA.await_published(8);
}
