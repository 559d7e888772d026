//! The fleet's commands on a mixed cluster under a known load.

use polydra_sim::{Load, set_load};

use crate::harness::vendor::Plugin;
use crate::harness::*;

const GIB: u64 = 1 << 30;
const OTHER_DRIVER: &str = "gpu.example.com";
const BUSY: Load = Load {
    utilization: 0.95,
    memory_bytes: 150 * GIB,
    processes: 1,
    power_watts: 700.0,
    temperature_celsius: 72.0,
};
const PARKED: Load = Load {
    utilization: 0.0,
    memory_bytes: 20 * GIB,
    power_watts: 110.0,
    temperature_celsius: 41.0,
    ..BUSY
};

#[track_caller]
fn run(args: &str) -> String {
    polydra(&Vec::from_iter(args.split(' ')), "").unwrap_or_else(|error| panic!("{args}: {error}"))
}

#[track_caller]
fn data(args: &str) -> Value {
    serde_json::from_str(&run(&format!("{args} -o json"))).unwrap()
}

/// Waits for a line with each of these texts, whatever the widths of its columns.
#[track_caller]
fn await_lines(args: &str, lines: &[&str]) {
    let has_all = |shown: &String| {
        let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ") + " ";
        lines
            .iter()
            .all(|wanted| shown.lines().any(|line| squeezed(line).contains(&format!("{wanted} "))))
    };
    let shown = wait_for(&format!("{lines:#?} from {args}"), || run(args), has_all);
    println!("$ polydra {args}\n{shown}\n");
}

fn finding(findings: &Value, check: &str, status: &str) -> String {
    let all = findings["findings"].as_array().unwrap().iter();
    Value::from_iter(
        all.filter(|finding| finding["check"] == check && finding["status"] == status).cloned(),
    )
    .to_string()
}

/// The flag for a user who may read only the case's namespace.
fn tenant(case: &Case) -> String {
    case.kubectl(&[
        "create",
        "role",
        "tenant",
        "--verb=get,list",
        "--resource=pods,resourceclaims",
    ]);
    let account = format!("--serviceaccount={}:default", case.namespace);
    case.kubectl(&["create", "rolebinding", "tenant", "--role=tenant", &account]);
    let mut config: Value =
        kubectl(&["config", "view", "--minify", "--flatten", "-o=json"]).parse().unwrap();
    config["users"][0]["user"] = json!({"token": case.kubectl(&["create", "token", "default"])});
    config["contexts"][0]["context"]["namespace"] = case.namespace.as_str().into();
    let path = state_dir().join("tenant.kubeconfig");
    std::fs::write(&path, config.to_string()).unwrap();
    format!("--kubeconfig={}", path.display())
}

