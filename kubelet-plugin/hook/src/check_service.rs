//! Refuses a container while a daemon that it needs is not running.

use std::time::Duration;

use anyhow::{Result, anyhow};
use polydra_model::Host;
use polydra_model::service::RunDir;

/// This is long enough for a daemon to restart, and within the 30 seconds that the runtime gives.
const WAIT: Duration = Duration::from_secs(15);

/// It needs no agent, so a container can restart while the agent is down.
pub fn check(host: &Host, name: &str) -> Result<()> {
    let ready = RunDir::of(host, name).await_ready(None, WAIT);
    ready.map_err(|cause| anyhow!("the daemon for {name} is not running: {cause}"))
}
