//! Unix sockets in directories that the agent shares with the kubelet and with other agents.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use polydra_model::host::entry_names;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::net::UnixListener;

use super::tasks::blocking;

/// Keeps a sweep for dead sockets apart from a bind on another thread. A socket looks dead until it
/// listens, and a dead one may be replaced between the sweep's test and its unlink.
static SWEEP_OR_BIND: Mutex<()> = Mutex::new(());

/// Whether a process listens on the socket, or `None` if that cannot be told.
///
/// This blocks while the path is looked up. Unlike a plain connect, it never waits for a frozen
/// listener.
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

/// Unlinks the sockets in `dir` whose names start with `prefix` and that nobody listens on. This
/// blocks.
pub fn remove_dead_sockets(dir: &Path, prefix: &str) {
    let _alone = SWEEP_OR_BIND.lock().unwrap_or_else(PoisonError::into_inner);
    for name in entry_names(dir).into_iter().filter(|name| name.starts_with(prefix)) {
        let path = dir.join(name);
        if is_listening(&path) == Some(false) {
            drop(fs::remove_file(path));
        }
    }
}

/// The file of a socket that this process has bound. Dropping it unlinks the file, unless a
/// successor has replaced it.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    /// Listens at `path`, in place of any socket that is there.
    pub async fn bind(path: &Path) -> Result<(Self, UnixListener)> {
        let owned_path = path.to_owned();
        let bound = blocking(move || {
            let _alone = SWEEP_OR_BIND.lock().unwrap_or_else(PoisonError::into_inner);
            drop(fs::remove_file(&owned_path));
            let listener = UnixListener::bind(&owned_path)?;
            let inode = owned_path.metadata()?.ino();
            std::io::Result::Ok((Self { path: owned_path, inode }, listener))
        });
        bound.await.with_context(|| format!("cannot listen on {}", path.display()))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|metadata| metadata.ino() == self.inode) {
            drop(fs::remove_file(&self.path));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_sweep_waits_for_a_socket_that_is_being_bound() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("plugin.sock");
        drop(UnixListener::bind(&path).unwrap());
        thread::scope(|threads| {
            // This thread stands for a bind that is under way, with a socket that looks dead.
            let binding = SWEEP_OR_BIND.lock().unwrap();
            let sweep = threads.spawn(|| remove_dead_sockets(dir.path(), "plugin"));
            thread::sleep(Duration::from_millis(200));
            assert!(path.exists() && !sweep.is_finished());
            fs::remove_file(&path).unwrap();
            let _listener = UnixListener::bind(&path).unwrap();
            drop(binding);
            sweep.join().unwrap();
            assert_eq!(is_listening(&path), Some(true));
        });
    }
}
