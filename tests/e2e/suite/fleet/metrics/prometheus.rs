//! A real Prometheus in the cluster's network, set up as the Operator would from the chart's
//! objects.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::*;

const ADDRESS: &str = "127.0.0.1:9090";

/// The samples of a query. Each key is the values of its labels, in the order of their names and
/// joined by commas.
pub type Answer = BTreeMap<String, f64>;

pub struct Prometheus {
    process: Child,
    _dir: tempfile::TempDir,
}

pub fn fetch() {
    let script = "source hack/lib/common.sh; source hack/lib/tools.sh; fetch_monitoring_tools";
    let mut bash = Command::new("bash");
    assert!(bash.args(["-c", script]).current_dir(repo()).status().unwrap().success());
}

pub fn promtool(args: &[&str], input: &str) -> Result<String, String> {
    try_cluster(&[&["run", "promtool"], args].concat(), input)
}

/// The chart's optional objects of one kind.
pub fn rendered(kind: &str) -> Vec<Value> {
    let on =
        "metrics.podMonitor.enabled=true,metrics.rules.enabled=true,metrics.dashboard.enabled=true";
    let chart = repo().join("chart");
    let yaml = cluster(&[
        "helm",
        "template",
        "-n=polydra",
        chart.to_str().unwrap(),
        "--show-only=templates/monitoring.yaml",
        "--set",
        on,
    ]);
    let json = try_kubectl(&["annotate", "--local", "-f-", "-o=json", "a-"], &yaml).unwrap();
    let objects = serde_json::Deserializer::from_str(&json).into_iter::<Value>();
    objects.map(Result::unwrap).filter(|object| object["kind"] == kind).collect()
}

pub fn secret(name: &str, key: &str) -> String {
    let template = format!("-o=go-template={{{{index .data {key:?} | base64decode}}}}");
    kubectl(&["-n=polydra", "get", "secret", name, &template])
}

fn scrape_config(monitor: &Value) -> Value {
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    let labels = monitor["spec"]["selector"]["matchLabels"].as_object().unwrap();
    let selector =
        Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={}", text(value))));
    let port = "__meta_kubernetes_pod_container_port_name";
    let operators = [
        json!({"action": "keep", "source_labels": [port], "regex": endpoint["port"]}),
        json!({"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"}),
        json!({"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"}),
    ];
    let from_chart = endpoint["relabelings"].to_string().replace("sourceLabels", "source_labels");
    let from_chart: Vec<Value> =
        serde_json::from_str(&from_chart.replace("targetLabel", "target_label")).unwrap();
    let mut config = json!({
        "job_name": monitor["metadata"]["name"],
        "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [{
            "role": "pod",
            "kubeconfig_file": state_dir().join("admin.conf"),
            "namespaces": {"names": [monitor["metadata"]["namespace"]]},
            "selectors": [{"role": "pod", "label": selector.join(",")}],
        }],
        "relabel_configs": Value::from_iter(operators.into_iter().chain(from_chart)),
    });
    if let Some(from) = endpoint.pointer("/authorization/credentials") {
        let token = secret(&text(&from["name"]), &text(&from["key"]));
        config["authorization"] = json!({"credentials": token});
    }
    config
}

impl Prometheus {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": Value::from_iter(rendered("PodMonitor").iter().map(scrape_config)),
        });
        let rules = rendered("PrometheusRule").remove(0)["spec"].to_string();
        std::fs::write(dir.path().join("rules.yml"), rules).unwrap();
        std::fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
        // The limit ends it even if this process is killed.
        let process = Command::new(repo().join("hack/cluster"))
            .args(["run", "timeout", "--foreground", "20m", "prometheus", "--log.level=error"])
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={ADDRESS}"))
            .current_dir(&dir)
            .stdin(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        Self { process, _dir: dir }
    }

    pub fn query(&self, query: &str) -> Result<Answer, String> {
        let url = format!("http://{ADDRESS}");
        let answer = promtool(&["query", "instant", "--format=json", &url, query], "")?;
        let sample = |sample: &Value| {
            let labels: BTreeMap<_, _> = sample["metric"].as_object().unwrap().iter().collect();
            let values = Vec::from_iter(labels.into_values().map(text));
            (values.join(","), text(&sample["value"][1]).parse().unwrap())
        };
        Ok(serde_json::from_str::<Vec<Value>>(&answer).unwrap().iter().map(sample).collect())
    }

    /// How much the selected counters have grown in the last hour, from their samples alone.
    /// PromQL's `increase` would also guess at the time before and after each series.
    pub fn growth(&self, selector: &str) -> f64 {
        let (url, query) = (format!("http://{ADDRESS}"), format!("{selector}[1h]"));
        let answer = promtool(&["query", "instant", "--format=json", &url, &query], "").unwrap();
        let of_series = |series: &Value| {
            let samples = series["values"].as_array().unwrap().iter();
            let values = Vec::from_iter(samples.map(|one| text(&one[1]).parse::<f64>().unwrap()));
            let step = |pair: &[f64]| if pair[1] < pair[0] { pair[1] } else { pair[1] - pair[0] };
            values.windows(2).map(step).sum::<f64>()
        };
        serde_json::from_str::<Vec<Value>>(&answer).unwrap().iter().map(of_series).sum()
    }

    /// Waits until the query gives exactly this.
    #[track_caller]
    pub fn expect(&self, query: &str, expected: &[(&str, f64)]) {
        let expected = Ok(expected.iter().map(|(key, value)| (key.to_string(), *value)).collect());
        let what = format!("{query} to give {expected:?}");
        drop(wait_for(&what, || self.query(query), |answer| *answer == expected));
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        drop(self.process.wait());
    }
}

/// The status and body of a GET from the cluster's network, as any pod could send it.
pub fn ask(pod: &Value, path: &str, header: &str) -> (u16, String) {
    let script = r#"exec 3<>"/dev/tcp/$0/8080"
        printf 'GET %s HTTP/1.0\r\n%s\r\n\r\n' "$1" "$2" >&3; cat <&3"#;
    let answer =
        cluster(&["run", "bash", "-ec", script, &text(&pod["status"]["podIP"]), path, header]);
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), format!("{body}\n"))
}
