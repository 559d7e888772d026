//! Whether the container runtime will act on our CDI specs. With CDI off, containerd starts a
//! container without its devices and says nothing.

mod claims;
pub mod containers;
#[cfg(test)]
mod cri_o_tests;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use polydra_model::{Host, lenient_version};
use polydra_proto::cri::runtime_service_client::RuntimeServiceClient;
use polydra_proto::cri::{StatusRequest, VersionRequest};
use serde::Deserialize;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::args::Args;
use crate::dra::is_listening;
use crate::state::node::NodeFacts;

/// The first to read the CDI 0.7.0 specs that group-owned device nodes need.
const OLDEST_CONTAINERD: &str = "1.7.16";
const DEADLINE: Duration = Duration::from_secs(2);
const RESTART_DEADLINE: Duration = Duration::from_secs(4);

pub struct Runtime {
    node_root: Host,
    sockets: Vec<PathBuf>,
    cdi_dir: PathBuf,
    node: watch::Receiver<NodeFacts>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// A runtime reads its settings only at start, when it also makes a new socket.
    verdict: Option<(Vec<SocketFile>, Result<(), String>)>,
    warned: bool,
}

#[derive(Clone, PartialEq)]
struct SocketFile {
    path: PathBuf,
    created: (u64, i64, i64),
}

#[derive(Debug, Default, Deserialize)]
struct Settings {
    #[serde(rename = "enableCDI")]
    enable_cdi: Option<bool>,
    #[serde(rename = "cdiSpecDirs")]
    spec_dirs: Option<Vec<PathBuf>>,
    /// Older releases of CRI-O do not tell their settings.
    crio: Option<CriOSettings>,
}

#[derive(Debug, Deserialize)]
struct CriOSettings {
    #[serde(rename = "CDISpecDirs")]
    spec_dirs: Option<Vec<PathBuf>>,
}

impl Runtime {
    pub fn new(args: &Args, node: watch::Receiver<NodeFacts>) -> Self {
        let (sockets, cdi_dir) = (args.runtime_socket.clone(), args.cdi_dir.clone());
        Self { node_root: args.node_root(), sockets, cdi_dir, node, memory: Mutex::default() }
    }

    /// Fails, with the fix, only on evidence: a runtime that cannot be asked passes.
    pub async fn check(&self) -> Result<(), String> {
        self.check_at(&self.socket_files()).await
    }

    async fn check_at(&self, sockets: &[SocketFile]) -> Result<(), String> {
        let runtime = self.node.borrow().runtime_version.clone();
        let Some((name @ ("containerd" | "cri-o"), version)) = runtime.split_once("://") else {
            return Ok(());
        };
        let version = lenient_version(version);
        if name == "containerd" && version < lenient_version(OLDEST_CONTAINERD) && version.major > 0
        {
            return Err(format!(
                "containerd {version} cannot read our CDI specs; upgrade it to \
                 {OLDEST_CONTAINERD} or later"
            ));
        }
        let mut memory = self.memory.lock().await;
        if let Some((_, verdict)) = memory.verdict.as_ref().filter(|(asked, _)| asked == sockets) {
            return verdict.clone();
        }
        for socket in sockets {
            // Another containerd on the node, such as Docker's, is told apart by its version.
            if let Ok(Some((reported, settings))) = timeout(DEADLINE, ask(&socket.path)).await
                && lenient_version(&reported) == version
            {
                let verdict = judge(&settings, version.major, &self.cdi_dir);
                memory.verdict = Some((sockets.to_vec(), verdict.clone()));
                return verdict;
            }
        }
        if !std::mem::replace(&mut memory.warned, true) {
            tracing::warn!(tried = ?self.sockets, "cannot ask {name} whether CDI is on; if its socket is elsewhere, set --runtime-socket");
        }
        // While it restarts, what it last said is the best guess.
        memory.verdict.as_ref().map_or(Ok(()), |(_, verdict)| verdict.clone())
    }

    /// Waits briefly if the runtime is restarting, since it may come back with other settings.
    /// Returns the check of the process that runs now, if one does.
    pub async fn settle(&self) -> Option<Result<(), String>> {
        let wait = async {
            loop {
                let sockets = self.socket_files();
                let (verdict, memory) = (self.check_at(&sockets).await, self.memory.lock().await);
                let is_up = || sockets.iter().any(|own| is_listening(&own.path) == Some(true));
                if memory.verdict.as_ref().is_none_or(|(asked, _)| *asked == sockets && is_up()) {
                    return verdict;
                }
                drop(memory);
                sleep(Duration::from_millis(200)).await;
            }
        };
        timeout(RESTART_DEADLINE, wait).await.ok()
    }

