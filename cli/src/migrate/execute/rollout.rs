//! Waits for a vendor's DaemonSet to roll out, and gives it its affinity back after the last node.

use anyhow::{Context, Result};
use polydra_kubernetes::ApiError;
use tokio::time::{Instant, timeout};

use super::migration::Migration;
use crate::migrate::args::Target;
use crate::migrate::decide::affinity::{self, Exclusion};
use crate::migrate::goal::Goal;
use crate::migrate::observed::daemon_set::{DaemonSet, DaemonSets};
use crate::migrate::observed::view;

/// For how many status periods a rollout may stand still. One dead node stalls a rollout for good,
/// and that must not stall the migration.
const MAX_STALLED_PERIODS: u32 = 6;

/// The rules of ours that this run may remove from the DaemonSets.
pub fn to_restore(goal: &Goal, sets: &DaemonSets) -> Vec<Exclusion> {
    let exclusions = sets.iter().flat_map(|(key, set)| {
        let exclusion = |family: &str| Exclusion { daemon_set: key.clone(), family: family.into() };
        affinity::excluded_families(set).map(exclusion)
    });
    exclusions.filter(|rule| goal.to == Target::Vendor && goal.covers(&rule.family)).collect()
}

/// Restores what is left to restore, so that the vendor's plugin is up when the command returns.
pub async fn finish(migration: &Migration<'_>) -> Result<()> {
    for exclusion in migration.to_restore {
        let key = &exclusion.daemon_set;
        let retried = migration.retry(async || restore(migration, exclusion).await);
        let restored = async { anyhow::Ok(timeout(migration.timeout, retried).await??) };
        if restored.await.with_context(|| format!("cannot restore DaemonSet {key}"))? {
            wait(migration, key).await;
        }
    }
    Ok(())
}

/// Removes our rule from a DaemonSet, and returns whether it is gone. It stays while any node of
/// the cluster is taken over.
pub async fn restore(migration: &Migration<'_>, exclusion: &Exclusion) -> Result<bool, ApiError> {
    let (cluster, Exclusion { daemon_set: key, family }) = (migration.cluster, exclusion);
    let Some(set) = cluster.daemon_set(key).await? else { return Ok(true) };
    let Some(patch) = affinity::restoration(&set, family) else { return Ok(true) };
    let nodes = cluster.nodes(Some(&view::takeover_label(family))).await?;
    if nodes.iter().any(|node| view::is_taken_over(node, family)) {
        return Ok(false);
    }
    cluster.patch_daemon_set(&set, patch).await?;
    eprintln!("DaemonSet {key}: restore its affinity");
    Ok(true)
}

/// Waits for a DaemonSet's rollout for as long as it makes progress, up to the timeout.
pub async fn wait(migration: &Migration<'_>, key: &str) {
    let started = Instant::now();
    let (mut last, mut since) = (String::new(), started);
    loop {
        let progress = match migration.cluster.daemon_set(key).await {
            Ok(set) => set.as_ref().and_then(DaemonSet::rollout),
            Err(error) => Some(error.to_string()),
        };
        let Some(progress) = progress else { return };
        if progress != last {
            eprintln!("DaemonSet {key}: waiting for its rollout ({progress})");
            (last, since) = (progress, Instant::now());
        }
        let is_stalled = since.elapsed() > migration.goal.period * MAX_STALLED_PERIODS;
        if is_stalled || started.elapsed() > migration.timeout {
            return eprintln!("DaemonSet {key}: going on without the rest of its rollout");
        }
        migration.pause().await;
    }
}
