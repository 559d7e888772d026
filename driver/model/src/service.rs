//! Programs of the host that must keep running for a device's holders, even while no agent does.
//!
//! ```text
//! family ─► Service, beside the journal ─► supervisor ─► RunDir ─► family, hook
//! ```
//!
//! The supervisor is in a pod of its own, which an upgrade leaves running. So a supervisor and an
//! agent of different releases may meet, and fields can only be added.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::host::{Host, entry_names};
use crate::partitioning::Journal;
use crate::versioned;

/// The node label, with the value `true`, that brings the supervisor's pod to a node.
pub const LABEL: &str = "polydra.dev/services";
/// The directory of the host that has each [`RunDir`]. It is in memory, so a reboot empties it.
pub const RUN_ROOT: &str = "/dev/shm/polydra";

const EXTENSION: &str = "service";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A daemon, and how to start, probe and stop it. Paths are as the agent sees them, and the
/// supervisor sees them in the same place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    /// The version of the format.
    pub version: u64,
    /// What the daemon is for, in words. A running daemon is replaced only if this changes, so
    /// that an agent which merely describes it differently does not cut its clients off.
    pub purpose: String,
    /// The daemon, which must stay in the foreground, and keep its children in its process group.
    pub daemon: Step,
    /// All the variables of the daemon and of every step.
    pub env: BTreeMap<String, String>,
    /// The symlinks to make in [`RunDir::links`], each with its target.
    pub links: BTreeMap<String, PathBuf>,
    /// What follows the daemon's start. Each is repeated until it passes.
    pub start: Vec<Step>,
    /// What a working daemon passes.
    pub probe: Step,
    /// What is tried once, whenever the daemon has died or is to end. What is left of its processes
    /// is killed afterwards.
    pub stop: Vec<Step>,
    /// The content of each file to write in the [`RunDir`] before the daemon starts, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// The daemons of other nodes, if this one works with any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<Peers>,
}

/// The daemons that work together in one fabric. Each has an index, on which all of them agree.
///
/// Such a daemon runs in the host's network, and knows its peers by [fixed names](Self::name). When
/// an address changes, it gets a new `/etc/hosts` and SIGUSR1, and keeps running. Before it is
/// killed it gets SIGTERM, so that it can take leave of its peers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peers {
    /// The fabric's name.
    pub fabric: String,
    /// This node's index.
    pub index: usize,
    /// The address of the node with each index, if any node has that index.
    pub addresses: Vec<Option<IpAddr>>,
}

impl Peers {
    /// The host name of the daemon with this index.
    pub fn name(index: usize) -> String {
        format!("polydra-peer-{index}")
    }

    /// The content of the daemon's `/etc/hosts`. Its length does not depend on the addresses, so
    /// one write can replace it. A name that no node has gets an address at which no daemon
    /// listens, which keeps the name from being looked up in DNS.
    pub fn hosts(&self) -> String {
        const VACANT: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));
        let line = |(index, address): (usize, &Option<IpAddr>)| {
            format!("{:<39} {}\n", address.unwrap_or(VACANT), Self::name(index))
        };
        let lines = self.addresses.iter().enumerate().map(line);
        ["127.0.0.1 localhost\n".to_owned()].into_iter().chain(lines).collect()
    }
}

/// One run of a program. It passes if the program succeeds with an expected answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The program's path.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<String>,
    /// A line for its standard input, in which [`Step::LAST_ANSWER`] may stand.
    pub input: String,
    /// If there are any, the program must write a first line that starts with one of them.
    pub answers: Vec<String>,
}

impl Step {
    /// Stands for the first line that the step before wrote.
    pub const LAST_ANSWER: &str = "{}";
}

impl Service {
    /// The newest format that this release reads, and the one that it writes.
    pub const VERSION: u64 = 1;

    /// The file that asks for the service with this name, for as long as it exists.
    ///
    /// A service with the name of a whole device is for the limit on its compute. While the family
    /// is out of reach, the agent removes that file once the last such share has gone.
    pub fn file(journal: &Journal, name: &str) -> versioned::File {
        versioned::File::new(journal.path(name).with_extension(EXTENSION), Self::VERSION)
    }

