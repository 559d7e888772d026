//! What the real API server holds, and who may write it.

use std::time::Duration;

use polydra_sim::{Tree, amd};

use crate::harness::*;

#[test]
fn a_node_without_devices_has_no_slice_and_a_ready_agent() {
    let case = Case::new();
    case.empty(AMD);
    wait_for("no slice", || AMD.slices(), Vec::is_empty);
    kubectl(&["-n=polydra", "delete", "pod", &text(&AMD.agents()[0]["metadata"]["name"])]);
    AMD.await_agent();
    assert_eq!(AMD.slices(), [Value::Null; 0]);
}

#[test]
fn slices_are_node_owned_and_nothing_is_written_at_rest() {
    let case = Case::new();
    for node in [NVIDIA, AMD] {
        let owner = json!({
            "apiVersion": "v1", "kind": "Node", "name": node.name,
            "uid": get(&["node", node.name])["metadata"]["uid"], "controller": true,
        });
        assert_eq!(node.slices()[0]["metadata"]["ownerReferences"], json!([owner]));
    }
    let before = writes_of("resourceslices");
    assert!(before > 0);
    case.run("pod", AMD.first);
    AMD.label("unrelated=change");
    std::thread::sleep(Duration::from_secs(10));
    assert_eq!(writes_of("resourceslices"), before);
}

#[test]
fn a_deleted_or_edited_slice_is_put_right_at_a_newer_generation() {
    let _case = Case::new();
    let name = text(&AMD.slices()[0]["metadata"]["name"]);
    let generation = || AMD.slices()[0]["spec"]["pool"]["generation"].as_i64().unwrap();
    let first = generation();
    kubectl(&["delete", "resourceslice", &name, "--wait=false"]);
    AMD.await_published(8);
    kubectl(&[
        "patch",
        "resourceslice",
        &name,
        "--type=json",
        "-p",
        r#"[{"op": "remove", "path": "/spec/devices/0"}]"#,
    ]);
    AMD.await_published(8);
    assert_eq!(generation(), first + 2);
}

#[test]
fn a_large_pool_with_awkward_vendor_strings_is_accepted_and_allocates() {
    let case = Case::new();
    let tree = Tree::create(case.hardware(AMD).root()).unwrap();
    let odd = |bus| amd::Gpu {
        device_id: 0x7fff,
        product: "Ünknown \"GPU\" with a name that goes on and on for far more than the \
                  sixty-four bytes that any attribute may have",
        vram_bytes: 16_000_000_000,
        ..amd::Gpu::rx7900xtx(bus)
    };
    amd::install(&tree, &(1..=130).map(odd).collect::<Vec<_>>(), 0).unwrap();
    tree.write("sys/module/amdgpu/version", "06.10.5.4-custom\n").unwrap();

    AMD.await_published(130);
    let version = "/spec/devices/0/attributes/driverVersion/version";
    let slices = wait_for(
        "the version",
        || AMD.slices(),
        |slices| slices.iter().all(|slice| slice.pointer(version) == Some(&json!("6.10.5"))),
    );
    assert_eq!(slices[0]["spec"]["pool"]["resourceSliceCount"], if *MINOR < 36 { 2 } else { 3 });
    assert_eq!(slices[0]["spec"]["pool"], slices[1]["spec"]["pool"]);
    AMD.await_agent();
    // With these alone in a last slice, the third would crash the scheduler of 1.34.
    let crashes = scheduler_crashes();
    let last = "['0000:01:00.0', '0000:81:00.0', '0000:82:00.0']";
    let bus_id = "device.attributes['resource.kubernetes.io'].?pciBusID.orValue('')";
    case.start_with("pod", some(3, &format!("{bus_id} in {last}")));
    case.await_running("pod");
    assert_eq!(scheduler_crashes(), crashes);
}