    /// Such as `containerd`.
    pub fn name(&self) -> String {
        let runtime = self.node.borrow().runtime_version.clone();
        runtime.split("://").next().unwrap_or_default().to_owned()
    }

    /// The node's own runtime, told from any other by its version.
    pub async fn connect(&self) -> anyhow::Result<Channel> {
        let runtime = self.node.borrow().runtime_version.clone();
        let version = lenient_version(runtime.split_once("://").map_or("", |(_, version)| version));
        for socket in self.socket_files() {
            let ask = async {
                let channel = polydra_proto::connect(&socket.path).await.ok()?;
                let answer = RuntimeServiceClient::new(channel.clone())
                    .version(VersionRequest {})
                    .await
                    .ok()?;
                (lenient_version(&answer.into_inner().runtime_version) == version)
                    .then_some(channel)
            };
            if let Ok(Some(channel)) = timeout(DEADLINE, ask).await {
                return Ok(channel);
            }
        }
        anyhow::bail!("{runtime} does not answer; if its socket is elsewhere, set --runtime-socket")
    }

    fn socket_files(&self) -> Vec<SocketFile> {
        self.sockets.iter().filter_map(|path| self.socket_file(path)).collect()
    }

    fn socket_file(&self, path: &Path) -> Option<SocketFile> {
        let path = self.node_root.path(self.node_root.resolve(path).ok()?);
        let metadata = path.metadata().ok()?;
        Some(SocketFile {
            path,
            created: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

async fn ask(socket: &Path) -> Option<(String, Settings)> {
    let mut client = RuntimeServiceClient::new(polydra_proto::connect(socket).await.ok()?);
    let version = client.version(VersionRequest {}).await.ok()?.into_inner().runtime_version;
    let status = client.status(StatusRequest { verbose: true }).await.ok()?.into_inner();
    Some((version, serde_json::from_str(status.info.get("config")?).ok()?))
}

fn judge(settings: &Settings, major_version: u64, cdi_dir: &Path) -> Result<(), String> {
    // CRI-O always has CDI on.
    if let Some(crio) = &settings.crio {
        let place = "under [crio.runtime] in crio.conf and restart CRI-O";
        return check_spec_dirs("CRI-O", crio.spec_dirs.as_deref(), cdi_dir, place);
    }
    let table = if major_version < 2 {
        "io.containerd.grpc.v1.cri"
    } else {
        "io.containerd.cri.v1.runtime"
    };
    let place =
        format!("under [plugins.\"{table}\"] in containerd's config.toml and restart containerd");
    if settings.enable_cdi == Some(false) {
        return Err(format!(
            "CDI is turned off in containerd, so pods would start without their devices; set \
             enable_cdi = true {place}"
        ));
    }
    check_spec_dirs("containerd", settings.spec_dirs.as_deref(), cdi_dir, &place)
}

/// `place` says where the runtime's setting goes.
fn check_spec_dirs(
    runtime: &str,
    spec_dirs: Option<&[PathBuf]>,
    cdi_dir: &Path,
    place: &str,
) -> Result<(), String> {
    // /var/run is a link to /run.
    let normal = |dir: &Path| {
        dir.strip_prefix("/var/run")
            .map_or_else(|_| dir.to_owned(), |rest| Path::new("/run").join(rest))
    };
    match spec_dirs {
        Some(dirs)
            if !dirs.is_empty() && !dirs.iter().any(|dir| normal(dir) == normal(cdi_dir)) =>
        {
            Err(format!(
                "{runtime} reads CDI specs from {dirs:?}, not {cdi_dir:?}; set --cdi-dir to one \
                 of those, or add it to cdi_spec_dirs {place}"
            ))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(config: &str, major_version: u64) -> Result<(), String> {
        judge(&serde_json::from_str(config).unwrap(), major_version, Path::new("/var/run/cdi"))
    }

    #[test]
    fn fails_only_on_evidence_and_gives_the_fix() {
        assert_eq!(
            verdict(r#"{"enableCDI": true, "cdiSpecDirs": ["/etc/cdi", "/run/cdi/"]}"#, 1),
            Ok(())
        );
        assert_eq!(verdict(r#"{"enableCDI": null}"#, 2), Ok(()));
        assert!(
            verdict(r#"{"enableCDI": false}"#, 1)
                .unwrap_err()
                .contains("enable_cdi = true under [plugins.\"io.containerd.grpc.v1.cri\"]")
        );
        assert!(
            verdict(r#"{"enableCDI": false}"#, 2)
                .unwrap_err()
                .contains("io.containerd.cri.v1.runtime")
        );
        assert!(
            verdict(r#"{"cdiSpecDirs": ["/etc/cdi"]}"#, 2).unwrap_err().contains("set --cdi-dir")
        );
    }
}
