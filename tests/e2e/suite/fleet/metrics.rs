//! The metrics, as a real Prometheus sees them under a known load.

mod cost;
mod prometheus;

use std::collections::{BTreeMap, BTreeSet};

use polydra_sim::{Load, nvidia, set_load};

use crate::classes::records::define_class;
use crate::harness::*;
use prometheus::{Prometheus, ask, promtool};

const GIB: u64 = 1 << 30;
const BUSY: Load = Load {
    utilization: 0.75,
    memory_bytes: 10 * GIB,
    processes: 2,
    power_watts: 500.0,
    temperature_celsius: 70.0,
};

fn with_token() -> String {
    format!("X-Polydra-Token: {}", prometheus::secret("polydra-telemetry", "token"))
}

#[test]
fn the_alerts_pass_their_tests_and_each_has_one() {
    prometheus::fetch();
    let tests = repo().join("tests/e2e/rules.test.yaml");
    promtool(&["test", "rules", tests.to_str().unwrap()], "").unwrap();
    let [tests, docs] =
        [tests, repo().join("docs/metrics.md")].map(|path| std::fs::read_to_string(path).unwrap());
    let groups = prometheus::rendered("PrometheusRule").remove(0)["spec"]["groups"].take();
    for rule in
        groups.as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap())
    {
        assert_contains(&tests, &format!("- alertname: {}\n", text(&rule["alert"])));
        assert_contains(&docs, &format!("| `{}` |", text(&rule["alert"])));
    }
}

#[test]
fn without_the_token_the_port_tells_of_no_device() {
    let _case = Case::new();
    let agent = AMD.await_agent();
    let (status, open) = ask(&agent, "/metrics", "Accept: */*");
    assert_contains(&open, "polydra_node_check_passing{check=\"slices\"} 1\n");
    assert!(status == 200 && !open.contains("polydra_device"), "{open}");
    assert_eq!(ask(&agent, "/telemetry", "Accept: */*").0, 403);
    assert_eq!(ask(&agent, "/metrics", "Authorization: Bearer other").0, 403);
    let token = with_token();
    let telemetry = || serde_json::from_str(&ask(&agent, "/telemetry", &token).1).ok();
    let has_all = |seen: &Value| seen["node"] == AMD.name && seen["devices"][7].is_object();
    wait_for("eight readings", telemetry, |seen| seen.as_ref().is_some_and(has_all));
}

