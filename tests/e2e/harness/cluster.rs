//! Commands against the cluster, all through `hack/cluster`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

/// The checkout whose scripts started this run, or else the one that it was built in.
pub fn repo() -> PathBuf {
    let built_in = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    std::env::var_os("REPO").map_or_else(built_in, PathBuf::from)
}

/// Where `hack/image` left the programs.
pub fn binaries() -> PathBuf {
    let target = std::env::var_os("TARGET").map_or_else(|| repo().join("target"), PathBuf::from);
    let profile = std::env::var("PROFILE").unwrap_or_else(|_| "dev".into());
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

/// The API version in which the cluster serves MutatingAdmissionPolicy, if it does.
pub static MUTATION_API: LazyLock<Option<String>> = LazyLock::new(|| {
    let served = kubectl(&["api-resources", "--api-group=admissionregistration.k8s.io"]);
    let row = served.lines().find(|row| row.ends_with(" MutatingAdmissionPolicy"))?;
    row.split_whitespace().find(|cell| cell.contains('/')).map(String::from)
});

/// Runs `hack/cluster`. Returns its standard output, or on failure both of its outputs.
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

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// How many requests to write this resource the API server has had, from anyone.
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

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// How often the scheduler has logged a panic.
pub fn scheduler_crashes() -> usize {
    let log = std::fs::read(state_dir().join("kube-scheduler.log")).unwrap();
    String::from_utf8_lossy(&log).matches("panic").count()
}
