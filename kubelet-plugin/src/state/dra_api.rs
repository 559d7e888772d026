//! The handle to the cluster's DRA API, which a cluster upgrade may bring at any time.

use std::time::Duration;

use polydra_kubernetes::{ApiError, ExtendedClass, PublishedDevices, ResourceApi, WatchCache};
use tokio::sync::watch;
use tokio::time::timeout;

/// How long [`pools`] waits for the first list of the node's ResourceSlices.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(2);

/// The first release whose kubelet speaks a DRA protocol that the agent serves.
pub const OLDEST_KUBELET: &str = "1.32";

/// A client of `resource.k8s.io`, and the caches that the agent keeps of it.
#[derive(Clone)]
pub struct Dra {
    pub api: ResourceApi,
    /// The devices in each of this node's ResourceSlices, of every driver.
    pub pools: WatchCache<PublishedDevices>,
    /// The DeviceClasses that serve an extended resource.
    pub classes: WatchCache<ExtendedClass>,
}

/// Why this node cannot use DRA. Only an upgrade of the cluster or of the kubelet changes it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DraUnavailable {
    #[error("{}", ApiError::NotServed)]
    NotServed,
    #[error("its kubelet is {version}, and DRA needs {OLDEST_KUBELET} or later")]
    OldKubelet { version: String },
}

/// The DRA API, or why the node cannot use it. Once it is `Ok`, it stays so.
pub type DraApi = watch::Receiver<Result<Dra, DraUnavailable>>;

/// Returns the devices in each of the node's ResourceSlices, or `None` while they are unknown.
///
/// A node that cannot use DRA has none.
pub async fn pools(dra: &Result<Dra, DraUnavailable>) -> Option<Vec<PublishedDevices>> {
    let Ok(dra) = dra else { return Some(Vec::new()) };
    let mut cache = dra.pools.clone();
    let pools = timeout(FIRST_LIST_TIMEOUT, cache.wait_for(Option::is_some)).await.ok()?.ok()?;
    Some(pools.as_ref()?.values().cloned().collect())
}
