//! A real agent on a simulated host, and the two calls that a kubelet would make to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::dra::v1::{Claim, NodePrepareResourcesRequest};
use polydra_proto::registration::RegistrationStatus;
use polydra_proto::registration::registration_client::RegistrationClient;

use crate::Run;
use crate::api::until;
use crate::process::Process;

/// Short, so that an agent soon knows which devices are useful.
pub const USEFUL_WINDOW: u64 = 30;

pub struct Agent {
    dir: PathBuf,
    _process: Process,
}

pub fn host_root(run: &Run, node: &str) -> PathBuf {
    run.state.join(node).join("host")
}

impl Agent {
    pub async fn start(run: &Run, node: &str) -> Result<Self> {
        let (dir, host) = (run.state.join(node), host_root(run, node));
        std::fs::create_dir_all(dir.join("plugins_registry"))?;
        let mut command = Process::command(run.programs.join("polydra-node"));
        command.args(["--node-name", node, "--tpu-metadata-address=none"]);
        command.arg(format!("--useful-window={USEFUL_WINDOW}"));
        command.env("LD_PRELOAD", host.join(".polydra-sim/ioctl.so"));
        command.arg("--host-root").arg(&host).arg("--kubelet-dir").arg(&dir);
        command.arg("--device-plugin-dir").arg(dir.join("device-plugins"));
        command.arg("--cdi-dir").arg(dir.join("cdi"));
        let mut process = Process::start(&mut command, &dir.join("log"))?;
        let is_settled = async || Ok(process.has_ended() || register(&dir).await?);
        until(&format!("the agent of {node} to register"), 100, is_settled).await?;
        ensure!(!process.has_ended(), "{}", std::fs::read_to_string(dir.join("log"))?);
        Ok(Self { dir, _process: process })
    }

    pub async fn prepare(&self, name: &str, uid: &str) -> Result<()> {
        let socket = socket_in(&self.dir.join("plugins/polydra.dev"))?;
        let mut client = DraPluginClient::new(polydra_proto::connect(&socket).await?);
        let claims =
            vec![Claim { namespace: "default".into(), name: name.into(), uid: uid.into() }];
        let answer = client.node_prepare_resources(NodePrepareResourcesRequest { claims }).await?;
        let error = answer.into_inner().claims.remove(uid).map(|response| response.error);
        ensure!(error.as_deref() == Some(""), "cannot prepare {name}: {error:?}");
        Ok(())
    }
}

async fn register(dir: &Path) -> Result<bool> {
    let channel = polydra_proto::connect(&socket_in(&dir.join("plugins_registry"))?).await?;
    let status = RegistrationStatus { plugin_registered: true, error: String::new() };
    RegistrationClient::new(channel).notify_registration_status(status).await?;
    Ok(true)
}

/// Finds the socket, whose name differs from one agent to the next.
fn socket_in(dir: &Path) -> Result<PathBuf> {
    let mut paths = std::fs::read_dir(dir)?.flatten().map(|entry| entry.path());
    paths.find(|path| path.extension() == Some("sock".as_ref())).context("there is no socket")
}
