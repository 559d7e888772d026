//! Lets a command that changes the cluster clean up after Ctrl-C.

use anyhow::{Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};

/// Runs `work`, but drops it and returns an error on SIGINT or SIGTERM.
pub async fn unless_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = work => return result,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Err(anyhow!("interrupted; run the same command again to go on"))
}
