//! Generates the DeviceClasses of each AcceleratorClass, and reports on it in the class's status.
//!
//! An implementation in the canary stage has a DeviceClass that only some namespaces may name. An
//! admission policy enforces that, so the policy is updated and tested before such a class exists.
//!
//! ```text
//! AcceleratorClasses ─┬─► grants ─► policy ─► the ValidatingAdmissionPolicy
//!                     │               ▼ Enforcement
//!                     └─► plan ─► generate ─► DeviceClasses
//!                                     ▼ Outcomes
//!                         fleet ─► status ─► each class's status
//! ```
//!
//! Generating never reads the fleet, so a rollback does not wait for devices to be counted.

mod enforcement;
mod failure;
mod generate;
mod grants;
mod outcome;
mod plan;
mod policy;
mod status;
#[cfg(test)]
mod tests;

use polydra_kubernetes::WatchCache;
use tokio::sync::watch;

use crate::cluster::Cluster;
use crate::device_class::StoredClass;
use crate::tasks::Task;

/// The leader's tasks for AcceleratorClasses.
pub fn tasks(cluster: &Cluster, device_classes: WatchCache<StoredClass>) -> Vec<Task> {
    let (policy, follow_policy) = policy::CanaryPolicy::watch(cluster);
    let (sender, outcomes) = watch::channel(outcome::Outcomes::new());
    vec![
        Task::new("the watch of the admission policy", follow_policy),
        Task::new("generating", generate::run(cluster.clone(), device_classes, policy, sender)),
        Task::new("reporting", status::run(cluster.clone(), outcomes)),
    ]
}
