//! Makes sure that no process has a device open, before it is taken from its driver or reset.
//! Everything here blocks.

use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use polydra_model::processes::{self, AGENT, User};
use polydra_model::{Device, Family, Host, HostError, NodeSource};

/// The longest wait for a discovery, and for the processes that were told to close a device.
pub const PATIENCE: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum NotClosed {
    #[error("process {} ({}) has it open", .0.process, .0.program)]
    Open(User),
    #[error(transparent)]
    Unknown(#[from] HostError),
}

/// The numbers of the device nodes that are this device's alone.
pub fn node_numbers(
    host: &Host,
    family: &dyn Family,
    device: &Device,
) -> Result<Vec<u64>, HostError> {
    let nodes = family.device_edits(host, device)?.nodes.into_iter();
    let numbers = nodes.filter_map(|node| match node.source {
        NodeSource::Host { path, .. } => host.path(path).metadata().ok().map(|file| file.rdev()),
        NodeSource::Number { major, minor } => Some(rustix::fs::makedev(major, minor)),
    });
    Ok(numbers.collect())
}

/// Checks that these nodes are open only in the agent and in the vendor's daemon, which can both be
/// made to close them. Returns whether the daemon has one open.
pub fn check_closable(
    host: &Host,
    family: &dyn Family,
    numbers: &[u64],
) -> Result<bool, NotClosed> {
    let (daemon, mut has_daemon) = (family.detaching().map(|detaching| detaching.daemon()), false);
    for user in processes::users(host, numbers) {
        match user? {
            user if Some(user.program.as_str()) == daemon => has_daemon = true,
            user if user.program == AGENT => {}
            user => return Err(NotClosed::Open(user)),
        }
    }
    Ok(has_daemon)
}

pub fn check_closed(host: &Host, numbers: &[u64]) -> Result<(), NotClosed> {
    match processes::users(host, numbers).into_iter().next() {
        Some(user) => Err(NotClosed::Open(user?)),
        None => Ok(()),
    }
}

/// Gives the processes that were told to close these nodes the time to do so.
pub fn await_closed(host: &Host, numbers: &[u64]) -> Result<(), NotClosed> {
    let mut closed = Ok(());
    wait_until(PATIENCE, || {
        closed = check_closed(host, numbers);
        closed.is_ok()
    });
    closed
}

/// Returns whether the condition came to hold in time.
pub fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        sleep(POLL_INTERVAL);
    }
    true
}
