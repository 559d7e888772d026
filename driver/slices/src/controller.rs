//! The loop that keeps the API server's slices equal to the offer.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::resource::v1 as api;
use kube::ResourceExt;
use polydra_model::{Device, Reason, is_of_family, order};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::plan::{plan, untimed};
use crate::{ApiError, Owner, ResourceApi, render};

/// Catches what a watch missed.
const RESYNC: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(15);
const SYNC_DEADLINE: Duration = Duration::from_secs(30);
const UNUSED_INDEX: usize = 0xfffff;

/// What the node should publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub owner: Owner,
    pub devices: Vec<Device>,
    /// Those of the devices that no new claim may have.
    pub unhealthy: BTreeMap<String, Reason>,
    /// Every family, in the order in which a claim that fits several should get them.
    pub families: Vec<&'static str>,
    /// Families still on their first discovery. What is published for them stays, so that a
    /// restart changes nothing and a slow family holds up no other.
    pub undecided: Vec<&'static str>,
    /// Families of which discovery found nothing at all.
    pub unseen: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Publisher,
    /// Another instance publishes. This one checks that it could: by dry run, and that it
    /// sees every family that the other does.
    Standby,
}

pub struct Controller {
    api: ResourceApi,
    generation: i64,
}

#[derive(Debug, thiserror::Error)]
enum SyncError {
    #[error("cannot list slices: {0}")]
    List(ApiError),
    #[error("cannot write slice {0}: {1}")]
    Write(String, ApiError),
    #[error(
        "the API server did not store slice {0} as it was written; an admission plugin or a feature gate changed it"
    )]
    Altered(String),
    #[error("the API server did not answer within {SYNC_DEADLINE:?}")]
    TimedOut,
    #[error("the running agent publishes {0} devices, and this one has found none")]
    Blind(&'static str),
}

impl Controller {
    pub fn new(api: ResourceApi) -> Self {
        Self { api, generation: 0 }
    }

    /// Tells `report` after each pass whether the pool is published. Returns only if the offer's
    /// sender is gone, or with an error once the cluster stops serving this API version.
    pub async fn run(
        &mut self,
        mut offers: watch::Receiver<Offer>,
        role: Role,
        report: impl Fn(Result<(), String>),
    ) -> Result<(), ApiError> {
        let node = offers.borrow().owner.name.clone();
        let mut changes = pin!(self.api.slice_changes(&node).ready_chunks(64));
        let mut retry = FIRST_RETRY;
        loop {
            let offer = offers.borrow_and_update().clone();
            let outcome = timeout(SYNC_DEADLINE, self.sync(&offer, role))
                .await
                .unwrap_or(Err(SyncError::TimedOut));
            let failed = outcome.is_err();
            match outcome {
                Err(SyncError::List(error)) if error.is_not_found() => return Err(error),
                // The kubelet wiped a slice, or the other instance wrote it, since the list.
                Err(SyncError::Write(_, ApiError::Refused { code: 404 | 409, .. }))
                    if retry == FIRST_RETRY => {}
                outcome => report(outcome.map_err(|error| error.to_string())),
            }
            let wait = if failed { retry } else { RESYNC };
            retry = if failed { (retry * 2).min(LAST_RETRY) } else { FIRST_RETRY };
            tokio::select! {
                () = sleep(wait) => {}
                // After a failure, the echo of our own write must not defeat the back-off.
                Some(_) = changes.next(), if !failed => {}
                changed = offers.changed() => if changed.is_err() {
                    return Ok(());
                },
            }
        }
    }

    async fn sync(&mut self, offer: &Offer, role: Role) -> Result<(), SyncError> {
        let existing = self.api.list_slices(&offer.owner.name).await.map_err(SyncError::List)?;
        let with_taints = self.keeps_taints(offer).await;
        let plan =
            plan(&offer.owner, &devices(offer, with_taints, &existing), &existing, self.generation);
        let dry_run = role == Role::Standby;
        let is_published =
            |family: &&&str| published(&existing).any(|device| is_of_family(&device.name, family));
        if let Some(family) =
            offer.undecided.iter().chain(&offer.unseen).find(is_published).filter(|_| dry_run)
        {
            return Err(SyncError::Blind(family));
        }
        for slice in plan.delete.iter().filter(|_| !dry_run) {
            self.api
                .delete_slice(slice)
                .await
                .map_err(|error| SyncError::Write(slice.name_any(), error))?;
        }
        for slice in &plan.write {
            let stored = self.api.write_slice(slice, dry_run).await;
            let stored = stored.map_err(|error| SyncError::Write(slice.name_any(), error))?;
            if untimed(&stored.spec) != untimed(&slice.spec) {
                return Err(SyncError::Altered(slice.name_any()));
            }
        }
        if !dry_run && !plan.write.is_empty() {
            tracing::info!(
                generation = plan.generation,
                devices = offer.devices.len(),
                "published"
            );
        }
        if !dry_run || plan.write.is_empty() {
            self.generation = self.generation.max(plan.generation);
        }
        Ok(())
    }

    /// With its gate off the server drops a taint and stores the device as if it were sound. Only a
    /// new object shows that, and a gate can change, so this asks whenever it matters.
    async fn keeps_taints(&self, offer: &Offer) -> bool {
        let Some(reason) = offer.unhealthy.values().next() else {
            return false;
        };
        let device = render::tainted(
            api::Device { name: "probe".into(), ..api::Device::default() },
            *reason,
        );
        let Some(mut probe) = render::pool(&offer.owner, &[device], 1).pop() else {
            return false;
        };
        probe.metadata.name = Some(render::slice_name(&offer.owner, UNUSED_INDEX));
        let stored = self.api.write_slice(&probe, true).await;
        stored.is_ok_and(|stored| untimed(&stored.spec) == probe.spec)
    }
}

/// In the scheduler's order of choice. Unhealthy devices come last, or without taints not at all.
fn devices(offer: &Offer, with_taints: bool, existing: &[api::ResourceSlice]) -> Vec<api::Device> {
    let mut devices = Vec::new();
    for family in &offer.families {
        if offer.undecided.contains(family) {
            devices.extend(
                published(existing).filter(|device| is_of_family(&device.name, family)).cloned(),
            );
            continue;
        }
        let own = offer.devices.iter().filter(|device| is_of_family(&device.name, family));
        let healthy: Vec<_> =
            own.clone().filter(|device| !offer.unhealthy.contains_key(&device.name)).collect();
        devices.extend(order::for_first_fit(&healthy).into_iter().map(render::device));
        let tainted = |device: &Device| {
            Some(render::tainted(render::device(device), *offer.unhealthy.get(&device.name)?))
        };
        devices.extend(own.filter(|_| with_taints).filter_map(tainted));
    }
    devices
}

fn published(slices: &[api::ResourceSlice]) -> impl Iterator<Item = &api::Device> {
    let newest = slices.iter().map(|slice| slice.spec.pool.generation).max();
    let current = slices.iter().filter(move |slice| Some(slice.spec.pool.generation) == newest);
    current.flat_map(|slice| slice.spec.devices.iter().flatten())
}
