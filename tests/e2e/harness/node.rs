//! A node: its files, its agent and its slices.

use std::fs::{self, File};
use std::path::PathBuf;

use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::dra::v1::{
    Claim, NodePrepareResourceResponse, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest,
};
use polydra_sim::Tree;
use serde_json::Value;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub name: &'static str,
    pub profile: &'static str,
    /// The name of its first device.
    pub first: &'static str,
    /// The name of its second device.
    pub second: &'static str,
}

pub const NVIDIA: Node = Node {
    name: "node1",
    profile: "h100x8",
    first: "nvidia-0000-18-00-0",
    second: "nvidia-0000-2a-00-0",
};
pub const AMD: Node = Node {
    name: "node2",
    profile: "mi300x-x8",
    first: "amd-0000-05-00-0",
    second: "amd-0000-27-00-0",
};

impl Node {
    /// Where this process finds a path under the node's /var/lib.
    pub fn path(self, path: &str) -> PathBuf {
        state_dir().join(self.name).join(path.strip_prefix("/var/").unwrap())
    }

    pub fn plugin_path(self, name: &str) -> PathBuf {
        self.path(&format!("{}/plugins/polydra.dev/{name}", kubelet_dir()))
    }

    pub fn tree(self) -> Tree {
        Tree::open(&self.path("/var/lib/polydra-sim"))
    }

    #[track_caller]
    pub fn sh(self, script: &str) -> String {
        cluster(&["on", self.name, "sh", "-c", script])
    }

    pub fn service(self, action: &str, service: &str) {
        cluster(&[action, self.name, service]);
    }

    pub fn label(self, label: &str) {
        kubectl(&["label", "--overwrite", "node", self.name, label]);
    }

    /// The UIDs of the holders in the node's ledger, sorted.
    pub fn held(self) -> Vec<String> {
        let names = fs::read_dir(self.plugin_path("ledger")).into_iter().flatten();
        let mut uids: Vec<_> = names
            .filter_map(|entry| {
                Some(entry.ok()?.file_name().to_str()?.strip_suffix(".json")?.to_owned())
            })
            .collect();
        uids.sort();
        uids
    }

    pub fn specs(self) -> String {
        self.sh("ls -A /var/run/cdi 2>/dev/null || true")
    }

    pub fn sockets(self) -> String {
        self.sh(&format!(
            "find {0}/plugins {0}/plugins_registry -type s -name 'polydra*'",
            kubelet_dir()
        ))
    }

    /// Makes the agent's calls wait, as a frozen second instance would, until the file is dropped.
    pub fn hold_ledger_lock(self) -> File {
        let file = File::open(self.plugin_path("serialize.lock")).unwrap();
        file.lock().unwrap();
        file
    }

    pub fn slices(self) -> Vec<Value> {
        items(&[
            "resourceslices",
            &format!("--field-selector=spec.nodeName={},spec.driver=polydra.dev", self.name),
        ])
    }

    /// The untainted devices in the node's slices or, on a cluster without DRA, the devices of its
    /// device plugins.
    pub fn published(self) -> Vec<String> {
        if !*HAS_DRA {
            return self.served_by("DevicePlugin");
        }
        let devices =
            |slice: Value| slice["spec"]["devices"].as_array().cloned().unwrap_or_default();
        let all = self.slices().into_iter().flat_map(devices);
        all.filter(|device| device["taints"].is_null())
            .map(|device| text(&device["name"]))
            .collect()
    }

    #[track_caller]
    pub fn await_published(self, count: usize) -> Vec<String> {
        wait_for(
            &format!("{count} devices on {}", self.name),
            || self.published(),
            |names| names.len() == count,
        )
    }

    /// The AcceleratorNode's status, or null while there is none.
    pub fn status(self) -> Value {
        let object = try_kubectl(&["get", "-o=json", "acceleratornode", self.name], "");
        object.map_or(Value::Null, |object| {
            serde_json::from_str::<Value>(&object).unwrap()["status"].clone()
        })
    }

    pub fn device_status(self, device: &str) -> Value {
        let status = self.status();
        status["devices"]
            .as_array()
            .and_then(|all| all.iter().find(|entry| entry["name"] == device))
            .cloned()
            .unwrap_or_default()
    }

    /// The messages of the Node's events.
    pub fn events(self) -> String {
        let selector =
            format!("--field-selector=involvedObject.name={},source=polydra.dev", self.name);
        kubectl(&[
            "get",
            "events",
            &selector,
            r#"-o=jsonpath={range .items[*]}{.type} {.reason} {.message}{"\n"}{end}"#,
        ])
    }

    /// The Node's labels that start with `polydra.dev/`, without that prefix.
    pub fn polydra_labels(self) -> Value {
        let labels = get(&["node", self.name])["metadata"]["labels"].as_object().unwrap().clone();
        let ours = labels
            .into_iter()
            .filter_map(|(key, value)| Some((key.strip_prefix("polydra.dev/")?.to_owned(), value)));
        Value::Object(ours.filter(|(key, _)| !key.starts_with("pause.")).collect())
    }

