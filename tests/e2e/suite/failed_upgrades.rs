//! Upgrades that must leave the old agents serving.

use crate::harness::*;

const NODES: [Node; 2] = [NVIDIA, AMD];
const API_SERVER: &str = "10.96.0.1";

/// The agent that served a node before the upgrade.
struct OldAgent {
    node: Node,
    name: String,
    slices: Vec<Value>,
}

impl OldAgent {
    fn of(node: Node) -> Self {
        Self { node, name: text(&node.await_agent()["metadata"]["name"]), slices: node.slices() }
    }

    #[track_caller]
    fn pod(&self) -> Value {
        let pod = get(&["-n=polydra", "pod", &self.name]);
        assert_eq!(pod["metadata"]["deletionTimestamp"], Value::Null, "{}", self.name);
        pod
    }

    /// Goes by the condition that the DaemonSet controller reads, which the node controller also
    /// writes.
    #[track_caller]
    fn is_ready(&self) -> bool {
        let pod = self.pod();
        let mut conditions = pod["status"]["conditions"].as_array().unwrap().iter();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    }

    #[track_caller]
    fn assert_serves(&self, case: &Case) {
        wait_until("the old agent to be ready", || self.is_ready());
        self.node.await_published(8);
        case.run(self.node.name, self.node.first);
        case.end(self.node.name);
        wait_until("the old agent to stay", || self.is_ready());
    }
}

/// How many deletions of pods the API server has refused.
fn refused_deletions() -> u64 {
    let metrics = kubectl(&["get", "--raw", "/metrics"]);
    let parts = ["apiserver_request_total{code=\"403\"", "resource=\"pods\"", "verb=\"DELETE\""];
    let counts = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn helm_refuses_a_missing_image_an_invalid_config_and_a_bad_flag_before_it_changes_anything() {
    let case = Case::new();
    case.finally(|| helm_upgrade(&["--no-hooks"]));
    let installed = || {
        let config = get(&["-n=polydra", "configmap/polydra-node"])["data"].clone();
        (config, get(&["-n=polydra", "daemonset/polydra-node"])["spec"].clone())
    };
    let before = installed();
    for (flags, cause) in [
        (&["--set=image.tag=absent", "--timeout=5s"][..], "polydra-check-config"),
        // The chart's schema cannot know which attributes and families there are.
        (&["--set=nodeConfig[0].exclude[0].modle=h100"], "modle"),
        (&["--set=env.POLYDRA_DISCOVERY_INTERVAL=soon"], "invalid value 'soon'"),
    ] {
        let error = try_helm_upgrade(flags).unwrap_err();
        assert_contains(&error, "pre-upgrade hooks failed");
        assert_contains(&error, cause);
        assert_eq!(installed(), before);
    }
}

#[test]
fn a_missing_image_that_kubectl_applied_costs_no_agent_at_a_kubelet_restart_or_an_api_outage() {
    let case = Case::new();
    return_to_helm_afterwards(&case);
    let old_agents = NODES.map(OldAgent::of);
    // The second apply would fail if it had to change a Job.
    for tag in ["absent", "also-absent"] {
        let manifests = render_chart(&[&format!("--set=image.tag={tag}")]);
        try_kubectl(&["apply", "-f-"], &manifests).unwrap();
    }
    wait_until("a successor", || NODES.iter().any(|node| node.agents().len() == 2));
    for old_agent in &old_agents {
        old_agent.node.service("restart", "kubelet");
    }
    old_agents.iter().for_each(|old_agent| old_agent.assert_serves(&case));

    let route = |verb: &str| {
        for node in NODES {
            let script = format!("ip route {verb} unreachable {API_SERVER}");
            drop(try_cluster(&["on", node.name, "sh", "-c", &script], ""));
        }
    };
    case.finally(move || route("del"));
    let refused = refused_deletions();
    route("add");
    wait_until("both agents to count as unready", || {
        old_agents.iter().all(|old_agent| !old_agent.is_ready())
    });
    wait_until("a refused deletion", || refused_deletions() > refused);
    route("del");
    // The kubelets' connections would take a while to notice.
    NODES.iter().for_each(|node| node.service("restart", "kubelet"));
    old_agents.iter().for_each(|old_agent| old_agent.assert_serves(&case));
}

#[test]
fn an_agent_that_fails_its_checks_takes_over_from_no_agent_that_is_unready_or_restarting() {
    let case = Case::new();
    case.finally(|| helm_upgrade(&["--no-hooks"]));
    // A container that has restarted before would wait in back-off.
    kubectl(&["-n=polydra", "delete", "pods", "-l=app.kubernetes.io/component=node"]);
    let old_agent = OldAgent::of(NVIDIA);
    // The new agents find no device there.
    let values = "hostRoot=/var/log,updateStrategy.rollingUpdate.maxSurge=2,minReadySeconds=10";
    try_helm_upgrade(&["--set", values]).unwrap();
    let successor_log = || {
        let names = NVIDIA.agents().into_iter().map(|agent| text(&agent["metadata"]["name"]));
        let successors = names.filter(|name| *name != old_agent.name);
        successors.flat_map(|name| try_kubectl(&["-n=polydra", "logs", &name], "")).collect()
    };
    wait_for("its complaint", successor_log, |log: &String| log.contains("has found none"));

    // The agents have no leader until the kubelet has started the old one again.
    let container = || old_agent.pod()["status"]["containerStatuses"][0].clone();
    let killed = container();
    NVIDIA.kill_container(&killed);
    wait_until("a new container", || container()["containerID"] != killed["containerID"]);
    old_agent.assert_serves(&case);
    assert_eq!(NVIDIA.slices(), old_agent.slices);

    // The node controller does this to the pods of a kubelet that it has not heard from.
    case.finally(|| NVIDIA.service("start", "kubelet"));
    NVIDIA.service("stop", "kubelet");
    let refused = refused_deletions();
    let now = get(&["-n=kube-node-lease", "lease", AMD.name])["spec"]["renewTime"].clone();
    let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": now});
    let patch = json!({"status": {"conditions": [unready]}}).to_string();
    kubectl(&["-n=polydra", "patch", "pod", &old_agent.name, "--subresource=status", "-p", &patch]);
    wait_until("a refused deletion", || !old_agent.is_ready() && refused_deletions() > refused);
    NVIDIA.service("start", "kubelet");
    old_agent.assert_serves(&case);
    let log = successor_log();
    assert!(!log.contains("check=\"registration\"") && !log.contains("prepared"), "{log}");
}
