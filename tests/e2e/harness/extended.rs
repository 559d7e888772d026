//! Extended resources: the manifests that ask for them, and what a node says of them.

use super::*;

pub const GPU: &str = "nvidia.com/gpu";
pub const MIGRATING: &str = "polydra.dev/migrating";

/// Tolerates the taints that the demo puts on its nodes, but not the agent's.
pub fn usual_tolerations() -> Value {
    json!([{"key": GPU, "operator": "Exists"}, {"key": "amd.com/gpu", "operator": "Exists"}])
}

pub fn old_container(name: &str, script: &str, resource: &str, count: usize) -> Value {
    let mut container = container(name, script, Value::Null);
    container["resources"] = json!({"limits": {resource: count}});
    container
}

/// A pod as it is written for a vendor's device plugin.
pub fn old_pod(name: &str, resource: &str, count: usize) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "containers": [old_container("main", IDLE, resource, count)],
        "tolerations": usual_tolerations(),
        "terminationGracePeriodSeconds": 2,
    }})
}

/// A Deployment or DaemonSet of this pod, whose pods have its name as the label `app`.
pub fn workload(kind: &str, pod: &Value) -> Value {
    let labels = json!({"app": pod["metadata"]["name"]});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": pod["metadata"], "spec": {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
    }})
}

impl Case {
    /// Runs a pod that asks for an extended resource, and returns its GPUs' device nodes.
    #[track_caller]
    pub fn run_old(&self, name: &str, resource: &str, count: usize) -> String {
        self.apply(&old_pod(name, resource, count));
        self.await_running(name);
        self.usable_gpus(name)
    }

    /// Whether Polydra answered for the pod's devices, and not a vendor's plugin.
    pub fn is_ours(&self, pod: &str) -> bool {
        self.sh(pod, "env").contains("POLYDRA_DEVICE_")
    }
}

impl Node {
    /// The Node's `capacity` or `allocatable` of a resource, if its status has the key.
    pub fn amount(self, field: &str, resource: &str) -> Option<usize> {
        let node = get(&["node", self.name]);
        node["status"][field][resource].as_str().map(|count| count.parse().unwrap())
    }

    #[track_caller]
    pub fn await_allocatable(self, resource: &str, count: usize) {
        wait_for(
            &format!("{count} of {resource} on {}", self.name),
            || self.amount("allocatable", resource).unwrap_or(0),
            |seen| *seen == count,
        );
    }

    /// How many of the node's devices a pod can get through DRA by asking for this resource.
    pub fn offered_as(self, resource: &str) -> usize {
        let slices = self.slices();
        let devices = slices.iter().filter_map(|slice| slice["spec"]["devices"].as_array());
        let names = devices.flatten().map(|device| &device["attributes"]["extendedResourceName"]);
        names.filter(|name| name["string"] == resource).count()
    }

    pub fn is_tainted(self) -> bool {
        let taints = get(&["node", self.name])["spec"]["taints"].clone();
        taints.as_array().into_iter().flatten().any(|taint| taint["key"] == MIGRATING)
    }

    /// The status of the node's usual family. Those that earlier tests gave it are listed too.
    pub fn family_status(self) -> Value {
        let status = self.status();
        let mut families = status["families"].as_array().into_iter().flatten();
        let usual = families.find(|family| self.first.starts_with(&text(&family["name"])));
        usual.cloned().unwrap_or_default()
    }

    /// Waits until the node's usual family is in this state, and returns that family's status.
    #[track_caller]
    pub fn await_family(self, state: &str) -> Value {
        let family = || self.family_status();
        wait_for(state, family, |family| family["state"] == state)
    }

    #[track_caller]
    pub fn await_problem(self, part: &str) -> String {
        let problems = || self.status()["problems"].to_string();
        wait_for(&format!("the problem {part:?}"), problems, |problems| problems.contains(part))
    }

    fn device_statuses(self) -> Vec<Value> {
        self.status()["devices"].as_array().cloned().unwrap_or_default()
    }

    /// The devices that this API serves, according to the AcceleratorNode.
    pub fn served_by(self, api: &str) -> Vec<String> {
        let devices = self.device_statuses().into_iter();
        devices
            .filter(|device| device["servedBy"] == api)
            .map(|device| text(&device["name"]))
            .collect()
    }

    /// The devices that this pod holds, according to the AcceleratorNode.
    pub fn held_by(self, pod: &str) -> Vec<String> {
        let is_held = |device: &Value| {
            device["holders"].as_array().into_iter().flatten().any(|holder| holder["pod"] == pod)
        };
        self.device_statuses()
            .into_iter()
            .filter(is_held)
            .map(|device| text(&device["name"]))
            .collect()
    }

    /// Returns once the new kubelet has taken its pods again.
    pub fn restart_kubelet(self) {
        self.await_new_kubelet(|| self.service("restart", "kubelet"));
    }

    /// Restarts the kubelet with these flags of `hack/cluster kubelet`. With none, the node has the
    /// cluster's usual kubelet again.
    pub fn replace_kubelet(self, flags: &[&str]) {
        self.await_new_kubelet(|| drop(cluster(&[&["kubelet", self.name], flags].concat())));
    }

    fn await_new_kubelet(self, restart: impl FnOnce()) {
        let log = state_dir().join(self.name).join("kubelet.log");
        let starts = || {
            let log = std::fs::read(&log).unwrap();
            let log = String::from_utf8_lossy(&log);
            log.split("kubelet main sync loop").filter(|run| run.contains("SyncLoop ADD")).count()
        };
        let before = starts();
        restart();
        wait_until("the kubelet to take its pods", || starts() > before);
        self.await_agent();
    }
}
