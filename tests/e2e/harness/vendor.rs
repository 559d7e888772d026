//! Installs the stand-in for NVIDIA's device plugin as a DaemonSet, and resets the node afterwards.

use std::fs;
use std::sync::LazyLock;

use super::*;

/// The node label by which the GPU Operator turns its device plugin on and off.
pub const SWITCH: &str = "nvidia.com/gpu.deploy.device-plugin";
pub const NAME: &str = "nvidia-device-plugin-daemonset";
const PLUGINS: &str = "/var/lib/kubelet/device-plugins";

static IMAGE: LazyLock<String> = LazyLock::new(|| {
    load_image("nvidia/k8s-device-plugin", &[], |rootfs| {
        let script = r#"source hack/lib/image.sh; add_programs "$@""#;
        let mut add = std::process::Command::new("bash");
        add.args(["-ec", script, "-"]).arg(rootfs).arg(binaries().join("vendor-plugin"));
        assert!(add.current_dir(repo()).status().unwrap().success());
    })
});

#[derive(Clone, Copy, Default)]
pub struct Plugin {
    /// Whether it selects nodes by the GPU Operator's label. Otherwise it runs on all.
    pub by_operator: bool,
    pub passes_nodes: bool,
    pub replicas: Option<usize>,
}

impl Plugin {
    /// Leaves node1 as on the day that Polydra is installed beside this plugin.
    pub fn install(self, case: &Case) {
        self.install_with(case, |daemon_set| case.apply(daemon_set));
    }

    /// Like `install`, with the caller's own way to create the DaemonSet.
    pub fn install_with(self, case: &Case, create: impl FnOnce(&Value)) {
        reset_afterwards(case);
        stop_agents();
        NVIDIA.label(&format!("{SWITCH}=true"));
        create(&workload("DaemonSet", &self.pod()));
        kubectl(&["delete", "resourceslices", "--field-selector=spec.nodeName=node1"]);
        await_pod(case);
        start_fresh_agents();
        NVIDIA.await_allocatable(GPU, 8 * self.replicas.unwrap_or(1));
        NVIDIA.await_family("LeftToVendor");
    }

    fn pod(self) -> Value {
        let root = "/var/lib/polydra-sim";
        let paths = [("plugins", PLUGINS), ("cdi", "/var/run/cdi"), ("driver", root)];
        let env = [
            Some(("NVIDIA_VISIBLE_DEVICES", "all".into())),
            Some(("DRIVER_ROOT", root.into())),
            self.passes_nodes.then(|| ("PASS_DEVICE_SPECS", "true".into())),
            self.replicas.map(|count| ("REPLICAS", count.to_string())),
        ];
        let env =
            env.into_iter().flatten().map(|(name, value)| json!({"name": name, "value": value}));
        json!({"metadata": {"name": NAME}, "spec": {
            "nodeSelector": if self.by_operator { json!({SWITCH: "true"}) } else { json!({}) },
            "tolerations": usual_tolerations(),
            "containers": [{
                "name": "nvidia-device-plugin", "image": *IMAGE, "command": ["vendor-plugin"],
                "env": Value::from_iter(env),
                "securityContext": {"privileged": true},
                "volumeMounts": paths.map(|(name, path)| json!({"name": name, "mountPath": path})),
            }],
            "volumes": paths.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}})),
        }})
    }
}

/// The plugin's pods on node1.
pub fn pods(case: &Case) -> Vec<Value> {
    let label = format!("-l=app={NAME}");
    items(&["-n", &case.namespace, "pods", &label, "--field-selector=spec.nodeName=node1"])
}

/// Waits until the plugin runs on node1 and has registered.
#[track_caller]
pub fn await_pod(case: &Case) {
    let log = || {
        let name = text(&pods(case).pop()?["metadata"]["name"]);
        case.try_kubectl(&["logs", &name], "").ok()
    };
    wait_for("the vendor's plugin", log, |log| {
        log.as_ref().is_some_and(|log| log.lines().any(|line| line == "registered"))
    });
}

/// When the test ends, makes the agent, the kubelet and the Node forget the node's mode and the
/// vendor's plugin, which they would otherwise remember for good.
pub fn reset_afterwards(case: &Case) {
    let namespace = case.namespace.clone();
    case.finally(move || {
        let delete = |kinds| drop(try_kubectl(&["-n", &namespace, "delete", kinds, "--all"], ""));
        delete("jobs,deployments,daemonsets");
        // Churn leaves many pods, so delete them in one request.
        kubectl(&["delete", "--raw", &format!("/api/v1/namespaces/{namespace}/pods")]);
        wait_for("its pods to end", || items(&["-n", &namespace, "pods"]).len(), |left| *left == 0);
        delete("resourceclaims");
        // Check the ledger now, or the new agent would hide what this one has leaked.
        if !std::thread::panicking() {
            wait_for("an empty ledger", || NVIDIA.held(), Vec::is_empty);
        }
        stop_agents();
        forget_plugins();
        start_fresh_agents();
        NVIDIA.await_published(8);
    });
}

fn stop_agents() {
    AMD.label("no-agent=true");
    NVIDIA.stop_agent();
    AMD.stop_agent();
}

fn start_fresh_agents() {
    for node in [NVIDIA, AMD] {
        drop(fs::remove_file(node.plugin_path("serving.json")));
        node.label("no-agent-");
    }
    await_rollout();
}

fn forget_plugins() {
    NVIDIA.service("stop", "kubelet");
    drop(fs::remove_file(NVIDIA.path(PLUGINS).join("kubelet_internal_checkpoint")));
    let gone = json!({GPU: null});
    let patch = json!({"status": {"capacity": gone, "allocatable": gone}}).to_string();
    kubectl(&["patch", "node", NVIDIA.name, "--subresource=status", "--type=merge", "-p", &patch]);
    let switch = format!("{SWITCH}-");
    kubectl(&[
        "label",
        "node",
        NVIDIA.name,
        "polydra.dev/mode-",
        "polydra.dev/takeover.nvidia-",
        &switch,
    ]);
    kubectl(&["annotate", "node", NVIDIA.name, "polydra.dev/migrate.nvidia-"]);
    drop(try_kubectl(&["taint", "node", NVIDIA.name, &format!("{MIGRATING}-")], ""));
    NVIDIA.service("start", "kubelet");
}