#[test]
fn a_rejected_slice_shows_in_readiness_and_metrics() {
    let case = Case::new();
    case.finally(|| drop(AMD.await_agent()));
    let admission = |kind, spec| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
            "metadata": {"name": "no-slices"}, "spec": spec,
        })
    };
    let rule = json!({
        "apiGroups": ["resource.k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"],
        "resources": ["resourceslices"],
    });
    let validation = json!({"expression": "false", "message": "no slices today"});
    case.apply_globally(&admission(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
    ));
    case.apply_globally(&admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "no-slices", "validationActions": ["Deny"]}),
    ));

    wait_until("the agent to be unready", || {
        kubectl(&[
            "delete",
            "resourceslices",
            "--field-selector=spec.nodeName=node2",
            "--wait=false",
        ]);
        !is_ready(&AMD.agents()[0])
    });
    await_contains(|| AMD.agent_log(), "no slices today");
    let metrics = || AMD.ask_agent("metrics").unwrap();
    await_contains(metrics, "polydra_node_check_passing{check=\"slices\"} 0");
}

#[test]
fn an_agent_can_write_only_its_own_nodes_slices() {
    let _case = Case::new();
    let (bound, unbound) =
        (AMD.agent_token(), kubectl(&["-n=polydra", "create", "token", "polydra-node"]));
    let create = |token: &str, name: &str, driver: &str, node: &str, pool: &str| {
        let spec = json!({
            "driver": driver, "nodeName": node,
            "pool": {"name": pool, "generation": 99, "resourceSliceCount": 1},
        });
        try_kubectl(
            &["--token", token, "create", "--dry-run=server", "-f-"],
            &resource("ResourceSlice", name, spec).to_string(),
        )
    };
    let name = "00009-polydra.dev-node2";
    create(&bound, name, "polydra.dev", "node2", "node2").unwrap();
    for (refused, reason) in [
        (create(&unbound, name, "polydra.dev", "node2", "node2"), "bound to its pod"),
        (
            create(&bound, name, "polydra.dev", "node1", "node2"),
            "only the polydra.dev slices of node node2",
        ),
        (
            create(&bound, name, "other.example.com", "node2", "node2"),
            "only the polydra.dev slices of node node2",
        ),
        (
            create(&bound, name, "polydra.dev", "node2", "node1"),
            "must name its pool and slices after node node2",
        ),
        (
            create(&bound, "00009-polydra.dev-node1", "polydra.dev", "node2", "node2"),
            "must name its pool and slices after node node2",
        ),
        (
            try_kubectl(
                &["--token", &bound, "delete", "resourceslice/00000-polydra.dev-node1"],
                "",
            ),
            "only the polydra.dev slices of node node2",
        ),
        (try_kubectl(&["--token", &bound, "get", "secrets", "-A"], ""), "Forbidden"),
    ] {
        assert_contains(&refused.unwrap_err(), reason);
    }
}

