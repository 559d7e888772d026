//! The device plugin API: one endpoint for each resource, run by the instance that leads.

mod allocate;
mod endpoint;
pub mod holding;
pub mod list;
mod plain;
mod prefer;
mod spread;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use allocate::Allocator;
pub use endpoint::Registered;

use crate::state::checks::{Check, Checks};
use crate::state::send_if_different;
use endpoint::{Endpoint, Wanted};

/// In each of our answers, so that the kubelet's checkpoint names its devices for good.
pub const DEVICES_ANNOTATION: &str = "polydra.dev/devices";
/// Likewise its [`polydra_ledger::replicas::Shares`], if it has any, as JSON.
pub const REPLICAS_ANNOTATION: &str = "polydra.dev/replicas";
/// Tells a container that we answered for from one that has a claim.
pub const API_VARIABLE: &str = "POLYDRA_SERVED_BY";

pub async fn run(
    dir: PathBuf,
    allocator: Arc<Allocator>,
    checks: Arc<Checks>,
    registered: watch::Sender<Registered>,
) -> Result<()> {
    let mut sources = allocator.sources.clone();
    let mut endpoints = BTreeMap::<String, watch::Sender<Wanted>>::new();
    let failures = watch::Sender::new(BTreeMap::<String, String>::new());
    let mut failure_changes = failures.subscribe();
    let mut running = JoinSet::new();
    loop {
        let serving = sources.serving.borrow().clone();
        // An endpoint closes when its sender is dropped.
        endpoints.retain(|resource, _| serving.endpoints.contains(resource));
        for resource in &serving.endpoints {
            let devices = list::of_resource(resource, &sources, &serving);
            let wanted = Wanted { devices, retakes: serving.registration_round };
            let sender = endpoints.entry(resource.clone()).or_insert_with(|| {
                let (sender, wanted) = watch::channel(wanted.clone());
                let (resource, dir) = (resource.clone(), dir.clone());
                let (allocator, failures) = (allocator.clone(), failures.clone());
                let registered = registered.clone();
                running.spawn(
                    Endpoint { resource, dir, wanted, allocator, failures, registered }.run(),
                );
                sender
            });
            send_if_different(sender, wanted);
        }
        let failure = failure_changes.borrow_and_update().values().next().cloned();
        checks.set(Check::DevicePlugin, failure.map_or(Ok(()), Err));
        tokio::select! {
            changed = sources.changed() => changed?,
            changed = failure_changes.changed() => changed?,
            Some(ended) = running.join_next() => ended.context("a device plugin failed")?,
        }
    }
}
