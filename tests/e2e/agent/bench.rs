//! One agent on a simulated host, with all its files in a temporary directory.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::dra::v1::{Claim, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest};
use polydra_proto::registration::RegistrationStatus;
use polydra_proto::registration::registration_client::RegistrationClient;
use polydra_sim::Tree;
use polydra_sim::nvidia::{self, Gpu, Layout, Modes, Moment, VERSION};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use crate::api::{Api, NODE};

pub const BUS: u8 = 0x18;
pub const GPU: &str = "nvidia-0000-18-00-0";
pub const SECOND_BUS: u8 = 0x2a;
pub const SECOND_GPU: &str = "nvidia-0000-2a-00-0";
pub const ON_DEMAND: &str = "partitions: [{onDemand: true}]";
const PLUGIN: &str = "kubelet/plugins/polydra.dev";

pub fn h100() -> Gpu {
    Gpu::h100(BUS, 0)
}

pub fn part(profile: &str, start: u32) -> String {
    format!("{GPU}--{}-at{start}", profile.replace(['.', '+'], "-"))
}

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Done,
    Refused(String),
    Killed,
}

pub struct Bench {
    pub tree: Tree,
    pub http: SocketAddr,
    agent: Option<Child>,
    pub api: Api,
    runtime: Runtime,
    dir: TempDir,
}

