//! Waits for a vendor's DaemonSet to roll out, and gives it its affinity back after the last node.

use anyhow::{Context, Result};
use kube::ResourceExt;
use polydra_slices::ApiError;
use tokio::time::{Instant, sleep, timeout};

use super::api::is_retryable;
use super::args::{Goal, Target};
use super::daemon_set;
use super::drive::Driver;
use super::view::{self, ANNOTATION, DaemonSets};

/// In status periods. One dead node stalls a rollout for good, and must not stall the migration.
const PATIENCE: u32 = 6;

/// The DaemonSets whose affinity this run may restore, each with its family.
pub fn to_restore<'a>(goal: &Goal, sets: &'a DaemonSets) -> Vec<(&'a str, &'a str)> {
    let all = sets.iter().flat_map(|(key, set)| {
        let families = set.annotations().keys().filter_map(|key| key.strip_prefix(ANNOTATION));
        families.map(move |family| (key.as_str(), family))
    });
    all.filter(|(_, family)| goal.to == Target::Vendor && goal.covers(family)).collect()
}

/// Restores what is left to restore, so that the vendor's plugin is up when the command returns.
pub async fn finish(driver: &Driver<'_>) -> Result<()> {
    for &(key, family) in driver.to_restore {
        let patiently = async {
            loop {
                match restore(driver, key, family).await {
                    Err(error) if is_retryable(&error) => sleep(driver.poll()).await,
                    result => return result,
                }
            }
        };
        let restored = async { anyhow::Ok(timeout(driver.timeout, patiently).await??) };
        if restored.await.with_context(|| format!("cannot restore DaemonSet {key}"))? {
            wait(driver, key).await;
        }
    }
    Ok(())
}

/// Whether the affinity is now what it was. It stays changed while any node is taken over.
pub async fn restore(driver: &Driver<'_>, key: &str, family: &str) -> Result<bool, ApiError> {
    let Some(set) = driver.cluster.daemon_set(key).await? else { return Ok(true) };
    let Some(patch) = daemon_set::restoration(&set, family) else { return Ok(true) };
    let nodes = driver.cluster.nodes(Some(&view::takeover_label(family))).await?;
    if nodes.iter().any(|node| view::is_taken_over(node, family)) {
        return Ok(false);
    }
    driver.cluster.patch_daemon_set(&set, patch).await?;
    eprintln!("DaemonSet {key}: restore its affinity");
    Ok(true)
}

/// For as long as the rollout moves, up to the timeout.
pub async fn wait(driver: &Driver<'_>, key: &str) {
    let started = Instant::now();
    let (mut last, mut since) = (String::new(), started);
    loop {
        let progress = match driver.cluster.daemon_set(key).await {
            Ok(set) => set.as_ref().and_then(daemon_set::rollout),
            Err(error) => Some(error.to_string()),
        };
        let Some(progress) = progress else { return };
        if progress != last {
            eprintln!("DaemonSet {key}: waiting for its rollout ({progress})");
            (last, since) = (progress, Instant::now());
        }
        if since.elapsed() > driver.goal.period * PATIENCE || started.elapsed() > driver.timeout {
            return eprintln!("DaemonSet {key}: going on without the rest of its rollout");
        }
        sleep(driver.poll()).await;
    }
}
