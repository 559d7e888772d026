//! Elects one of a node's agents as its [`Leader`].
//!
//! The leader is the agent that holds a lock on a file in the plugin directory, so the kernel
//! passes leadership on as soon as the leader exits. A new agent competes only when
//! [`predecessor::wait_to_replace`] allows it to.

pub mod predecessor;
pub mod proof;

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::state::leader::Leader;

/// Agents of different releases compete for this file, so its name must not change.
const LOCK_FILE: &str = "lead.lock";
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Returns the view of the election, and the task that competes once `eligible` has ended.
///
/// Leadership passes on when that task, or the process, ends.
pub fn compete<F: Future<Output = ()>>(
    plugin_dir: &Path,
    eligible: F,
) -> (Leader, impl Future<Output = Result<()>> + use<F>) {
    let path = plugin_dir.join(LOCK_FILE);
    let (sender, receiver) = watch::channel(false);
    let task = async move {
        let cannot_lock = format!("cannot lock {}", path.display());
        let lock = spawn_blocking(|| File::create(path)).await?.context(cannot_lock.clone())?;
        eligible.await;
        // `try_lock` neither waits nor touches the disk, so it may run on the runtime's thread.
        loop {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL_INTERVAL).await,
                outcome => break outcome.context(cannot_lock)?,
            }
        }
        sender.send_replace(true);
        std::future::pending().await
    };
    (Leader::new(receiver), task)
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_second_agent_is_elected_only_when_the_first_has_ended() {
        let dir = tempfile::tempdir().unwrap();
        let (first, task) = compete(dir.path(), async {});
        let first_task = tokio::spawn(task);
        first.elected().await;

        let (second, task) = compete(dir.path(), async {});
        tokio::spawn(task);
        assert!(timeout(Duration::from_secs(10), second.elected()).await.is_err());
        first_task.abort();
        second.elected().await;
        assert!(second.is_elected());
    }
}