impl Bench {
    /// The agent is not yet started.
    pub fn new(gpus: &[Gpu], config: &str) -> Self {
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        let tree = Tree::create(&dir.path().join("host")).unwrap();
        nvidia::install(&tree, gpus, Layout::Host, VERSION).unwrap();
        fs::create_dir_all(dir.path().join("kubelet/plugins_registry")).unwrap();
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let api = Api::start(&runtime);
        let kubeconfig = json!({
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "clusters": [{"name": "mock", "cluster": {"server": api.url}}],
        });
        fs::write(dir.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        // On a loopback address of its own, nothing takes the port while the agent is down.
        let address = [127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(2..255)];
        let http = TcpListener::bind(SocketAddr::from((address, 0))).unwrap().local_addr().unwrap();
        let bench = Self { tree, http, agent: None, api, runtime, dir };
        bench.configure(config);
        bench
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// While the agent is down.
    pub fn configure(&self, fields: &str) {
        let text = format!("apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n{fields}\n");
        fs::write(self.path("config.yaml"), text).unwrap();
    }

    pub fn start(&mut self, kill: Option<(Moment, usize)>) {
        self.stop();
        let program = Path::new(env!("CARGO_BIN_EXE_vendor-plugin")).with_file_name("polydra-node");
        assert!(program.exists(), "run these tests with `cargo test --workspace`");
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        // The shell waits, so that the trap is set before the agent can change anything.
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"read -r _; exec "$0" "$@""#]).arg(program).env_clear();
        command.args(["--node-name", NODE, "--mode=dra", "--tpu-metadata-address=none"]);
        command
            .arg(format!("--http-address={}", self.http))
            .env("KUBECONFIG", self.path("kubeconfig"));
        for (flag, name) in [
            ("--config", "config.yaml"),
            ("--host-root", "host"),
            ("--kubelet-dir", "kubelet"),
            ("--device-plugin-dir", "kubelet/device-plugins"),
            ("--cdi-dir", "cdi"),
        ] {
            command.arg(flag).arg(self.path(name));
        }
        self.agent = Some(command.stdin(Stdio::piped()).stderr(log).spawn().unwrap());
        kill.into_iter().for_each(|(moment, nth)| self.kill_at(moment, nth));
        drop(self.agent.as_mut().unwrap().stdin.take());
    }

    pub fn kill_at(&self, moment: Moment, nth: usize) {
        nvidia::kill_at(&self.tree, self.agent.as_ref().unwrap().id(), moment, nth).unwrap();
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

    /// Makes a claim that is allocated the device, and returns its UID.
    pub fn claim(&self, device: &str, settings: Value) -> String {
        let uid = format!("{:08x}-0000-4000-8000-000000000000", fastrand::u32(..));
        self.api.allocate(&uid, &[device], &settings);
        uid
    }

    pub fn prepare(&mut self, uid: &str) -> Outcome {
        self.call(uid, async |mut client, claims| {
            let answer = client.node_prepare_resources(NodePrepareResourcesRequest { claims });
            Some(answer.await.ok()?.into_inner().claims.remove(uid)?.error)
        })
    }

    pub fn unprepare(&mut self, uid: &str) -> Outcome {
        self.call(uid, async |mut client, claims| {
            let answer = client.node_unprepare_resources(NodeUnprepareResourcesRequest { claims });
            Some(answer.await.ok()?.into_inner().claims.remove(uid)?.error)
        })
    }

    #[track_caller]
    pub fn hold(&mut self, device: &str) -> String {
        let uid = self.claim(device, json!({}));
        assert_eq!(self.prepare(&uid), Outcome::Done);
        uid
    }

    /// Why a new claim cannot have the device.
    #[track_caller]
    pub fn refusal_of(&mut self, device: &str) -> String {
        match self.prepare(&self.claim(device, json!({}))) {
            Outcome::Refused(cause) => cause,
            outcome => panic!("{device}: {outcome:?}"),
        }
    }

    /// For an agent that already answers. [`finish`](Self::finish) waits for the outcome.
    pub fn begin_prepare(&self, uid: &str) -> JoinHandle<String> {
        let (mut client, claims) = (self.client(), vec![claim_of(uid)]);
        self.runtime.spawn(async move {
            let answer = client.node_prepare_resources(NodePrepareResourcesRequest { claims });
            answer.await.unwrap().into_inner().claims.into_values().next().unwrap().error
        })
    }

    pub fn begin_unprepare(&self, uid: &str) -> JoinHandle<String> {
        let (mut client, claims) = (self.client(), vec![claim_of(uid)]);
        self.runtime.spawn(async move {
            let answer = client.node_unprepare_resources(NodeUnprepareResourcesRequest { claims });
            answer.await.unwrap().into_inner().claims.into_values().next().unwrap().error
        })
    }

    pub fn finish(&self, call: JoinHandle<String>) -> Outcome {
        let error = self.runtime.block_on(call).unwrap();
        if error.is_empty() { Outcome::Done } else { Outcome::Refused(error) }
    }

    fn client(&self) -> DraPluginClient<tonic::transport::Channel> {
        let socket = self.plugin_path("polydra.dev@dra.sock");
        DraPluginClient::new(self.runtime.block_on(polydra_proto::connect(&socket)).unwrap())
    }

    /// Accepts the agent as a kubelet does. Until then it repairs nothing.
    pub fn register(&self) {
        let socket = self.path("kubelet/plugins_registry/polydra.dev@reg.sock");
        let accept = async || {
            let mut client = RegistrationClient::new(polydra_proto::connect(&socket).await.ok()?);
            let status = RegistrationStatus { plugin_registered: true, error: String::new() };
            client.notify_registration_status(status).await.ok().map(drop)
        };
        wait_for("the registration socket", || self.runtime.block_on(accept()), Option::is_some);
    }

    /// Writes the kubelet's checkpoint.
    pub fn kubelet_has_prepared(&self, uid: &str, device: &str) {
        let devices = json!([{"RequestNames": ["gpu"], "CDIDeviceIDs": [format!("polydra.dev/device=claim_{uid}_{device}")]}]);
        let claim = json!({"ClaimUID": uid, "ClaimName": uid, "Namespace": "default", "DriverState": {"polydra.dev": {"Devices": devices}}});
        let checkpoint = json!({"Data": json!({"ClaimInfoStateList": [claim]}).to_string()});
        // The agent looks for it under the node's root.
        self.tree
            .write(
                self.path("kubelet/dra_manager_state").strip_prefix("/").unwrap(),
                checkpoint.to_string(),
            )
            .unwrap();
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

    /// Asks until the agent answers or is dead.
    fn call(
        &mut self,
        uid: &str,
        ask: impl AsyncFn(DraPluginClient<tonic::transport::Channel>, Vec<Claim>) -> Option<String>,
    ) -> Outcome {
        let claim = claim_of(uid);
        let socket = self.path(PLUGIN).join("polydra.dev@dra.sock");
        let attempt = || {
            let error = self.runtime.block_on(async {
                let client = DraPluginClient::new(polydra_proto::connect(&socket).await.ok()?);
                ask(client, vec![claim.clone()]).await
            });
            match error {
                Some(error) if error.is_empty() => Some(Outcome::Done),
                Some(error) => Some(Outcome::Refused(error)),
                None => self.is_killed().then_some(Outcome::Killed),
            }
        };
        wait_for("an answer", attempt, Option::is_some).unwrap()
    }

    pub fn modes(&self) -> Modes {
        nvidia::modes(&self.tree, BUS).unwrap()
    }

    /// By the names that ours have. One without exactly one compute instance has their count too.
    pub fn instances(&self) -> BTreeSet<String> {
        let name = |it: nvidia::GpuInstance| match it.compute_instances {
            1 => part(&it.profile, it.start),
            count => format!("{} with {count}", part(&it.profile, it.start)),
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

    pub fn note(&self) -> PathBuf {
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

fn claim_of(uid: &str) -> Claim {
    Claim { namespace: "default".into(), name: uid.into(), uid: uid.into() }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.path("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().filter(|line| !line.contains("Forbidden")).collect();
            println!("{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

#[track_caller]
pub fn wait_for<T: Debug>(
    what: &str,
    mut look: impl FnMut() -> T,
    accept: impl Fn(&T) -> bool,
) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let seen = look();
        if accept(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}; last saw {seen:#?}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
