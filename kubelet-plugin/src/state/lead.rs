//! Which of two live instances leads. Only the leader writes to the cluster and repairs specs: two
//! versions would overwrite each other for as long as both ran, and a misconfigured newcomer would
//! undo the work of the instance that is serving.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

const POLL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Lead(watch::Receiver<bool>);

impl Lead {
    /// Competes for the lead once `is_eligible` has ended. The lead passes on when the returned task,
    /// or the process, ends.
    pub fn seek<F: Future<Output = ()>>(
        plugin_dir: &Path,
        is_eligible: F,
    ) -> (Self, impl Future<Output = Result<()>> + use<F>) {
        let path = plugin_dir.join("lead.lock");
        let (sender, receiver) = watch::channel(false);
        let task = async move {
            let cannot_lock = || format!("cannot lock {}", path.display());
            let lock = File::create(&path).with_context(cannot_lock)?;
            is_eligible.await;
            loop {
                match lock.try_lock() {
                    Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
                    outcome => break outcome.with_context(cannot_lock)?,
                }
            }
            sender.send_replace(true);
            std::future::pending().await
        };
        (Self(receiver), task)
    }

    pub fn is_held(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn gained(&self) {
        if self.0.clone().wait_for(|leads| *leads).await.is_err() {
            std::future::pending().await
        }
    }
}
