//! Commands against the cluster, all through `hack/cluster`.

use std::fmt::Debug;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(180);

/// The checkout whose scripts started this run, or else the one that it was built in.
pub fn repo() -> PathBuf {
    let built_in = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    std::env::var_os("REPO").map_or_else(built_in, PathBuf::from)
}

/// Where `hack/image` left the programs.
pub fn binaries() -> PathBuf {
    let target = std::env::var_os("TARGET").map_or_else(|| repo().join("target"), PathBuf::from);
    let profile = std::env::var("PROFILE").unwrap_or_else(|_| "release".into());
    target.join(if profile == "dev" { "debug" } else { &profile })
}

pub fn state_dir() -> PathBuf {
    Path::new("/var/tmp").join(std::env::var("CLUSTER").expect("run this suite with hack/test"))
}

pub fn kubelet_dir() -> String {
    std::env::var("KUBELET_DIR").unwrap_or_else(|_| "/var/lib/kubelet".into())
}

pub static HAS_DRA: LazyLock<bool> =
    LazyLock::new(|| kubectl(&["api-versions"]).contains("resource.k8s.io/"));

/// The newest `resource.k8s.io` that the cluster serves.
pub static RESOURCE_API: LazyLock<String> = LazyLock::new(|| {
    let served = kubectl(&["api-versions"]);
    let mut versions = ["v1", "v1beta2", "v1beta1"]
        .into_iter()
        .map(|version| format!("resource.k8s.io/{version}"));
    versions.find(|version| served.lines().any(|line| line == version)).unwrap()
});

/// Standard output, or on failure both outputs.
pub fn try_cluster(args: &[&str], input: &str) -> Result<String, String> {
    let mut command = Command::new(repo().join("hack/cluster"));
    let mut child = command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(format!("{}\n{}", text(&output.stdout), text(&output.stderr)))
    }
}

#[track_caller]
pub fn cluster(args: &[&str]) -> String {
    try_cluster(args, "").unwrap_or_else(|error| panic!("{args:?}: {error}"))
}

pub fn try_kubectl(args: &[&str], input: &str) -> Result<String, String> {
    try_cluster(&[&["kubectl"], args].concat(), input)
}

#[track_caller]
pub fn kubectl(args: &[&str]) -> String {
    cluster(&[&["kubectl"], args].concat())
}

#[track_caller]
pub fn get(args: &[&str]) -> Value {
    serde_json::from_str(&kubectl(&[&["get", "-o=json"], args].concat())).unwrap()
}

#[track_caller]
pub fn items(args: &[&str]) -> Vec<Value> {
    get(args)["items"].as_array().unwrap().clone()
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

/// Waits until what `look` sees is accepted, and returns it.
#[track_caller]
pub fn wait_for<T: Debug>(
    what: &str,
    mut look: impl FnMut() -> T,
    accept: impl Fn(&T) -> bool,
) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if accept(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "timed out waiting for {what}; last saw {seen:#?}");
        // Each look starts kubectl, so a long wait looks less often and leaves the cores to the clusters.
        let (shortest, longest) = (Duration::from_millis(400), Duration::from_secs(2));
        std::thread::sleep((started.elapsed() / 10).clamp(shortest, longest));
    }
}

#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    wait_for(what, holds, |holds| *holds);
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// Installs or upgrades the chart with the suite's values and then these flags.
pub fn try_helm_upgrade(flags: &[&str]) -> Result<String, String> {
    let (chart, values) = (repo().join("chart"), repo().join("tests/e2e/values.yaml"));
    let kubelet_dir = format!("kubeletDir={}", kubelet_dir());
    let args = [
        "helm",
        "upgrade",
        "--install",
        "polydra",
        chart.to_str().unwrap(),
        "-n=polydra",
        "-f",
        values.to_str().unwrap(),
        "--set",
        &kubelet_dir,
    ];
    // Tests edit the config behind Helm's back.
    try_cluster(&[&args[..], &["--force-conflicts"], flags].concat(), "")
}

#[track_caller]
pub fn helm_upgrade(flags: &[&str]) {
    try_helm_upgrade(flags).unwrap();
    await_rollout();
}

pub fn await_rollout() {
    kubectl(&["-n=polydra", "rollout", "status", "daemonset/polydra-node", "--timeout=3m"]);
    for node in [super::NVIDIA, super::AMD] {
        node.await_agent();
    }
}

/// Every request to write such objects that the API server has had.
pub fn writes_of(resource: &str) -> u64 {
    let metrics = kubectl(&["get", "--raw", "/metrics"]);
    let requests = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && line.contains(&format!(",resource=\"{resource}\""))
    });
    let writes = requests.filter(|line| {
        ["POST", "PUT", "PATCH", "DELETE"]
            .iter()
            .any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    });
    writes.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// Replaces the agents' config file. Touching their pods saves waiting for the kubelet's next sync.
pub fn set_config_file(text: &str) {
    let patch = serde_json::json!({"data": {"config.yaml": text}}).to_string();
    kubectl(&["-n=polydra", "patch", "configmap/polydra-node", "-p", &patch]);
    for node in [super::NVIDIA, super::AMD] {
        let agent = node.await_agent();
        let file = node.path(&format!(
            "{}/pods/{}/volumes/kubernetes.io~configmap/config/config.yaml",
            kubelet_dir(),
            self::text(&agent["metadata"]["uid"])
        ));
        wait_until("the file to change", || {
            let touch = format!("touched={:?}", std::time::SystemTime::now());
            kubectl(&[
                "-n=polydra",
                "annotate",
                "--overwrite",
                "pod",
                &self::text(&agent["metadata"]["name"]),
                &touch,
            ]);
            std::fs::read_to_string(&file).is_ok_and(|content| content == text)
        });
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
