//! The two Unix sockets.
//!
//! Both have `@` in their names. The kubelet sends a socket's percent-encoded path as the HTTP/2
//! authority, which Rust's `http` accepts only as the user part, before an `@`.

use std::fs;
use std::hash::{BuildHasher, RandomState};

use std::os::unix::fs::MetadataExt;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use polydra_model::host::entry_names;
use polydra_model::{DRIVER, lenient_version};
use polydra_proto::dra::v1::NodePrepareResourcesRequest;
use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::registration::InfoRequest;
use polydra_proto::registration::registration_client::RegistrationClient;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::net::UnixListener;

use crate::args::Args;
use crate::state::leader::Leader;

const REGISTRY: &str = "plugins_registry";
const MAX_PATH_BYTES: usize = 107;
const PROBE_DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub struct Sockets {
    pub registration: PathBuf,
    pub dra: PathBuf,
}

impl Sockets {
    pub fn check_kubelet_dir(args: &Args) -> Result<()> {
        let dir = &args.kubelet_dir;
        ensure!(
            dir.join(REGISTRY).is_dir(),
            "--kubelet-dir {}: expected the kubelet's --root-dir, but it has no {REGISTRY}",
            dir.display()
        );
        Ok(())
    }

    /// From 1.33 a kubelet keeps several instances apart by their sockets. An older one would drop
    /// both when either left, so there a new instance takes the old one's names over.
    pub fn choose(args: &Args, kubelet_version: &str) -> Result<Self> {
        let several = lenient_version(kubelet_version) >= lenient_version("1.33");
        let instance = if several {
            format!("-{:08x}", RandomState::new().hash_one(()) >> 32)
        } else {
            String::new()
        };
        let registration =
            args.kubelet_dir.join(REGISTRY).join(format!("{DRIVER}@reg{instance}.sock"));
        let dra = args.plugin_dir().join(format!("{DRIVER}@dra{instance}.sock"));
        let excess = dra.as_os_str().len().saturating_sub(MAX_PATH_BYTES);
        ensure!(
            excess == 0,
            "--kubelet-dir {}: it is {excess} bytes too long for the path of a socket",
            args.kubelet_dir.display()
        );
        Ok(Self { registration, dra })
    }

    /// Unlinks the sockets of instances that were killed. Nobody else will.
    pub fn remove_abandoned(&self) {
        for dir in [&self.registration, &self.dra].into_iter().filter_map(|path| path.parent()) {
            remove_dead_sockets(dir, &format!("{DRIVER}@"));
        }
    }

    /// The last leader may have been killed with its sockets bound. They must go even on a node that
    /// no longer serves DRA, or the kubelet dials them for ever.
    pub async fn sweep_on_leading(self, leader: Leader) -> Result<()> {
        leader.elected().await;
        self.remove_abandoned();
        std::future::pending().await
    }

    /// Calls both services through the file system, as the kubelet would.
    pub async fn probe(&self) -> Result<()> {
        let connect = async |path: &Path| {
            polydra_proto::connect(path)
                .await
                .with_context(|| format!("cannot connect to {}", path.display()))
        };
        let calls = async {
            RegistrationClient::new(connect(&self.registration).await?)
                .get_info(InfoRequest {})
                .await?;
            DraPluginClient::new(connect(&self.dra).await?)
                .node_prepare_resources(NodePrepareResourcesRequest::default())
                .await?;
            Ok(())
        };
        tokio::time::timeout(PROBE_DEADLINE, calls)
            .await
            .context("the gRPC services do not answer")?
    }
}

/// `None` if that cannot be told. It never waits, as a plain connect does on a frozen listener.
pub fn is_listening(path: &Path) -> Option<bool> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    match rustix::net::connect(&socket, &SocketAddrUnix::new(path).ok()?) {
        Ok(()) | Err(Errno::AGAIN) => Some(true),
        Err(Errno::CONNREFUSED) => Some(false),
        Err(_) => None,
    }
}

pub fn remove_dead_sockets(dir: &Path, prefix: &str) {
    for name in entry_names(dir).into_iter().filter(|name| name.starts_with(prefix)) {
        let path = dir.join(name);
        if is_listening(&path) == Some(false) {
            drop(fs::remove_file(path));
        }
    }
}

/// Unlinks its socket when dropped, unless a successor has replaced it.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    pub fn bind(path: &Path) -> Result<(Self, UnixListener)> {
        drop(fs::remove_file(path));
        let bind = || anyhow::Ok((UnixListener::bind(path)?, path.metadata()?.ino()));
        let (listener, inode) =
            bind().with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok((Self { path: path.to_owned(), inode }, listener))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|metadata| metadata.ino() == self.inode) {
            drop(fs::remove_file(&self.path));
        }
    }
}
