//! Finds out whether the cluster and the kubelet have DRA, and asks again until they do.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::{BoxFuture, join};
use kube::Client;
use polydra_api::node_status::{MODE_LABEL, Mode};
use polydra_kubernetes::{ApiError, ResourceApi};
use polydra_model::lenient_version;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::state::dra_api::{Dra, DraApi, DraUnavailable, OLDEST_KUBELET};
use crate::state::node::NodeFacts;

/// How often the cluster is asked while the node's mode label asks for DRA.
const INTERVAL_WHILE_WANTED: Duration = Duration::from_secs(10);
/// How often the cluster is asked otherwise.
const IDLE_INTERVAL: Duration = Duration::from_secs(300);

/// What the cluster answered. The caches of `dra` stay empty until the task of [`follow`] runs.
pub struct Discovered {
    pub dra: Result<Dra, DraUnavailable>,
    /// Keeps the caches current. It is `None` if there is no DRA.
    watches: Option<BoxFuture<'static, ()>>,
}

/// Asks the cluster once. An error means that the cluster gave no answer.
pub async fn discover(client: Client, node: &NodeFacts) -> Result<Discovered, ApiError> {
    let unavailable = |cause| Ok(Discovered { dra: Err(cause), watches: None });
    let api = match ResourceApi::discover(client).await {
        Err(ApiError::NotServed) => return unavailable(DraUnavailable::NotServed),
        api => api?,
    };
    let kubelet = lenient_version(&node.kubelet_version);
    if kubelet.major > 0 && kubelet < lenient_version(OLDEST_KUBELET) {
        return unavailable(DraUnavailable::OldKubelet { version: kubelet.to_string() });
    }
    let (pools, watch_pools) = api.watch_node_slices(&node.owner.name);
    let (classes, watch_classes) = api.watch_extended_classes();
    let watches = join(watch_pools, watch_classes).map(drop).boxed();
    Ok(Discovered { dra: Ok(Dra { api, pools, classes }), watches: Some(watches) })
}

/// Returns the handle, and the task that asks until there is DRA and then runs its watches.
pub fn follow(
    client: Client,
    mut node: watch::Receiver<NodeFacts>,
    Discovered { dra, mut watches }: Discovered,
) -> (DraApi, impl Future<Output = Result<()>>) {
    let (sender, receiver) = watch::channel(dra);
    let task = async move {
        loop {
            if let Some(watches) = watches {
                watches.await;
                return Ok(());
            }
            let was_wanted = wants_dra(&node.borrow());
            let interval = if was_wanted { INTERVAL_WHILE_WANTED } else { IDLE_INTERVAL };
            drop(timeout(interval, node.wait_for(|node| wants_dra(node) && !was_wanted)).await);
            let facts = node.borrow().clone();
            if let Ok(discovered) = discover(client.clone(), &facts).await {
                drop(sender.send_replace(discovered.dra));
                watches = discovered.watches;
            }
        }
    };
    (receiver, task)
}

fn wants_dra(node: &NodeFacts) -> bool {
    node.labels.get(MODE_LABEL).is_some_and(|mode| mode == Mode::Dra.as_str())
}
