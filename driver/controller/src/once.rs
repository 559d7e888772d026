//! `--once`: the chart's hook, for before an upgrade and for a cluster with no running controller.

use anyhow::Result;
use kube::{Api, Client};
use polydra_slices::{ApiError, ResourceApi};

use crate::{cluster, extended, token};

const ATTEMPTS: usize = 10;

/// A running controller may be making the same writes, so one that is overtaken is tried afresh.
pub async fn run(client: Client, makes_token: bool) -> Result<()> {
    for _ in 1..ATTEMPTS {
        match attempt(&client, makes_token).await {
            Err(error) if is_conflict(&error) => tracing::info!("{error:#}"),
            outcome => return outcome,
        }
    }
    attempt(&client, makes_token).await
}

async fn attempt(client: &Client, makes_token: bool) -> Result<()> {
    if makes_token {
        token::once(client.clone()).await?;
    }
    let version = match ResourceApi::discover(client.clone()).await {
        Err(ApiError::NotServed) => return Ok(()),
        api => api?.version().name(),
    };
    let classes = Api::all_with(client.clone(), &cluster::resource(version, "DeviceClass"));
    extended::names::once(&classes).await
}

fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