    /// The names of the services that are asked for.
    pub fn names(journal: &Journal) -> Vec<String> {
        let name = |file: String| Some(file.strip_suffix(EXTENSION)?.strip_suffix('.')?.to_owned());
        entry_names(journal.dir()).into_iter().filter_map(name).collect()
    }
}

/// What a supervisor last said of a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    /// It serves this [purpose](Service::purpose).
    Ready(String),
    /// It does not work, for this reason.
    Down(String),
}

/// The directory that the supervisor keeps for one service. It lasts through restarts of the daemon
/// and of the supervisor, because containers have parts of it mounted.
#[derive(Clone, Debug)]
pub struct RunDir(PathBuf);

impl RunDir {
    /// The service's directory as the host names it.
    pub fn on_host(name: &str) -> Self {
        Self(Path::new(RUN_ROOT).join(name))
    }

    /// The service's directory as this process sees it.
    pub fn of(host: &Host, name: &str) -> Self {
        Self(host.path(Self::on_host(name).0))
    }

    /// The directory itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The directory for the daemon's sockets. Give it to containers read-only: the daemon is root,
    /// and would follow a symlink that a tenant put there.
    pub fn sockets(&self) -> PathBuf {
        self.0.join("sockets")
    }

    /// The directory that the daemon sees as `/dev/shm`.
    pub fn shared_memory(&self) -> PathBuf {
        self.0.join("shm")
    }

    /// The directory with the service's [links](Service::links).
    pub fn links(&self) -> PathBuf {
        self.0.join("links")
    }

    /// The file that a daemon with [peers](Service::peers) sees as `/etc/hosts`.
    pub fn hosts(&self) -> PathBuf {
        self.0.join("hosts")
    }

    /// The file that the supervisor locks before it reads the [`Service`], and until it has stopped
    /// it.
    pub fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    /// The file with the [`Status`], which counts only while the lock is held.
    pub fn status(&self) -> PathBuf {
        self.0.join("status")
    }

    /// Waits until the service works, for the given purpose if there is one. The error says why it
    /// does not.
    pub fn await_ready(&self, purpose: Option<&str>, within: Duration) -> Result<(), String> {
        retry(within, || {
            if !self.is_supervised()? {
                return Err(format!(
                    "no supervisor has started it; see this node's pod of the DaemonSet \
                     polydra-services, which follows the node label {LABEL}"
                ));
            }
            let status = fs::read(self.status()).ok();
            match status.and_then(|status| serde_json::from_slice(&status).ok()) {
                Some(Status::Ready(served)) if purpose.is_none_or(|asked| asked == served) => {
                    Ok(())
                }
                Some(Status::Down(cause)) => Err(cause),
                Some(Status::Ready(_)) | None => Err("it is still starting".into()),
            }
        })
    }

    /// Waits until nothing runs for a service whose file has been removed.
    pub fn await_end(&self, within: Duration) -> Result<(), String> {
        retry(within, || match self.is_supervised()? {
            true => Err("its supervisor is still stopping it".into()),
            false => Ok(()),
        })
    }

    fn is_supervised(&self) -> Result<bool, String> {
        unless_locked(&self.lock(), || ()).map(|ran| ran.is_none())
    }
}

/// Runs `action` unless the node has a supervisor, and lets none start meanwhile.
pub fn unless_supervised<T>(host: &Host, action: impl FnOnce() -> T) -> Result<Option<T>, String> {
    unless_locked(&host.path(RUN_ROOT), action)
}

fn unless_locked<T>(path: &Path, action: impl FnOnce() -> T) -> Result<Option<T>, String> {
    let failed = |cause: io::Error| format!("cannot lock {}: {cause}", path.display());
    let file = match File::open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Some(action())),
        file => file.map_err(failed)?,
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(Some(action())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

fn retry(within: Duration, attempt: impl Fn() -> Result<(), String>) -> Result<(), String> {
    let deadline = Instant::now() + within;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(POLL_INTERVAL),
            outcome => return outcome,
        }
    }
}