#[test]
fn each_command_gives_the_known_answer_whoever_serves() {
    let case = Case::new();
    let (gpus, amd, ns) = (case.hardware(NVIDIA), case.hardware(AMD), &case.namespace);
    Plugin { by_operator: true, ..Plugin::default() }.install(&case);
    let tenant = tenant(&case);
    let card = json!({
        "name": "card-0", "attributes": {"model": {"string": "x1"}},
        "capacity": {"memory": {"value": "16Gi"}},
    });
    let pool = json!({"name": AMD.name, "generation": 1, "resourceSliceCount": 1});
    let slice =
        json!({"driver": OTHER_DRIVER, "nodeName": AMD.name, "pool": pool, "devices": [card]});
    case.apply_globally(&resource("ResourceSlice", "other-driver", slice));
    set_load(&amd, AMD.first, &BUSY).unwrap();
    case.start("train", AMD.first);
    case.start("notebook", AMD.second);
    case.run_old("serve", GPU, 1);
    let served = wait_for("its GPU", || NVIDIA.held_by("serve"), |held| held.len() == 1).remove(0);
    set_load(&gpus, &served, &PARKED).unwrap();
    ["train", "notebook"].into_iter().for_each(|pod| case.await_running(pod));
    case.start_with(
        "big",
        json!({
            "requests": [request("gpu", json!({"deviceClassName": "amd.polydra.dev", "count": 9}))],
        }),
    );
    case.apply(&old_pod("old", GPU, 8));

    let train = format!("node2 {} mi300x 192Gi Healthy DRA {ns}/train", AMD.first);
    let foreign = format!("node2 card-0 x1 16Gi Unknown DRA (theirs: {OTHER_DRIVER}) free");
    let theirs = format!("node1 {served} h100 80Gi Healthy plugin (theirs) {ns}/serve");
    await_lines("devices", &[&train, &foreign, &theirs]);
    assert_eq!(data("devices")["devices"].as_array().unwrap().len(), 17, "none is there twice");
    assert_contains(&finding(&data("doctor"), "rivals", "info"), "nvidia is left to its vendor");

    guide_step("operator-takeover", NVIDIA);
    let ours = format!("node1 {served} h100 80Gi Healthy plugin {ns}/serve");
    await_lines("devices", &[&train, &foreign, &ours]);
    await_lines("devices node1 -o wide", &["plugin sm_90 cuda 550.163.01"]);
    await_lines(&format!("devices -n {ns}"), &[&train, &ours]);
    assert_eq!(
        data("devices -l kubernetes.io/hostname=node1")["devices"].as_array().unwrap().len(),
        8
    );
    let as_plugin = try_step_of("cli.md", "plugin", &["NODE=node2"]).unwrap();
    assert_contains(&as_plugin, &format!("{ns}/train"));

    let usage = [
        "h100 8 8 1 1 0",
        "mi300x 8 8 2 1 1",
        "x1 (theirs) 1 1 0 unknown unknown",
        "TOTAL 17 17 3 2 (1 unknown) 1 (1 unknown)",
        "Useful means a mean utilization above 10% over 5m.",
        &format!("amd.polydra.dev 9 {ns}/big"),
        &format!("{GPU} 8 {ns}/old"),
        &format!("{ns}/notebook node2 {} mi300x nothing on it", AMD.second),
        &format!("{ns}/serve node1 {served} h100 below the threshold"),
    ];
    await_lines("usage", &usage);
    await_lines("usage --by class", &["amd.polydra.dev 8 8 2 1 1", &format!("{GPU} 8 8 1 1 0")]);
    await_lines("usage --by namespace", &[&format!("{ns} - - 3 2 1")]);
    await_lines("usage --by node", &["node1 8 8 1 1 0", "node2 9 9 2 1 (1 unknown)"]);

    let top = [
        &format!("{} mi300x 95% 150.0/192Gi 700W 72°C {ns}/train", AMD.first),
        &format!("{served} h100 0% 20.0/80Gi 110W 41°C {ns}/serve"),
    ];
    await_lines(&format!("top -n {ns}"), &top.map(String::as_str));
    for (node, held, free) in [(NVIDIA, &*served, 7), (AMD, AMD.first, 6)] {
        let args = format!("topology {}", node.name);
        await_lines(&args, &["NUMA 0", "NUMA 1", "mlx5_7 RDMA NIC", &format!("● {held}")]);
        assert_eq!(data(&args)["islands"][0]["free"], free);
    }

    await_lines(
        "doctor",
        &[
            "ok agents ready and registered with the kubelet on 2 nodes",
            "ok gates the API server has on DRADeviceTaints, DRAConsumableCapacity,",
            "ok resources",
        ],
    );
    let findings = data("doctor");
    assert_contains(&finding(&findings, "gates", "ok"), "DRAPrioritizedList");
    for check in ["version", "cdi", "access"] {
        assert_ne!(finding(&findings, check, "ok"), "[]", "{findings:#}");
    }

    let by_claim = format!("node2 {} mi300x 192Gi Unknown DRA {ns}/train", AMD.first);
    await_lines(
        &format!("devices {tenant}"),
        &[&by_claim, &format!("node1 {GPU} unknown unknown Unknown plugin {ns}/serve")],
    );
    let seen = data(&format!("usage {tenant}"));
    assert_eq!([&seen["total"]["requested"], &seen["total"]["active"]], [&json!(3), &Value::Null]);
    assert_contains(&seen["missing"].to_string(), &format!("resourceclaims outside {ns}"));
    let top = || data(&format!("top {tenant}"));
    assert_contains(&top()["missing"].to_string(), "polydra-telemetry-reader");
    let account = format!("--serviceaccount={ns}:default");
    kubectl(&[
        "-n=polydra",
        "create",
        "rolebinding",
        ns,
        "--role=polydra-telemetry-reader",
        &account,
    ]);
    let binding = format!("rolebinding/{ns}");
    case.finally(move || drop(try_kubectl(&["-n=polydra", "delete", &binding], "")));
    await_lines(
        &format!("top -n {ns} {tenant}"),
        &[&format!("95% 150.0/192Gi 700W 72°C {ns}/train")],
    );
}
