//! The agent's process and its files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use polydra_sim::Tree;
use polydra_sim::nvidia::{self, Gpu, Layout, Modes, Moment, VERSION};
use polydra_test_support::{ApiServer, Listener, Reply, Request, agent_arguments, program};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::claims::{Claims, NODE};
use super::gpus::{BUS, GPU, part};

const PLUGIN: &str = "kubelet/plugins/polydra.dev";

pub struct SimulatedNode {
    pub tree: Tree,
    pub http: SocketAddr,
    /// Whether the agent gets the library that answers ioctls and writes to sysfs.
    pub preloads: bool,
    /// Further flags for the agent.
    pub flags: Vec<&'static str>,
    agent: Option<Child>,
    pub claims: Claims,
    listener: Listener,
    pub runtime: Runtime,
    dir: TempDir,
}

impl SimulatedNode {
    /// A node whose agent is not yet started, and whose API server takes no write.
    pub fn new(gpus: &[Gpu], config: &str) -> Self {
        let api = ApiServer::new();
        api.fail(403, Request::is_write);
        // No scheduler deallocates a claim here, so a listed one would hold up a layout for good.
        api.hook(|request| {
            let is_claim_list = request.is_list() && request.resource == "resourceclaims";
            is_claim_list.then(|| Reply::ok(json!({"metadata": {}, "items": []})))
        });
        Self::in_cluster(&api, gpus, config)
    }

    /// Adds the Node to this API server. The agent is not yet started.
    pub fn in_cluster(api: &ApiServer, gpus: &[Gpu], config: &str) -> Self {
        let metadata = json!({"name": NODE, "uid": NODE});
        api.insert("nodes", json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
        let (claims, listener) = (Claims::new(api), api.listen("default"));
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        let tree = Tree::create(&dir.path().join("host")).unwrap();
        nvidia::install(&tree, gpus, Layout::Host, VERSION).unwrap();
        fs::create_dir_all(dir.path().join("kubelet/plugins_registry")).unwrap();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        // On a loopback address of its own, nothing takes the port while the agent is down.
        let address = [127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(2..255)];
        let http = TcpListener::bind(SocketAddr::from((address, 0))).unwrap().local_addr().unwrap();
        let node = Self {
            tree,
            http,
            preloads: false,
            flags: Vec::new(),
            agent: None,
            claims,
            listener,
            runtime,
            dir,
        };
        node.configure(config);
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a NodeConfig with these fields. Call it only while the agent is down.
    pub fn configure(&self, fields: &str) {
        let text = format!("apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n{fields}\n");
        fs::write(self.path("config.yaml"), text).unwrap();
    }

    /// Starts a new agent. `kill` has it killed before or after its nth change to a GPU.
    pub fn start(&mut self, kill: Option<(Moment, usize)>) {
        self.stop();
        let program = program("polydra-node");
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        // The shell waits, so that the trap is set before the agent can change anything.
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"read -r _; exec "$0" "$@""#]).arg(program).env_clear();
        command.args(agent_arguments(NODE, self.dir.path(), self.http)).args(&self.flags);
        command.env("KUBECONFIG", self.listener.kubeconfig());
        command.envs(self.preloads.then(|| ("LD_PRELOAD", self.tree.preload())));
        self.agent = Some(command.stdin(Stdio::piped()).stderr(log).spawn().unwrap());
        kill.into_iter().for_each(|(moment, nth)| self.kill_at(moment, nth));
        drop(self.agent.as_mut().unwrap().stdin.take());
    }

    pub fn kill_at(&self, moment: Moment, nth: usize) {
        nvidia::kill_at(&self.tree, self.agent.as_ref().unwrap().id(), moment, nth).unwrap();
    }

    /// As [`kill_at`](Self::kill_at), and the changes that another process has made count too.
    pub fn kill_at_change_by(&self, helper: u32, moment: Moment, nth: usize) {
        let agent = self.agent.as_ref().unwrap().id();
        nvidia::kill_at_change_by(&self.tree, agent, helper, moment, nth).unwrap();
    }

    /// The agent's directory in `/proc`.
    pub fn process(&self) -> PathBuf {
        format!("/proc/{}", self.agent.as_ref().unwrap().id()).into()
    }

    pub fn stop(&mut self) {
        if let Some(mut agent) = self.agent.take() {
            drop((agent.kill(), agent.wait()));
        }
    }

    pub fn is_killed(&mut self) -> bool {
        let status = self.agent.as_mut().unwrap().try_wait().unwrap();
        status.inspect(|status| assert_eq!(status.signal(), Some(9), "{status}")).is_some()
    }

    pub fn plugin_path(&self, name: &str) -> PathBuf {
        self.path(PLUGIN).join(name)
    }

    pub fn record(&self, uid: &str) -> PathBuf {
        self.plugin_path(&format!("ledger/{uid}.json"))
    }

    pub fn spec(&self, uid: &str) -> Option<Value> {
        let bytes = fs::read(self.path(&format!("cdi/polydra.dev-claim-{uid}.json"))).ok()?;
        Some(serde_json::from_slice(&bytes).unwrap())
    }

    /// The paths of the device nodes in a holder's spec that start with this, sorted.
    pub fn nodes_of(&self, uid: &str, start: &str) -> Vec<String> {
        let spec = self.spec(uid).unwrap();
        let devices = spec["devices"].as_array().unwrap().iter();
        let nodes = devices.filter_map(|device| device["containerEdits"]["deviceNodes"].as_array());
        let paths = nodes.flatten().map(|node| node["path"].as_str().unwrap().to_owned());
        Vec::from_iter(BTreeSet::from_iter(paths.filter(|path| path.starts_with(start))))
    }

    /// Starts a new agent, with a NodeConfig of these fields.
    pub fn restart_with(&mut self, fields: &str) {
        self.stop();
        self.configure(fields);
        self.start(None);
    }

    pub fn modes(&self) -> Modes {
        nvidia::modes(&self.tree, BUS).unwrap()
    }

    /// The first GPU's MIG instances, named as the agent names partitions. The name of one that has
    /// not exactly one compute instance also says how many it has.
    pub fn instances(&self) -> BTreeSet<String> {
        let name = |instance: nvidia::GpuInstance| match instance.compute_instances {
            1 => part(&instance.profile, instance.start),
            count => format!("{} with {count}", part(&instance.profile, instance.start)),
        };
        self.modes().instances.into_values().map(name).collect()
    }

    pub fn hook(&self) -> PathBuf {
        let mut files = fs::read_dir(self.path(PLUGIN)).unwrap().map(|entry| entry.unwrap().path());
        files
            .find(|path| {
                path.to_str().unwrap().contains("polydra-hook") && path.extension().is_none()
            })
            .unwrap()
    }

    /// The file in which the agent records its changes to the first GPU.
    pub fn journal(&self) -> PathBuf {
        self.path(PLUGIN).join(format!("hardware/{GPU}.json"))
    }

    /// The numbers of the capability nodes in a claim's CDI spec.
    pub fn capabilities(&self, uid: &str) -> BTreeSet<u32> {
        let mut specs = fs::read_dir(self.path("cdi")).unwrap().map(|entry| entry.unwrap().path());
        let spec =
            specs.find(|path| path.to_str().unwrap().ends_with(&format!("{uid}.json"))).unwrap();
        let spec = fs::read_to_string(spec).unwrap();
        let rests = spec.split("/dev/nvidia-caps/nvidia-cap").skip(1);
        rests.map(|rest| rest.split('"').next().unwrap().parse().unwrap()).collect()
    }
}

impl Drop for SimulatedNode {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.path("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("Forbidden")).collect();
            println!("{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