/// A selector that reads a missing attribute would abort scheduling instead of falling through.
#[test]
fn every_shipped_class_evaluates_on_a_device_of_which_nothing_is_known() {
    let case = Case::new();
    crate::passthrough::allow(&case);
    let tree = Tree::create(case.hardware(AMD).root()).unwrap();
    let unknown = amd::Gpu {
        device_id: 0x7fff,
        gfx_target_version: 0,
        vram_bytes: 0,
        unique_id: 0,
        ..amd::Gpu::rx7900xtx(0x23)
    };
    amd::install(&tree, &[unknown], 0).unwrap();
    AMD.await_published(1);

    let reads_everything = "cel.bind(a, device.attributes['polydra.dev'], a.model + \
                            a.architecture + a.precisions + a.partition + a.stack == '' && \
                            a.memoryGiB == 0 && !a.shared && !a.rdma && !a.ecc && a.id != '' && \
                            a.runtime == 'rocm' && a.interconnect == 'pcie' && \
                            a.driverVersion.major() == 6)";
    let classes = items(&["deviceclasses", "-l=app.kubernetes.io/name=polydra"]);
    let shipped = render_chart(&[]).lines().filter(|line| *line == "kind: DeviceClass").count();
    assert_eq!(classes.len(), shipped);
    let for_an_amd_gpu = ["accelerator", "amd", "gpu", "gpu.amd.com"];
    let names = classes.iter().map(|class| text(&class["metadata"]["name"]));
    let (matching, others): (Vec<_>, Vec<_>) =
        names.partition(|name| for_an_amd_gpu.contains(&name.trim_end_matches(".polydra.dev")));
    assert_eq!(matching.len(), for_an_amd_gpu.len());
    // A request has at most eight choices: seven that do not match, and then one that does.
    for (index, (right, wrong)) in matching.iter().cycle().zip(others.chunks(7)).enumerate() {
        let choice = |class: &String| {
            json!({
                "name": class.replace('.', "-"), "deviceClassName": class,
                "selectors": [{"cel": {"expression": reads_everything}}],
            })
        };
        let name = format!("pod{index}");
        let choices = Vec::from_iter(wrong.iter().chain([right]).map(choice));
        case.claim(&name, json!({"requests": [{"name": "gpu", "firstAvailable": choices}]}));
        case.apply(&pod(&name, &[&name]));
        case.await_running(&name);
        let result = &case.get(&format!("resourceclaim/{name}"))["status"]["allocation"]["devices"]
            ["results"][0];
        assert_eq!(result["request"], format!("gpu/{}", right.replace('.', "-")));
        case.kubectl(&["delete", "pod", &name]);
    }
}

/// Cluster Autoscaler invents such devices for a node group that has no node yet.
#[test]
fn no_installed_class_or_printed_claim_fails_on_a_device_without_attributes() {
    let case = Case::new();
    crate::passthrough::allow(&case);
    let pool = json!({"name": "invented", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({
        "driver": "polydra.dev", "allNodes": true, "pool": pool, "devices": [{"name": "gpu-0"}],
    });
    case.apply_globally(&resource("ResourceSlice", "invented", slice));

    let selector = |expression: &str| json!({"cel": {"expression": expression}});
    let of_class = |class: &Value| (text(&class["metadata"]["name"]), Vec::new());
    let mut choices: Vec<_> = items(&["deviceclasses"]).iter().map(of_class).collect();
    for count in ["1", "2", "16"] {
        let flags = "claim any --offline --min-memory-gib=80 --precision=bf16 --rdma --count";
        let printed = polydra(&Vec::from_iter(flags.split(' ').chain([count])), "").unwrap();
        let template =
            case.try_kubectl(&["create", "--dry-run=server", "-o=json", "-f-"], &printed);
        let template: Value = serde_json::from_str(&template.unwrap()).unwrap();
        let selectors = &template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["selectors"];
        let alone = |selector: &Value| ("accelerator.polydra.dev".into(), vec![selector.clone()]);
        choices.extend(selectors.as_array().unwrap().iter().map(alone));
    }
    // The last selector keeps every choice from matching, so that the scheduler tries them all.
    let start = |name: &str, choices: &[(String, Vec<Value>)]| {
        let choice = |(index, (class, selectors)): (usize, &(String, Vec<Value>))| {
            let selectors = [selectors.clone(), vec![selector("false")]].concat();
            json!({"name": format!("c{index}"), "deviceClassName": class, "selectors": selectors})
        };
        let choices = Vec::from_iter(choices.iter().enumerate().map(choice));
        case.start_with(name, json!({"requests": [{"name": "gpu", "firstAvailable": choices}]}));
    };
    let unguarded = selector("device.attributes['polydra.dev'].kind == 'gpu'");
    start("unguarded", &[("accelerator.polydra.dev".into(), vec![unguarded])]);
    case.await_event("unguarded", "no such key: kind");
    case.end("unguarded");
    for (index, choices) in choices.chunks(8).enumerate() {
        start(&format!("pod{index}"), choices);
        case.await_event(&format!("pod{index}"), "cannot allocate all claims");
    }
}
