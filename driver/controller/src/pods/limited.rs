//! Limits the load that work on many pods at once puts on the API server.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::cluster::Cluster;

const MAX_PODS_AT_ONCE: usize = 8;
/// How long one pod's requests may take, so that a lost answer does not keep its permit for ever.
pub const DEADLINE: Duration = Duration::from_secs(20);

/// The cluster, and a limit on how many pods may have requests to it under way.
pub struct LimitedCluster {
    pub cluster: Cluster,
    permits: Semaphore,
}

impl LimitedCluster {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), permits: Semaphore::new(MAX_PODS_AT_ONCE) }
    }

    /// Waits until one more pod may send requests, which it may until it drops the result.
    pub async fn permit(&self) -> Option<SemaphorePermit<'_>> {
        // Acquiring fails only on a semaphore that has been closed, which this one never is.
        self.permits.acquire().await.ok()
    }
}

/// How long to wait after a failed attempt, counted from 0. It doubles from 1 to 32 seconds.
pub fn retry_delay(attempt: u32) -> Duration {
    Duration::from_secs(1 << attempt.min(5))
}