    #[track_caller]
    pub fn await_labels(self, expected: Value) {
        wait_for("its labels", || self.polydra_labels(), |labels| *labels == expected);
    }

    pub fn nvml_processes(self) -> String {
        self.sh("pgrep -c -f '[-]-nvml-child' || true")
    }

    /// The agent's directory in this process's /proc.
    pub fn agent_process(self) -> PathBuf {
        let hostname = format!("HOSTNAME={}\0", text(&self.agents()[0]["metadata"]["name"]));
        let is_agent = |dir: &PathBuf| {
            fs::read_to_string(dir.join("environ")).is_ok_and(|env| env.contains(&hostname))
        };
        fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).find(is_agent).unwrap()
    }

    pub fn agent_token(self) -> String {
        let agent = text(&self.await_agent()["metadata"]["name"]);
        kubectl(&[
            "-n=polydra",
            "create",
            "token",
            "polydra-node",
            "--bound-object-kind=Pod",
            "--bound-object-name",
            &agent,
        ])
    }

    pub fn agents(self) -> Vec<Value> {
        items(&[
            "pods",
            "-n=polydra",
            "-l=app.kubernetes.io/component=node",
            &format!("--field-selector=spec.nodeName={}", self.name),
        ])
    }

    /// Waits until the node has just one agent, which is ready by its own account and by the
    /// kubelet's, and returns its pod.
    #[track_caller]
    pub fn await_agent(self) -> Value {
        let is_serving = |agent: &Value| {
            let is_leaving = !agent["metadata"]["deletionTimestamp"].is_null();
            is_ready(agent) && !is_leaving && ask(agent, "readyz").is_ok()
        };
        let is_settled = |agents: &Vec<Value>| agents.len() == 1 && is_serving(&agents[0]);
        wait_for("one ready agent", || self.agents(), is_settled).remove(0)
    }

    pub fn agent_log(self) -> String {
        kubectl(&["-n=polydra", "logs", &text(&self.agents()[0]["metadata"]["name"])])
    }

    pub fn ask_agent(self, path: &str) -> Result<String, String> {
        ask(&self.agents()[0], path)
    }

    /// Sends SIGKILL to a container, given its status.
    pub fn kill_container(self, status: &Value) {
        let id = text(&status["containerID"]).replace("containerd://", "");
        self.sh(&format!("ctr -n k8s.io tasks kill -s KILL {id}"));
    }

    /// Sends SIGKILL, and waits for the container that follows.
    pub fn kill_agent(self) {
        let container =
            |agent: &Value| text(&agent["status"]["containerStatuses"][0]["containerID"]);
        // A third start waits so long in back-off that the kubelet would wipe the slices.
        let mut agent = self.await_agent();
        if agent["status"]["containerStatuses"][0]["restartCount"] != 0 {
            kubectl(&["-n=polydra", "delete", "pod", &text(&agent["metadata"]["name"])]);
            agent = self.await_agent();
        }
        let killed = container(&agent);
        self.kill_container(&agent["status"]["containerStatuses"][0]);
        wait_until("a new agent container", || container(&self.agents()[0]) != killed);
        self.await_agent();
    }

    pub fn stop_agent(self) {
        self.label("no-agent=true");
        wait_for("the agent to leave", || self.agents(), Vec::is_empty);
    }

    pub fn start_agent(self) {
        self.label("no-agent-");
        self.await_agent();
    }

    pub async fn dra_channel(self) -> tonic::transport::Channel {
        let socket = self.path(self.sockets().lines().find(|path| path.contains("@dra")).unwrap());
        polydra_proto::connect(&socket).await.unwrap()
    }

    /// Calls the agent as the kubelet would, for what a kubelet cannot be made to send.
    pub fn prepare(self, claims: &[Claim]) -> Vec<NodePrepareResourceResponse> {
        let mut answers = block_on(async {
            let mut client = DraPluginClient::new(self.dra_channel().await);
            client
                .node_prepare_resources(NodePrepareResourcesRequest { claims: claims.to_vec() })
                .await
                .unwrap()
                .into_inner()
                .claims
        });
        assert_eq!(answers.len(), claims.len());
        claims.iter().map(|claim| answers.remove(&claim.uid).unwrap()).collect()
    }

    pub fn unprepare(self, claims: &[Claim]) {
        self.try_unprepare(claims).iter().for_each(|error| assert_eq!(error, ""));
    }

    /// The error of each claim, which is empty if it has been released.
    pub fn try_unprepare(self, claims: &[Claim]) -> Vec<String> {
        let answers = block_on(async {
            let mut client = DraPluginClient::new(self.dra_channel().await);
            client
                .node_unprepare_resources(NodeUnprepareResourcesRequest { claims: claims.to_vec() })
                .await
                .unwrap()
                .into_inner()
                .claims
        });
        claims.iter().map(|claim| answers[&claim.uid].error.clone()).collect()
    }
}

fn ask(agent: &Value, path: &str) -> Result<String, String> {
    try_kubectl(
        &[
            "get",
            "--raw",
            &format!(
                "/api/v1/namespaces/polydra/pods/{}:8080/proxy/{path}",
                text(&agent["metadata"]["name"])
            ),
        ],
        "",
    )
}
