//! Installs and configures the chart, through Helm's releases or as rendered manifests.

use super::*;

/// Installs or upgrades the chart with the suite's values and then these flags.
pub fn try_helm_upgrade(flags: &[&str]) -> Result<String, String> {
    let (chart, values) = (repo().join("chart"), repo().join("tests/e2e/values.yaml"));
    let (chart, values) = (chart.to_str().unwrap(), values.to_str().unwrap());
    let kubelet_dir = format!("kubeletDir={}", kubelet_dir());
    let upgrade = ["helm", "upgrade", "--install", "polydra", chart, "-n=polydra", "-f", values];
    // Tests edit the config behind Helm's back, which Helm would otherwise take for a conflict.
    try_cluster(&[&upgrade[..], &["--set", &kubelet_dir, "--force-conflicts"], flags].concat(), "")
}

#[track_caller]
pub fn helm_upgrade(flags: &[&str]) {
    try_helm_upgrade(flags).unwrap();
    await_rollout();
}

pub fn await_rollout() {
    kubectl(&["-n=polydra", "rollout", "status", "daemonset/polydra-node", "--timeout=3m"]);
    for node in [NVIDIA, AMD] {
        node.await_agent();
    }
}

/// Replaces the agents' config file, and waits until each has the new one in its volume.
pub fn set_config_file(config: &str) {
    let patch = json!({"data": {"config.yaml": config}}).to_string();
    kubectl(&["-n=polydra", "patch", "configmap/polydra-node", "-p", &patch]);
    for node in [NVIDIA, AMD] {
        let agent = node.await_agent();
        let (name, uid) = (text(&agent["metadata"]["name"]), text(&agent["metadata"]["uid"]));
        let volumes = node.path(&format!("{}/pods/{uid}/volumes", kubelet_dir()));
        let file = volumes.join("kubernetes.io~configmap/config/config.yaml");
        wait_until("the file to change", || {
            // A change of the pod makes the kubelet update its volumes before its next sync.
            let touch = format!("touched={:?}", std::time::SystemTime::now());
            kubectl(&["-n=polydra", "annotate", "--overwrite", "pod", &name, &touch]);
            std::fs::read_to_string(&file).is_ok_and(|content| content == config)
        });
    }
}

/// The output of `helm template`, with the suite's values and then these flags.
pub fn render_chart(flags: &[&str]) -> String {
    let (chart, values) = (repo().join("chart"), repo().join("tests/e2e/values.yaml"));
    let (chart, values) = (chart.to_str().unwrap(), values.to_str().unwrap());
    let kubelet_dir = format!("--set=kubeletDir={}", kubelet_dir());
    let mut api = format!("--api-versions={}/DeviceClass", *RESOURCE_API);
    if let Some(version) = &*MUTATION_API {
        api += &format!(",{version}/MutatingAdmissionPolicy");
    }
    let template = ["helm", "template", "polydra", chart, "-n=polydra", "-f", values];
    cluster(&[&template[..], &[&kubelet_dir, &api], flags].concat())
}

/// Gives the installed objects back to Helm when the test ends, and deletes the hooks that kubectl
/// created.
pub fn return_to_helm_afterwards(case: &Case) {
    case.finally(|| {
        kubectl(&["-n=polydra", "delete", "jobs", "--all"]);
        let hooks = cluster(&["helm", "get", "hooks", "polydra", "-n=polydra"]);
        try_kubectl(&["delete", "--ignore-not-found", "-f-"], &hooks).unwrap();
        helm_upgrade(&["--no-hooks"]);
    });
}
