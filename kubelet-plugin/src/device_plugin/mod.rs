//! The kubelet's device plugin API, for nodes that do not use DRA.
//!
//! The migration reconciler says which extended resources need a plugin, in `Serving::endpoints`.
//! Only the leading instance of the agent ever has any. This module runs one endpoint for each,
//! and gives out devices through the same engine and ledger as DRA does.
//!
//! ```text
//! Serving, inventory, holders ─► list ─► Endpoint ─► Service ◄─► kubelet
//!                                                       │
//!                        AllocationTracker ◄─────── Allocator ─► engine
//! ```
//!
//! The API has no call that releases a device, so [`allocations`] finds out which pods still hold
//! one.

mod allocate;
pub mod allocations;
mod endpoint;
mod error;
pub mod list;
mod preference;
mod records;
mod response;
mod service;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use allocate::Allocator;
pub use endpoint::Registrations;
pub use records::record_pods;

use crate::state::checks::{Check, Checks};
use crate::state::send_if_different;
use crate::state::sources::Sources;
use endpoint::Endpoint;
use service::Offer;

/// Starts and stops the endpoints, and keeps their lists current. It fails if an endpoint panics.
///
/// `socket_dir` is the kubelet's directory for device plugins.
pub async fn run(
    socket_dir: PathBuf,
    mut sources: Sources,
    allocator: Arc<Allocator>,
    checks: Arc<Checks>,
    registrations: watch::Sender<Registrations>,
) -> Result<()> {
    let mut offers = BTreeMap::<String, watch::Sender<Offer>>::new();
    let (failures, mut failure_changes) = watch::channel(BTreeMap::<String, String>::new());
    let mut endpoints = JoinSet::new();
    loop {
        let serving = sources.serving.borrow().clone();
        // An endpoint stops when the sender of its offer is dropped.
        offers.retain(|resource, _| serving.endpoints.contains(resource));
        for resource in &serving.endpoints {
            let offer = Offer {
                devices: list::of_resource(resource, &sources.availability(), &serving),
                registration_round: serving.registration_round,
            };
            let sender = offers.entry(resource.clone()).or_insert_with(|| {
                let sender = watch::Sender::new(offer.clone());
                let endpoint = Endpoint {
                    resource: resource.clone(),
                    socket_dir: socket_dir.clone(),
                    offer: sender.subscribe(),
                    serving: sources.serving.clone(),
                    allocator: allocator.clone(),
                    failures: failures.clone(),
                    registrations: registrations.clone(),
                };
                endpoints.spawn(endpoint.run());
                sender
            });
            send_if_different(sender, offer);
        }
        let failure = failure_changes.borrow_and_update().values().next().cloned();
        checks.set(Check::DevicePlugin, failure.map_or(Ok(()), Err));
        tokio::select! {
            changed = sources.changed() => changed?,
            changed = failure_changes.changed() => changed?,
            Some(ended) = endpoints.join_next() => ended.context("a device plugin failed")?,
        }
    }
}
