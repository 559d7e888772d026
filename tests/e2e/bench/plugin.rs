//! The agent and the floor as processes of the node, and the calls that a kubelet makes to them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use polydra_e2e::*;
use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::dra::v1::{Claim, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest};
use polydra_sim::nvidia::real_driver::{self, Packaging};
use rustix::process::{Pid, Signal, kill_process};
use tonic::transport::Channel;

const SIMULATED: &str = "/var/lib/polydra-sim";
const FLOOR_DIR: &str = "/var/lib/floor";
const TUNABLES: &str = "GLIBC_TUNABLES";
const REGISTERED: &str = r#"ok check="registration""#;

/// Takes the chart's agent off the node, and gets a token like the one that it had.
pub fn take_over_node() -> Result<()> {
    kubectl(&["delete", "deployments,pods", "--all", "--cascade=foreground"]);
    let selector = json!({"kubernetes.io/hostname": AMD.name});
    let elsewhere = json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}});
    kubectl(&["-n=polydra", "patch", "daemonset/polydra-node", "-p", &elsewhere.to_string()]);
    wait_for("the chart's agent to leave", || NVIDIA.agents(), Vec::is_empty);
    AMD.await_agent();
    install_hardware()?;
    let bound = ["--bound-object-kind=Node", "--bound-object-name", NVIDIA.name];
    let token = kubectl(&[&["-n=polydra", "create", "token", "polydra-node"], &bound[..]].concat());
    let mut config: Value = serde_json::from_str(&kubectl(&["config", "view", "-o=json"]))?;
    *config.pointer_mut("/users/0/user").context("no user")? = json!({"token": token});
    Ok(fs::write(state_dir().join("bench.conf"), config.to_string())?)
}

/// Gives the node its usual GPUs, with the real driver's files if they are at hand.
pub fn install_hardware() -> Result<()> {
    let host = polydra_sim::build(NVIDIA.profile, NVIDIA.tree().root())?;
    let install = |packages: PathBuf| real_driver::install(&host, &packages, Packaging::Debian);
    real_driver::packages().map_or(Ok(()), install)
}

fn charts_tunables() -> String {
    let value = format!("-o=jsonpath={{..env[?(@.name=='{TUNABLES}')].value}}");
    kubectl(&["-n=polydra", "get", "daemonset/polydra-node", &value])
}

/// A program that runs on the node until this is dropped.
pub struct Process {
    wrapper: Child,
    log: PathBuf,
    name: &'static str,
}

impl Process {
    /// The first line of its log is the time at which it began.
    fn spawn(name: &'static str, args: &[&str]) -> Result<Self> {
        let log = state_dir().join(format!("{name}.log"));
        let script = r#"export KUBECONFIG=$0; date -u +%FT%T.%NZ >&2; exec "$@""#;
        let mut command = Command::new(repo().join("hack/cluster"));
        command.args(["on", NVIDIA.name, "sh", "-c", script]).arg(state_dir().join("bench.conf"));
        command.arg(binaries().join(name)).args(args).env(TUNABLES, charts_tunables());
        Ok(Self { wrapper: command.stderr(File::create(&log)?).spawn()?, log, name })
    }

    /// Starts an agent with the chart's settings, and a NodeConfig with these fields.
    pub fn agent(fields: &str) -> Result<Self> {
        let config = state_dir().join("bench.yaml");
        fs::write(&config, format!("apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n{fields}"))?;
        let (config, kubelet_dir) = (config.display().to_string(), kubelet_dir());
        let args = [
            ["--node-name", NVIDIA.name],
            ["--config", &config],
            ["--kubelet-dir", &kubelet_dir],
            ["--host-root", SIMULATED],
            ["--cdi-host-root", SIMULATED],
            ["--http-address", ":8080"],
        ];
        Self::spawn("polydra-node", args.as_flattened())
    }

    pub async fn floor() -> Result<(Self, Plugin)> {
        let dir = NVIDIA.path(FLOOR_DIR);
        drop(fs::remove_dir_all(&dir));
        fs::create_dir(&dir)?;
        let process = Self::spawn("bench", &["--floor", FLOOR_DIR])?;
        let socket = dir.join(crate::floor::SOCKET);
        wait_until("the floor's socket", || socket.exists());
        Ok((process, Plugin::at(&socket).await?))
    }

    /// Returns when the agent began, and when the kubelet accepted it.
    pub fn await_registration(&self) -> Result<(Timestamp, Timestamp)> {
        let read = || fs::read_to_string(&self.log).unwrap_or_default();
        let log = wait_for("the registration", read, |log| log.contains(REGISTERED));
        let time = |part| {
            let line = log.lines().find(|line| line.contains(part));
            anyhow::Ok(line.and_then(|line| line.split(' ').next()).context("no time")?.parse()?)
        };
        Ok((time("")?, time(REGISTERED)?))
    }

    pub async fn connect(&self) -> Result<Plugin> {
        self.await_registration()?;
        Plugin::at(&socket("@dra")?).await
    }

    pub fn id(&self) -> Result<u32> {
        let mut id = self.wrapper.id();
        while fs::read_to_string(format!("/proc/{id}/comm"))?.trim() != self.name {
            id = *children(id)?.first().with_context(|| format!("see {}", self.log.display()))?;
        }
        Ok(id)
    }
}

/// The agent's socket whose name has this in it.
pub fn socket(kind: &str) -> Result<PathBuf> {
    let sockets = NVIDIA.sockets();
    Ok(NVIDIA.path(sockets.lines().find(|path| path.contains(kind)).context("no socket")?))
}

pub fn children(id: u32) -> Result<Vec<u32>> {
    let listed = Command::new("pgrep").args(["-P", &id.to_string()]).output()?.stdout;
    Ok(String::from_utf8(listed)?.lines().flat_map(str::parse).collect())
}

impl Drop for Process {
    fn drop(&mut self) {
        match self.id().ok().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            Some(id) => kill_process(id, Signal::TERM).unwrap_or_default(),
            None => drop(self.wrapper.kill()),
        }
        drop(self.wrapper.wait());
    }
}

#[derive(Clone)]
pub struct Plugin(DraPluginClient<Channel>);

impl Plugin {
    async fn at(socket: &Path) -> Result<Self> {
        Ok(Self(DraPluginClient::new(polydra_proto::connect(socket).await?)))
    }

    pub async fn prepare(&self, claim: &Claim) -> Result<()> {
        let request = NodePrepareResourcesRequest { claims: vec![claim.clone()] };
        let answers = self.0.clone().node_prepare_resources(request).await?.into_inner().claims;
        let error = &answers.get(&claim.uid).context("no answer")?.error;
        ensure!(error.is_empty(), "cannot prepare: {error}");
        Ok(())
    }

    pub async fn unprepare(&self, claim: &Claim) -> Result<()> {
        let request = NodeUnprepareResourcesRequest { claims: vec![claim.clone()] };
        let answers = self.0.clone().node_unprepare_resources(request).await?.into_inner().claims;
        let error = &answers.get(&claim.uid).context("no answer")?.error;
        ensure!(error.is_empty(), "cannot unprepare: {error}");
        Ok(())
    }
}