#[test]
fn prometheus_sees_the_known_load_through_both_apis() {
    prometheus::fetch();
    let case = Case::new();
    let (gpus, amd) = (case.hardware(NVIDIA), case.hardware(AMD));
    case.finally(|| helm_upgrade(&[]));
    vendor::reset_afterwards(&case);
    helm_upgrade(&["--set=usage.usefulWindowSeconds=5,usage.usefulUtilization=0.25"]);
    let prometheus = Prometheus::start();
    NVIDIA.label("polydra.dev/mode=device-plugin");
    prometheus.expect("sum by (job) (up)", &[("polydra-controller", 1.0), ("polydra-node", 2.0)]);
    let allocations = r#"sum(polydra_claim_allocation_seconds_count{class="amd.polydra.dev"})"#;
    let has_some = |answer: &Result<BTreeMap<_, _>, _>| {
        answer.as_ref().is_ok_and(|samples| !samples.is_empty())
    };
    let before =
        wait_for("the controller", || prometheus.query(allocations), has_some).unwrap()[""];

    // Two pods that start at once can make the kubelet prepare their claim twice, and a bug of this
    // kubelet then freezes their statuses.
    case.run("a", AMD.first);
    case.apply(&pod("b", &["a"]));
    let priced =
        json!({"name": "cdna", "model": "mi300x", "stage": "validated", "pricePerHour": 1.5});
    define_class(&case, "priced", json!([priced]));
    let mut fields = device_fields(AMD.second);
    fields["deviceClassName"] = "priced".into();
    case.start_with("idle", json!({"requests": [request("gpu", fields)]}));
    case.apply(&resource(
        "ResourceClaimTemplate",
        "none",
        json!({"spec": {"devices": some(1, "false")}}),
    ));
    let mut waiting = pod("waiting", &["none"]);
    waiting["spec"]["resourceClaims"] =
        json!([{"name": "none", "resourceClaimTemplateName": "none"}]);
    case.apply(&waiting);
    NVIDIA.await_allocatable(GPU, 8);
    case.run_old("old", GPU, 1);
    ["b", "idle"].into_iter().for_each(|pod| case.await_running(pod));
    let old = wait_for("its GPU", || NVIDIA.held_by("old"), |held| held.len() == 1).remove(0);
    set_load(&gpus, &old, &Load { power_watts: 300.0, ..BUSY }).unwrap();
    set_load(&amd, AMD.first, &BUSY).unwrap();
    set_load(&amd, AMD.second, &Load { utilization: 0.2, power_watts: 100.0, ..BUSY }).unwrap();
    nvidia::raise_xid(&gpus, 0x2a, 31, None).unwrap();
    let second = case.allocated_claim("second", AMD, AMD.first);
    assert_contains(&AMD.prepare(&[second])[0].error, "still held");

    let in_namespace = format!("{{namespace={:?}}}", case.namespace);
    // The device that two pods share has one series, with their namespace and no pod.
    for (metric, [shared, idle, old]) in [
        ("utilization_ratio", [0.75, 0.2, 0.75]),
        ("memory_used_bytes", [(10 * GIB) as f64; 3]),
        ("power_watts", [500.0, 100.0, 300.0]),
        ("temperature_celsius", [70.0; 3]),
        ("healthy", [1.0; 3]),
        ("active", [1.0; 3]),
        ("useful", [1.0, 0.0, 1.0]),
    ] {
        prometheus.expect(
            &format!("sum by (model, pod) (polydra_device_{metric}{in_namespace})"),
            &[("mi300x", shared), ("mi300x,idle", idle), ("h100,old", old)],
        );
    }
    // NVIDIA's driver hides other pods' processes from the agent, so that GPU has no count.
    prometheus.expect(
        &format!("sum by (model, pod) (polydra_device_processes{in_namespace})"),
        &[("mi300x", 2.0), ("mi300x,idle", 2.0)],
    );
    prometheus.expect(
        &format!("sum by (pod) (polydra_device_held_ratio{in_namespace})"),
        &[("a", 0.5), ("b", 0.5), ("idle", 1.0), ("old", 1.0)],
    );
    for (node, [requested, useful]) in [("node1", [1.0, 1.0]), ("node2", [2.0, 1.0])] {
        let states = [
            ("installed", 8.0),
            ("allocatable", 8.0),
            ("requested", requested),
            ("active", requested),
            ("useful", useful),
        ];
        prometheus.expect(&format!("sum by (state) (polydra_devices{{node={node:?}}})"), &states);
    }
    let rate = format!("rate(polydra_namespace_device_seconds_total{in_namespace}[10s])");
    prometheus
        .expect(&format!("round(2 * sum by (model) ({rate}))"), &[("h100", 2.0), ("mi300x", 4.0)]);
    let raw =
        format!(r#"sum(polydra_device_raw{{device={:?}, name="gpu_busy_percent"}})"#, AMD.first);
    prometheus.expect(&raw, &[("", 75.0)]);
    let code = format!("xid-31,{}", NVIDIA.second);
    prometheus.expect("sum by (code, device) (polydra_device_signals_total)", &[(&code, 1.0)]);
    prometheus.expect(r#"sum(polydra_operation_failures_total{reason="held"})"#, &[("", 1.0)]);
    let operations = ["allocate", "discover", "prepare", "write_slice"].map(|name| (name, 1.0));
    let timed = r#"group by (operation) (polydra_operation_duration_seconds_count > 0)"#;
    prometheus.expect(timed, &operations);
    prometheus.expect(allocations, &[("", before + 2.0)]);
    prometheus.expect(r#"sum(polydra_pod_queue_seconds_count{class="priced"})"#, &[("", 1.0)]);
    prometheus
        .expect("sum by (class) (polydra_claims_pending) > 0", &[("accelerator.polydra.dev", 1.0)]);
    let activity = || AMD.device_status(AMD.second)["activity"].clone();
    wait_for("its status", activity, |activity| {
        *activity == json!({"active": true, "useful": false})
    });
    assert_eq!(AMD.status()["usefulWhen"], json!({"utilization": 0.25, "forSeconds": 5}));

    assert_contains(&polydra(&["usage"], "").unwrap(), "with a price cost 1.50 an hour");
    let cost = "round(2 * 3600 * sum by (state) (rate(polydra_namespace_cost_total[10s]))) / 2";
    prometheus.expect(cost, &[("allocated", 1.5), ("active", 1.5), ("useful", 0.0)]);

    // One panel needs the idle device, whose readings end below.
    check_the_dashboard(&prometheus);

    // This read never returns, so any scrape that ends has not waited for it.
    let sensor = "sys/bus/pci/devices/0000:27:00.0/gpu_busy_percent";
    // The sensor is mended before the agents are replaced, or the new one would hang on it too.
    case.finally(move || AMD.tree().write(sensor, "0\n").unwrap());
    amd.hang(sensor).unwrap();
    set_load(&amd, AMD.first, &Load { power_watts: 600.0, ..BUSY }).unwrap();
    check_the_pages();
    prometheus.expect("sum by (device) (polydra_device_telemetry_hung) > 0", &[(AMD.second, 1.0)]);
    let power = format!("sum by (model) (polydra_device_power_watts{in_namespace})");
    prometheus.expect(&power, &[("h100", 300.0), ("mi300x", 600.0)]);
    prometheus.expect(r#"count(scrape_duration_seconds{job="polydra-node"} < 0.25)"#, &[("", 2.0)]);
    prometheus.expect(r#"count(ALERTS{alertname="PolydraTelemetryHung"})"#, &[("", 1.0)]);

    case.kubectl(&["delete", "pods", "--all"]);
    prometheus.expect(r#"count({__name__=~"polydra_.*", pod!=""})"#, &[]);
    case.finally(|| AMD.label("polydra.dev/pause.amd-"));
    AMD.label("polydra.dev/pause.amd=true");
    prometheus.expect("count by (node) (polydra_device_temperature_celsius)", &[("node1", 8.0)]);
}

fn check_the_dashboard(prometheus: &Prometheus) {
    let file = text(&prometheus::rendered("ConfigMap")[0]["data"]["polydra.json"]);
    let panels = serde_json::from_str::<Value>(&file).unwrap()["panels"].take();
    let panels = panels.as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let mut query = text(&target["expr"]);
        for (name, value) in
            [("$node", ".*"), ("$model", ".*"), ("$__range", "1h"), ("$__rate_interval", "1h")]
        {
            query = query.replace(name, value);
        }
        drop(wait_for(
            &format!("data for {query}"),
            || prometheus.query(&query),
            |answer| {
                answer.as_ref().is_ok_and(|samples| samples.values().any(|value| value.is_finite()))
            },
        ));
    }
}

/// Checks that the `/metrics` pages pass promtool, and have just the metrics and labels that the
/// manual lists.
fn check_the_pages() {
    let token = with_token();
    let pods =
        items(&["pods", "-n=polydra", "-l=app.kubernetes.io/component in (node,controller)"]);
    let mut served = BTreeMap::<String, BTreeSet<String>>::new();
    for pod in &pods {
        let (page, mut metric) = (ask(pod, "/metrics", &token).1, "");
        assert_eq!(promtool(&["check", "metrics"], &page), Ok(String::new()));
        for line in page.lines().filter(|line| !line.starts_with("# HELP")) {
            metric = line
                .strip_prefix("# TYPE ")
                .and_then(|rest| rest.split(' ').next())
                .unwrap_or(metric);
            let names = line.split("=\"").filter_map(|part| Some(part.rsplit_once(['{', ','])?.1));
            let names = names.filter(|name| !["le", "node", "vendor", "model"].contains(name));
            served.entry(metric.into()).or_default().extend(names.map(str::to_owned));
        }
    }
    let docs = std::fs::read_to_string(repo().join("docs/metrics.md")).unwrap();
    let listed = docs.lines().filter(|line| line.starts_with("| `polydra_")).map(|line| {
        let mut names =
            line.split('|').skip(1).take(2).flat_map(|cell| cell.split('`').skip(1).step_by(2));
        let metric = names.next().unwrap();
        // Only a share with a limit has series, so the agent's tests of limits check those labels.
        let labels = names.filter(|_| !metric.starts_with("polydra_share_"));
        (metric.to_owned(), labels.map(str::to_owned).collect())
    });
    assert_eq!(served, listed.collect());
}
