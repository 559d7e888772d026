//! The client with which the agent evicts pods.

use anyhow::Result;
use kube::{Client, Config};

/// Returns a client that does not retry, as [`polydra_kubernetes::evict`] needs.
pub async fn client() -> Result<Client> {
    let mut config = Config::infer().await?;
    config.default_retry = false;
    Ok(config.try_into()?)
}
