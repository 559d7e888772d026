//! What a container gets.

use std::os::unix::fs::MetadataExt;

use crate::harness::*;

#[test]
fn one_selector_runs_a_pod_on_each_vendor_and_neither_can_open_a_neighbour() {
    let case = Case::new();
    let example = repo().join("examples/by-capability.yaml");
    let script = if *RESOURCE_API == "resource.k8s.io/v1" {
        "/dev/null".into()
    } else {
        repo().join("examples/to-v1beta1.sed")
    };
    let manifest =
        cluster(&["run", "sed", "-f", script.to_str().unwrap(), example.to_str().unwrap()]);
    case.try_kubectl(&["apply", "-f-"], &manifest).unwrap();
    case.kubectl(&["rollout", "status", "deployment/by-capability", "--timeout=3m"]);

    for (node, granted, neighbour) in [
        (NVIDIA, "/dev/nvidia2", "/dev/nvidia3"),
        (AMD, "/dev/dri/renderD128", "/dev/dri/renderD136"),
    ] {
        assert_eq!(get(&["node", node.name])["spec"]["taints"][0]["effect"], "NoSchedule");
        let pod = items(&[
            "pods",
            "-n",
            &case.namespace,
            &format!("--field-selector=spec.nodeName={}", node.name),
        ])
        .remove(0);
        let claim = case.get(&format!(
            "resourceclaim/{}",
            text(&pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"])
        ));
        assert_eq!(claim["status"]["allocation"]["devices"]["results"][0]["device"], node.first);
        let pod = text(&pod["metadata"]["name"]);
        assert_eq!(case.usable_gpus(&pod), granted);

        let open_after_mknod = |path: &str| {
            let number = node.tree().path(path).metadata().unwrap().rdev();
            let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
            case.sh(
                &pod,
                &format!(
                    "mknod /dev/made{minor} c {major} {minor} && (: <>/dev/made{minor}) 2>&1; true"
                ),
            )
        };
        assert_contains(&open_after_mknod(granted), "No such device or address");
        let refused = open_after_mknod(neighbour);
        assert!(
            refused.starts_with("bash:") && refused.ends_with("Operation not permitted"),
            "{refused}"
        );
    }
}

#[test]
fn a_non_root_pod_can_open_its_devices() {
    let case = Case::new();
    for (name, node, gpu, control) in [
        ("nvidia", NVIDIA, "/dev/nvidia2", "/dev/nvidiactl"),
        ("amd", AMD, "/dev/dri/renderD128", "/dev/kfd"),
    ] {
        case.claim(name, only(node.first));
        let mut pod = pod(name, &[name]);
        pod["spec"]["containers"][0]["securityContext"] = json!({
            "runAsUser": 1000, "runAsGroup": 1000, "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        });
        case.apply(&pod);
        case.await_running(name);
        assert_eq!(case.sh(name, "echo $UID"), "1000");
        assert_eq!(case.usable_gpus(name), gpu);
        assert_contains(
            &case.sh(name, &format!("(: <>{control}) 2>&1; true")),
            "No such device or address",
        );
    }
    assert_contains(&case.sh("nvidia", "nvidia-smi"), "GPU 0: /dev/nvidia2");
    assert_contains(&case.sh("amd", "grep Groups /proc/1/status"), "109");
}

#[test]
fn each_container_gets_only_its_requests_devices_and_configs() {
    let case = Case::new();
    let class = json!({
        "selectors": [{"cel": {"expression": "device.driver == 'polydra.dev'"}}],
        "config": [{"opaque": env_config(&[], json!({"FROM": "class"}))["opaque"]}],
    });
    case.apply_globally(&resource("DeviceClass", "configured", class));
    let from_class = |name, device| {
        let mut fields = device_fields(device);
        fields["deviceClassName"] = "configured".into();
        request(name, fields)
    };
    case.claim(
        "pair",
        json!({
            "requests": [from_class("a", NVIDIA.first), from_class("b", NVIDIA.second)],
            "config": [env_config(&["b"], json!({"FROM": "claim $(x)"}))],
        }),
    );
    case.claim("third", only("nvidia-0000-3a-00-0"));

    let report = "echo ${!POLYDRA_DEVICE_*} $(ls /dev/nvidia[0-9]* /usr/bin/nvidia-smi \
                  2>/dev/null) from=$FROM";
    let lasting = format!("{report}; {IDLE}");
    let mut pod = pod("pod", &["pair", "third"]);
    pod["spec"]["initContainers"] =
        json!([container("init", report, json!([{"name": "pair", "request": "a"}]))]);
    pod["spec"]["containers"] = json!([
        container(
            "two-claims",
            &lasting,
            json!([{"name": "pair", "request": "b"}, {"name": "third"}])
        ),
        container("none", &lasting, json!([])),
    ]);
    case.apply(&pod);
    case.kubectl(&["wait", "--for=condition=Ready", "pod/pod", "--timeout=3m"]);

    let log = |container| {
        wait_for(
            "a report",
            || case.kubectl(&["logs", "pod", "-c", container]),
            |log| !log.is_empty(),
        )
    };
    let [a, b, c] = [NVIDIA.first, NVIDIA.second, "nvidia-0000-3a-00-0"].map(variable);
    assert_eq!(log("init"), format!("{a} /dev/nvidia2 /usr/bin/nvidia-smi from=class"));
    assert_eq!(
        log("two-claims"),
        format!("{b} {c} /dev/nvidia0 /dev/nvidia3 /usr/bin/nvidia-smi from=claim $(x)")
    );
    assert_eq!(log("none"), "from=");
}

#[test]
fn unused_claims_and_crash_loops_hold_their_devices() {
    let case = Case::new();
    let mut uids = [("unused", AMD.first), ("crashing", AMD.second)]
        .map(|(name, device)| case.claim(name, only(device)).uid);
    uids.sort();
    let mut pod = pod("pod", &["unused", "crashing"]);
    pod["spec"]["containers"] =
        json!([container("main", "ls /dev/dri/renderD*; exit 1", json!([{"name": "crashing"}]))]);
    case.apply(&pod);
    wait_until("a restart", || {
        case.pod("pod")["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(1)
    });
    wait_for(
        "the restarted container's log",
        || case.try_kubectl(&["logs", "pod"], ""),
        |log| log.as_deref() == Ok("/dev/dri/renderD136"),
    )
    .unwrap();
    assert_eq!(AMD.held(), uids);
}
