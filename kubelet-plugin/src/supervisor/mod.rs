//! `polydra-node supervise`, which runs the [services](polydra_model::service) that families ask
//! for. It has a pod of its own, because the agent's children end with the agent's container.
//!
//! It knows no vendor and never calls the API server. Each service has one thread, a [`Keeper`]. If
//! this process is killed, the container runtime kills the daemons, and the next one starts them.

mod keeper;
mod network;
mod process;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use polydra_model::host::entry_names;
use polydra_model::service::{RUN_ROOT, RunDir, Service};
use polydra_model::{Host, durable};
use rustix::process::{geteuid, getpid, set_child_subreaper};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::args::Args;
use crate::engine::partitions::journal;
use keeper::Keeper;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Keeps the services until SIGTERM, and then stops them.
pub async fn run(args: &Args) -> Result<()> {
    let (host, journal) = (Host::new(&args.host_root), journal(&args.plugin_dir()));
    let root = host.path(RUN_ROOT);
    let _lock = take_over(&root).with_context(|| format!("cannot use {}", root.display()))?;
    // A daemon's children then stay ours when it dies, so we can tell when the last has gone.
    set_child_subreaper(Some(getpid())).context("cannot adopt orphans")?;
    let dirs = || {
        let mut names = entry_names(&root);
        names.retain(|name| RunDir::of(&host, name).lock().exists());
        names
    };
    for dir in entry_names(&root).iter().map(|name| RunDir::of(&host, name)) {
        if dir.lock().exists() {
            durable::remove(&dir.status()).context("cannot clear a status")?;
        } else {
            // A supervisor that was killed can leave an empty directory. No other is ours.
            drop(fs::remove_dir(dir.path()));
        }
    }

    let (mut terminate, is_ending) =
        (signal(SignalKind::terminate())?, Arc::<AtomicBool>::default());
    let mut keepers = BTreeMap::<String, JoinHandle<()>>::new();
    loop {
        keepers.retain(|_, thread| !thread.is_finished());
        for name in Service::names(&journal).into_iter().chain(dirs()) {
            if let Entry::Vacant(place) = keepers.entry(name.clone()) {
                let (file, dir) = (Service::file(&journal, &name), RunDir::of(&host, &name));
                let (host, is_ending) = (host.clone(), is_ending.clone());
                let keeper = Keeper { name, host, file, dir, is_ending };
                place.insert(thread::Builder::new().spawn(move || keeper.run())?);
            }
        }
        if timeout(POLL_INTERVAL, terminate.recv()).await.is_ok() {
            break;
        }
    }
    is_ending.store(true, Ordering::Relaxed);
    let mut ended = keepers.into_values().map(JoinHandle::join);
    ended.try_for_each(|outcome| outcome.map_err(|_| anyhow!("a service's thread panicked")))
}

/// Waits until no other supervisor has the directory, and returns its lock.
fn take_over(root: &Path) -> Result<File> {
    ensure!(
        !root.starts_with("/dev/shm"),
        "each daemon gets a /dev/shm of its own, which would hide it; mount the host's / \
         elsewhere, and name that in --host-root"
    );
    fs::create_dir_all(root)?;
    let dir = File::open(root)?;
    // Any user of the host could have made a directory with this name first.
    let metadata = dir.metadata()?;
    let is_private = metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0;
    ensure!(is_private, "another user can write to it; remove it");
    dir.lock()?;
    Ok(dir)
}
