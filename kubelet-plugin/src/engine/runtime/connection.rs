//! Finds the node's runtime among the sockets that it may have, and remembers what it has said.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use polydra_model::{Host, lenient_version};
use polydra_proto::cri::runtime_service_client::RuntimeServiceClient;
use polydra_proto::cri::{StatusRequest, VersionRequest};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use super::attempts::Attempts;
use super::containers::{self, ClaimsInUse, Containers, Sandbox};
use super::error::RuntimeError;
use super::settings::{CdiUnusable, OLDEST_CONTAINERD, Settings};
use crate::args::Args;
use crate::state::node::NodeFacts;
use crate::state::sockets::is_listening;
use crate::state::tasks::blocking;

const SOCKET_DEADLINE: Duration = Duration::from_secs(2);
const RESTART_DEADLINE: Duration = Duration::from_secs(4);
const RESTART_POLL: Duration = Duration::from_millis(200);
const LIST_DEADLINE: Duration = Duration::from_secs(10);

/// The node's container runtime. Another runtime on the node, such as Docker's containerd, is told
/// apart by its version, which differs from the one in the Node's status.
pub struct Runtime {
    node_root: Host,
    candidates: Vec<PathBuf>,
    cdi_dir: PathBuf,
    node: watch::Receiver<NodeFacts>,
    cache: Mutex<Cache>,
    claims_in_use: ClaimsInUse,
}

#[derive(Default)]
struct Cache {
    /// `None` until the runtime has first reported its settings.
    last_check: Option<CdiCheck>,
    has_warned: bool,
}

/// A runtime reads its settings only at its start, when it also makes a new socket. So the outcome
/// holds for as long as the sockets are the same.
struct CdiCheck {
    sockets: Vec<SocketId>,
    outcome: Result<(), CdiUnusable>,
}

/// Tells a socket from a later one at the same path.
#[derive(Clone, PartialEq)]
struct SocketId {
    path: PathBuf,
    inode: u64,
    change_seconds: i64,
    change_nanoseconds: i64,
}

impl Runtime {
    pub fn new(args: &Args, node: watch::Receiver<NodeFacts>) -> Self {
        Self {
            node_root: args.node_root(),
            candidates: args.runtime_socket.clone(),
            cdi_dir: args.cdi_dir.clone(),
            node,
            cache: Mutex::default(),
            claims_in_use: ClaimsInUse::default(),
        }
    }

    /// The runtime's name, such as `containerd`.
    pub fn name(&self) -> String {
        self.name_and_version().split("://").next().unwrap_or_default().to_owned()
    }

    /// The runtime as the Node's status has it, such as `containerd://1.7.24`.
    fn name_and_version(&self) -> String {
        self.node.borrow().runtime_version.clone()
    }

    /// Checks that the runtime will act on our CDI specs.
    ///
    /// This fails only on evidence. A runtime that cannot be asked gets the outcome of its last
    /// check, and passes if there was none.
    pub async fn check(&self) -> Result<(), CdiUnusable> {
        self.check_at(&blocking(self.find_sockets()).await).await
    }

    /// Like [`check`](Self::check), but waits briefly if the runtime is restarting, since it may
    /// come back with other settings. Returns `None` if it has not come back by then.
    pub async fn settle(&self) -> Option<Result<(), CdiUnusable>> {
        let wait = async {
            loop {
                let find_sockets = self.find_sockets();
                let (sockets, is_up) = blocking(move || {
                    let sockets = find_sockets();
                    let is_up = sockets.iter().any(|id| is_listening(&id.path) == Some(true));
                    (sockets, is_up)
                })
                .await;
                let is_current = |last: &CdiCheck| last.sockets == sockets && is_up;
                let was_current =
                    self.cache.lock().await.last_check.as_ref().is_some_and(is_current);
                let outcome = self.check_at(&sockets).await;
                match &self.cache.lock().await.last_check {
                    // The runtime may have stopped while it was being asked, so look once more.
                    Some(last) if is_current(last) && !was_current => continue,
                    Some(last) if !is_current(last) => {}
                    _ => return outcome,
                }
                sleep(RESTART_POLL).await;
            }
        };
        timeout(RESTART_DEADLINE, wait).await.ok()
    }

