//! Whether the cluster has DRA, which an upgrade may bring at any time.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join};
use kube::Client;
use polydra_api::node_status::{MODE_LABEL, Mode};
use polydra_model::lenient_version;
use polydra_slices::{ApiError, ExtendedClass, Mirror, Pool, ResourceApi};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::state::node::NodeFacts;

const OLDEST_KUBELET: &str = "1.32";
const WHILE_WANTED: Duration = Duration::from_secs(10);
const FIRST_LIST: Duration = Duration::from_secs(2);
const AT_REST: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Dra {
    pub api: ResourceApi,
    /// The node's slices.
    pub pools: Mirror<Pool>,
    pub classes: Mirror<ExtendedClass>,
    /// Keeps both mirrors current. [`keep_looking`] runs it.
    follow: Shared<BoxFuture<'static, ()>>,
}

/// Or why the node cannot use it.
pub type DraApi = watch::Receiver<Result<Dra, String>>;

/// The inner error is lasting.
pub async fn discover(client: Client, node: &NodeFacts) -> Result<Result<Dra, String>, ApiError> {
    let api = match ResourceApi::discover(client).await {
        Err(error @ ApiError::NotServed) => return Ok(Err(error.to_string())),
        api => api?,
    };
    let kubelet = lenient_version(&node.kubelet_version);
    if kubelet.major > 0 && kubelet < lenient_version(OLDEST_KUBELET) {
        return Ok(Err(format!(
            "its kubelet is {kubelet}, and DRA needs {OLDEST_KUBELET} or later"
        )));
    }
    let (pools, follow_pools) = api.mirror_pools(&node.owner.name);
    let (classes, follow_classes) = api.mirror_extended_classes();
    let follow = join(follow_pools, follow_classes).map(drop).boxed().shared();
    Ok(Ok(Dra { api, pools, classes, follow }))
}

/// Asks again until there is DRA, and then keeps its mirrors current.
pub async fn keep_looking(
    client: Client,
    mut node: watch::Receiver<NodeFacts>,
    dra: watch::Sender<Result<Dra, String>>,
) -> Result<()> {
    let is_wanted = |node: &NodeFacts| {
        node.labels.get(MODE_LABEL).is_some_and(|word| word == Mode::Dra.as_str())
    };
    while dra.borrow().is_err() {
        let was_wanted = is_wanted(&node.borrow());
        let interval = if was_wanted { WHILE_WANTED } else { AT_REST };
        drop(timeout(interval, node.wait_for(|node| is_wanted(node) && !was_wanted)).await);
        let facts = node.borrow().clone();
        if let Ok(found) = discover(client.clone(), &facts).await {
            drop(dra.send_replace(found));
        }
    }
    let found = dra.borrow().clone();
    found.map_err(anyhow::Error::msg)?.follow.await;
    Ok(())
}

/// The node's slices, or `None` while they are not known.
pub async fn pools(dra: &Result<Dra, String>) -> Option<Vec<Pool>> {
    let Ok(dra) = dra else { return Some(Vec::new()) };
    let mut mirror = dra.pools.clone();
    let pools = timeout(FIRST_LIST, mirror.wait_for(Option::is_some)).await.ok()?.ok()?;
    Some(pools.as_ref()?.values().cloned().collect())
}
