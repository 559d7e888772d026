//! One test's namespace, and the clean-up after it.

use std::cell::{Cell, RefCell};
use std::sync::Once;

use polydra_proto::dra::v1::Claim;
use polydra_sim::{Tree, tpu};

use super::*;

/// One test, with a namespace of its own. Dropping it undoes the test's changes to the cluster,
/// and checks that the agents have released everything.
pub struct Case {
    pub namespace: String,
    is_configured: Cell<bool>,
    changed: RefCell<Vec<Node>>,
    undo: RefCell<Vec<Box<dyn FnOnce()>>>,
}

/// The label that says which TPU hosts are one slice.
pub const TPU_POOL: &str = "cloud.google.com/gke-nodepool";

impl Case {
    /// The first case of a run removes the demo's pods and installs the chart with the suite's
    /// values.
    pub fn new() -> Self {
        static SET_UP: Once = Once::new();
        SET_UP.call_once(|| {
            kubectl(&["delete", "deployments", "--all", "--cascade=foreground"]);
            helm_upgrade(&[]);
        });
        Self::on_own_install()
    }

    /// A case for a test that installs the chart itself.
    pub fn on_own_install() -> Self {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "test-"}});
        let namespace =
            try_kubectl(&["create", "-f-", "-o=jsonpath={.metadata.name}"], &namespace.to_string())
                .unwrap();
        let case = Self {
            namespace,
            is_configured: Cell::default(),
            changed: RefCell::default(),
            undo: RefCell::default(),
        };
        wait_until("the service account", || {
            case.try_kubectl(&["get", "serviceaccount/default"], "").is_ok()
        });
        case
    }

    /// Has `undo` run when the test ends, however it ends, and before its pods are deleted.
    pub fn finally(&self, undo: impl FnOnce() + 'static) {
        self.undo.borrow_mut().push(Box::new(undo));
    }

    /// A node's simulated hardware, for the test to change. It is put back afterwards.
    pub fn hardware(&self, node: Node) -> Tree {
        if self.changed.borrow().contains(&node) {
            return node.tree();
        }
        self.changed.borrow_mut().push(node);
        self.finally(move || {
            polydra_sim::build(node.profile, node.tree().root()).unwrap();
            // A discovery pass may have begun on the half-built tree, so give it time to end.
            std::thread::sleep(std::time::Duration::from_secs(2));
            wait_for(
                "the usual devices",
                || node.published(),
                |names| names.len() == 8 && names[0] == node.first,
            );
        });
        node.tree()
    }

    /// Gives a node other hardware, and waits until it publishes this many devices.
    #[track_caller]
    pub fn simulate(&self, node: Node, profile: &str, devices: usize) -> Tree {
        let tree = self.empty(node);
        polydra_sim::build(profile, tree.root()).unwrap();
        node.await_published(devices);
        tree
    }

    /// Takes all hardware from a node.
    pub fn empty(&self, node: Node) -> Tree {
        let tree = Tree::create(self.hardware(node).root()).unwrap();
        node.await_published(0);
        tree
    }

    /// Makes each node one half of a slice of eight TPU chips, but in a pool of its own.
    pub fn two_tpu_hosts(&self) {
        for node in [NVIDIA, AMD] {
            let tree = self.empty(node);
            self.finally(move || node.label(&format!("{TPU_POOL}-")));
            node.label(&format!("{TPU_POOL}={}", node.name));
            tpu::describe_slice(&tree, "v6e-8", "2x4", "2,2,1").unwrap();
            tpu::install(&tree, tpu::V6E, 4).unwrap();
            node.await_published(4);
            let fabric = format!("tpu-{}", node.name);
            node.await_labels(json!({"count.tpu": "4", "topology": "2x4", "fabric": fabric}));
        }
    }

    /// Gives the agents a NodeConfig with these fields, for the length of the test.
    pub fn configure(&self, fields: &str) {
        self.configure_file(&format!(
            "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n{fields}\n"
        ));
    }

    pub fn configure_file(&self, content: &str) {
        if !self.is_configured.replace(true) {
            let before =
                text(&get(&["-n=polydra", "configmap/polydra-node"])["data"]["config.yaml"]);
            self.finally(move || {
                set_config_file(&before);
                // An agent reads the file every two seconds.
                std::thread::sleep(std::time::Duration::from_secs(3));
            });
        }
        set_config_file(content);
    }

    pub fn apply_example(&self, name: &str) {
        self.kubectl(&["apply", "-f", repo().join("examples").join(name).to_str().unwrap()]);
    }

    /// The devices that the scheduler gave the pod's first claim.
    pub fn allocated(&self, pod: &str) -> Vec<String> {
        let status = &self.pod(pod)["status"]["resourceClaimStatuses"][0];
        let claim = self
            .get(&format!("resourceclaim/{}", status["resourceClaimName"].as_str().unwrap_or(pod)));
        let results = claim["status"]["allocation"]["devices"]["results"].as_array().unwrap();
        results.iter().map(|result| text(&result["device"])).collect()
    }

    pub fn try_kubectl(&self, args: &[&str], input: &str) -> Result<String, String> {
        try_kubectl(&[&["-n", &self.namespace], args].concat(), input)
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        kubectl(&[&["-n", &self.namespace], args].concat())
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        get(&["-n", &self.namespace, object])
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        self.try_kubectl(&["create", "-f-"], &object.to_string()).unwrap();
    }

    /// What the API server would store for this object, or why it refuses it.
    pub fn dry_run(&self, object: &Value) -> Result<Value, String> {
        let create = ["create", "--dry-run=server", "-o=json", "-f-"];
        let stored = self.try_kubectl(&create, &object.to_string())?;
        Ok(serde_json::from_str(&stored).unwrap())
    }

    /// Waits until a pod can ask for this class in its limits. The API server finds the classes up
    /// to 30 seconds after an install, or after an earlier test has restarted it.
    #[track_caller]
    pub fn await_class_resource(&self, class: &str) {
        let mut probe = pod("probe", &[]);
        probe["spec"]["containers"][0]["resources"] =
            json!({"limits": {format!("class.polydra.dev/{class}"): 1}});
        wait_for(&format!("the resource of {class}"), || self.dry_run(&probe), Result::is_ok)
            .unwrap();
    }

    /// Creates an object outside any namespace, for the length of the test.
    pub fn apply_globally(&self, object: &Value) {
        self.apply(object);
        let object = object.to_string();
        self.finally(move || drop(try_kubectl(&["delete", "-f-"], &object)));
    }

    pub fn claim(&self, name: &str, devices: Value) -> Claim {
        self.apply(&resource("ResourceClaim", name, json!({"devices": devices})));
        let uid = text(&self.get(&format!("resourceclaim/{name}"))["metadata"]["uid"]);
        Claim { namespace: self.namespace.clone(), name: name.into(), uid }
    }

    /// Creates a claim that is allocated this device whether or not it is free or even exists, as
    /// can happen after a forced deletion.
    pub fn allocated_claim(&self, name: &str, node: Node, device: &str) -> Claim {
        let claim = self.claim(name, only(device));
        let result =
            json!({"request": "gpu", "driver": "polydra.dev", "pool": node.name, "device": device});
        let on_node = json!({"key": "metadata.name", "operator": "In", "values": [node.name]});
        // With DRADeviceBindingConditions, the scheduler cannot reserve an allocation that has no
        // timestamp.
        let status = json!({"status": {"allocation": {
            "allocationTimestamp": "2026-01-01T00:00:00Z",
            "devices": {"results": [result]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
        }}});
        self.kubectl(&[
            "patch",
            "resourceclaim",
            name,
            "--subresource=status",
            "--type=merge",
            "-p",
            &status.to_string(),
        ]);
        claim
    }

    /// Creates a claim for the device and a pod, both with this name.
    pub fn start(&self, name: &str, device: &str) -> Claim {
        self.start_with(name, only(device))
    }

    /// Like `start`, for any request.
    pub fn start_with(&self, name: &str, devices: Value) -> Claim {
        let claim = self.claim(name, devices);
        self.apply(&pod(name, &[name]));
        claim
    }

    /// Like `start`, with an allocation that the scheduler had no say in.
    pub fn start_allocated(&self, name: &str, node: Node, device: &str) -> Claim {
        let claim = self.allocated_claim(name, node, device);
        self.apply(&pod(name, &[name]));
        claim
    }

    #[track_caller]
    pub fn run(&self, name: &str, device: &str) -> Claim {
        let claim = self.start(name, device);
        self.await_running(name);
        claim
    }

    pub fn pod(&self, name: &str) -> Value {
        self.get(&format!("pod/{name}"))
    }

    #[track_caller]
    pub fn await_running(&self, pod: &str) {
        let look = || {
            let seen = self.pod(pod);
            assert_ne!(seen["status"]["phase"], "Failed", "{pod}: {}", seen["status"]);
            if is_ready(&seen) { Ok(()) } else { Err(self.events(pod)) }
        };
        wait_for(&format!("pod {pod} to run"), look, Result::is_ok).unwrap();
    }

    fn events(&self, pod: &str) -> String {
        self.kubectl(&[
            "get",
            "events",
            &format!("--field-selector=involvedObject.name={pod}"),
            "-o=jsonpath={.items[*].message}",
        ])
    }

    #[track_caller]
    pub fn await_event(&self, pod: &str, message: &str) {
        wait_for(
            &format!("the event {message:?}"),
            || self.events(pod),
            |events| events.contains(message),
        );
    }

    #[track_caller]
    pub fn sh(&self, pod: &str, script: &str) -> String {
        self.kubectl(&["exec", pod, "--", "bash", "-c", script])
    }

    /// Deletes a pod, and the claim of the same name.
    pub fn end(&self, name: &str) {
        let kinds = if *HAS_DRA { "pod,resourceclaim" } else { "pod" };
        self.kubectl(&["delete", "--ignore-not-found", kinds, name]);
    }

    /// Kills the pod's first container, and waits for the one that follows.
    pub fn restart_container(&self, pod: &str) {
        let restarts = || self.pod(pod)["status"]["containerStatuses"][0]["restartCount"].clone();
        let before = restarts();
        drop(self.try_kubectl(&["exec", pod, "--", "bash", "-c", "kill 1"], ""));
        wait_until("the container to restart", || restarts() != before);
        self.await_running(pod);
    }

    /// Keeps every signal from the pod's first container, by stopping its shim. Returns a command
    /// of the node that resumes the shim, which also runs when the test ends.
    pub fn stop_shim(&self, node: Node, pod: &str) -> String {
        let id = text(&self.pod(pod)["status"]["containerStatuses"][0]["containerID"]);
        let id = id.trim_start_matches("containerd://");
        let process =
            node.sh(&format!("ctr -n k8s.io tasks ls | awk '$1 == \"{id}\" {{print $2}}'"));
        let shim: u32 =
            node.sh(&format!("awk '/^PPid/ {{print $2}}' /proc/{process}/status")).parse().unwrap();
        let resume =
            format!("if grep -qs containerd-shim /proc/{shim}/cmdline; then kill -CONT {shim}; fi");
        let at_the_latest = resume.clone();
        self.finally(move || drop(node.sh(&at_the_latest)));
        node.sh(&format!("kill -STOP {shim}"));
        resume
    }

    /// The GPU nodes that the pod has and may open. With no driver behind a node, an open that gets
    /// past the file's mode and the device cgroup ends in ENXIO.
    #[track_caller]
    pub fn usable_gpus(&self, pod: &str) -> String {
        let script = r#"shopt -s nullglob; for node in /dev/nvidia[0-9]* /dev/dri/renderD*; do
            [[ $( (: <>$node) 2>&1) == *"No such device or address" ]] &&
            echo -n "$node " || echo -n "DENIED:$node "; done"#;
        self.sh(pod, script)
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let agents = ["-n=polydra", "logs", "-l=app.kubernetes.io/component=node", "--prefix"];
            let log = try_kubectl(&[&agents[..], &["--tail=60"]].concat(), "");
            println!("{}", log.unwrap_or_else(|error| error));
        }
        self.undo.take().into_iter().rev().for_each(|undo| undo());
        drop(self.try_kubectl(
            &["delete", "deployments,daemonsets,jobs,pods", "--all", "--timeout=2m"],
            "",
        ));
        drop(try_kubectl(&["delete", "namespace", &self.namespace, "--wait=false"], ""));
        if !std::thread::panicking() {
            if *HAS_DRA {
                self.kubectl(&["delete", "resourceclaims", "--all", "--timeout=2m"]);
            }
            for node in [NVIDIA, AMD] {
                wait_for(
                    "an empty ledger and no spec",
                    || (node.held(), node.specs()),
                    |(held, specs)| held.is_empty() && specs.is_empty(),
                );
            }
        }
    }
}
