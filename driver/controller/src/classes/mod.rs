//! Keeps the cluster in step with its AcceleratorClasses.
//!
//! ```text
//! classes ─┬─► grants ─► guard ─► the admission policy
//!          │               ▼
//!          ├─► plan ─► generate ─► DeviceClasses
//!          │               ▼
//!                fleet ─► status ─► each class's status
//! ```
//!
//! Generating never reads the fleet, so however large that is, a rollback does not wait for a count.

mod generate;
mod grants;
mod guard;
mod plan;
mod shipped;
mod status;
#[cfg(test)]
mod tests;

use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;

use crate::Task;
use crate::cluster::Cluster;
use crate::store::Store;
pub use plan::DeviceClass;

/// Before what failed is tried again.
const RETRY: Duration = Duration::from_secs(5);

pub fn tasks(cluster: &Cluster, device_classes: Store<DeviceClass>) -> Vec<Task> {
    let (guard, follow_guard) = guard::Guard::watch(cluster);
    let (sender, outcomes) = watch::channel(generate::Outcomes::new());
    vec![
        ("the watch of the admission policy", follow_guard.boxed_local()),
        ("generating", generate::run(cluster.clone(), device_classes, guard, sender).boxed_local()),
        ("reporting", status::run(cluster.clone(), outcomes).boxed_local()),
        ("installing the shipped classes", shipped::run(cluster.client.clone()).boxed_local()),
    ]
}

/// The HTTP status of a refusal.
fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Cut short, since a refusal may quote all that was sent.
fn message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.chars().take(1000).collect(),
        other => polydra_model::describe(other),
    }
}
