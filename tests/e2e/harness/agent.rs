//! The agent of a node: its pod, its process and its HTTP port.

use std::fs;
use std::path::PathBuf;

use super::*;

impl Node {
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
