//! What the work on every node of a run shares.

use std::collections::BTreeSet;
use std::time::Duration;

use polydra_kubernetes::ApiError;
use tokio::time::{sleep, timeout};

use crate::migrate::api::{Cluster, is_retryable};
use crate::migrate::decide::affinity::Exclusion;
use crate::migrate::decide::step::Edit;
use crate::migrate::goal::Goal;
use crate::migrate::observed::view::{self, HOLD};

const LONGEST_POLL: Duration = Duration::from_secs(1);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Migration<'a> {
    pub cluster: &'a Cluster,
    pub goal: &'a Goal,
    /// The keys of the vendors' DaemonSets.
    pub daemon_sets: BTreeSet<String>,
    /// The rules to remove from those DaemonSets once the last node has been handed back.
    pub to_restore: &'a [Exclusion],
    /// How long each node may take.
    pub timeout: Duration,
}

impl Migration<'_> {
    /// Sleeps until it is time to read the cluster again.
    pub async fn pause(&self) {
        sleep(LONGEST_POLL.min(self.goal.period / 4)).await;
    }

    /// Repeats `attempt` for as long as it fails with a conflict or an outage.
    pub async fn retry<T>(
        &self,
        attempt: impl AsyncFn() -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        loop {
            match attempt().await {
                Err(error) if is_retryable(&error) => self.pause().await,
                result => return result,
            }
        }
    }

    /// Leaves the migration taint for the agent to remove. If this command went on holding it after
    /// a failure, it would keep pods off the node for good.
    pub async fn release_taint(&self, name: &str) {
        let release = async || {
            let node = self.cluster.node(name).await?;
            match view::taint_value(&node) {
                Some(HOLD) => self.cluster.edit(&node, &Edit::default()).await,
                _ => Ok(()),
            }
        };
        if !matches!(timeout(RELEASE_TIMEOUT, self.retry(release)).await, Ok(Ok(()))) {
            eprintln!("{name}: may still be tainted; run this again");
        }
    }
}