    async fn check_at(&self, sockets: &[SocketId]) -> Result<(), CdiUnusable> {
        let runtime = self.name_and_version();
        let Some((name @ ("containerd" | "cri-o"), version)) = runtime.split_once("://") else {
            return Ok(());
        };
        let version = lenient_version(version);
        if name == "containerd" && version < lenient_version(OLDEST_CONTAINERD) && version.major > 0
        {
            return Err(CdiUnusable::OldContainerd { version: version.to_string() });
        }
        let mut cache = self.cache.lock().await;
        if let Some(last) = cache.last_check.as_ref().filter(|last| last.sockets == sockets) {
            return last.outcome.clone();
        }
        for socket in sockets {
            if let Ok(Some((reported_version, settings))) =
                timeout(SOCKET_DEADLINE, read_settings(&socket.path)).await
                && lenient_version(&reported_version) == version
            {
                let outcome = settings.check(version.major, &self.cdi_dir);
                cache.last_check =
                    Some(CdiCheck { sockets: sockets.to_vec(), outcome: outcome.clone() });
                return outcome;
            }
        }
        if !std::mem::replace(&mut cache.has_warned, true) {
            tracing::warn!(
                tried = ?self.candidates,
                "cannot ask {name} whether CDI is on; if its socket is elsewhere, set \
                 --runtime-socket"
            );
        }
        cache.last_check.as_ref().map_or(Ok(()), |last| last.outcome.clone())
    }

    pub async fn connect(&self) -> Result<Channel, RuntimeError> {
        let runtime = self.name_and_version();
        let version = lenient_version(runtime.split_once("://").map_or("", |(_, version)| version));
        for socket in blocking(self.find_sockets()).await {
            if let Ok(Some((reported_version, channel))) =
                timeout(SOCKET_DEADLINE, connect_to(&socket.path)).await
                && lenient_version(&reported_version) == version
            {
                return Ok(channel);
            }
        }
        Err(RuntimeError::Unreachable { runtime })
    }

    /// The live pods, by UID, read afresh.
    pub async fn pods(&self) -> Result<BTreeMap<String, Sandbox>, RuntimeError> {
        let list = async { Containers::default().list(self.connect().await?).await };
        timeout(LIST_DEADLINE, list).await.map_err(RuntimeError::Timeout)?
    }

    /// A starting container may be waiting for this answer, so the deadline is short.
    pub async fn attempts(&self) -> Result<Attempts, RuntimeError> {
        let list = async { containers::attempts(self.connect().await?).await };
        timeout(SOCKET_DEADLINE, list).await.map_err(RuntimeError::Timeout)?
    }

    /// Whether a running container has a claim. Its `marks` are its UID, and the paths of the nodes
    /// of its VFIO groups.
    ///
    /// Once a minute the kubelet unprepares the claims of pods that the API server no longer has.
    /// After a forced deletion, that can be before it has stopped their containers.
    ///
    /// A runtime that has never answered is out of our reach for good. The kubelet is trusted then,
    /// and the answer is false.
    pub async fn runs_container_of(&self, marks: &[String]) -> Result<bool, RuntimeError> {
        if self.cache.lock().await.last_check.is_none() {
            return Ok(false);
        }
        let ask = async { self.claims_in_use.contains(self.connect().await?, marks).await };
        timeout(LIST_DEADLINE, ask).await.map_err(RuntimeError::Timeout)?
    }

    /// Returns a blocking function that finds the candidate sockets that exist.
    fn find_sockets(&self) -> impl FnOnce() -> Vec<SocketId> + use<> {
        let (node_root, candidates) = (self.node_root.clone(), self.candidates.clone());
        move || candidates.iter().filter_map(|path| SocketId::of(&node_root, path)).collect()
    }
}

impl SocketId {
    fn of(node_root: &Host, path: &Path) -> Option<Self> {
        let path = node_root.path(node_root.resolve(path).ok()?);
        let file = path.metadata().ok()?;
        let (change_seconds, change_nanoseconds) = (file.ctime(), file.ctime_nsec());
        Some(Self { path, inode: file.ino(), change_seconds, change_nanoseconds })
    }
}

/// The version of the runtime on this socket, and a channel to it.
async fn connect_to(socket: &Path) -> Option<(String, Channel)> {
    let channel = polydra_proto::connect(socket).await.ok()?;
    let answer =
        RuntimeServiceClient::new(channel.clone()).version(VersionRequest {}).await.ok()?;
    Some((answer.into_inner().runtime_version, channel))
}

/// The version of the runtime on this socket, and its settings.
async fn read_settings(socket: &Path) -> Option<(String, Settings)> {
    let (version, channel) = connect_to(socket).await?;
    let status = RuntimeServiceClient::new(channel).status(StatusRequest { verbose: true }).await;
    Some((version, serde_json::from_str(status.ok()?.into_inner().info.get("config")?).ok()?))
}
