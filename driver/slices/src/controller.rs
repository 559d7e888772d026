//! The loop that keeps the API server's slices equal to the offer.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::resource::v1 as api;
use kube::ResourceExt;
use polydra_model::{Problem, is_of_family};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::cut::DEVICES_PER_GATED_SLICE;
use crate::features::{Features, Probe};
use crate::plan::{plan, untimed};
use crate::{ApiError, Fault, Offer, ResourceApi};

/// Catches what a watch missed.
const RESYNC: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(15);
const SYNC_DEADLINE: Duration = Duration::from_secs(30);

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
    remarks: watch::Sender<Vec<Problem>>,
}

#[derive(Debug, thiserror::Error)]
enum SyncError {
    #[error("cannot list slices: {0}")]
    List(ApiError),
    #[error("cannot ask what the cluster keeps in a slice: {0}")]
    Probe(ApiError),
    #[error("cannot write slice {0}: {1}")]
    Write(String, ApiError),
    #[error(
        "the API server did not store slice {0} as it was written; an admission plugin or a \
         feature gate changed it"
    )]
    Altered(String),
    #[error("the API server did not answer within {SYNC_DEADLINE:?}")]
    TimedOut,
    #[error("the running agent publishes {0} devices, and this one has found none")]
    Blind(&'static str),
}

impl Controller {
    pub fn new(api: ResourceApi) -> Self {
        Self { api, generation: 0, remarks: watch::Sender::default() }
    }

    /// Where what is published falls short of the offer, and why.
    pub fn remarks(&self) -> watch::Receiver<Vec<Problem>> {
        self.remarks.subscribe()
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
        let published = published(&existing);
        let features = self.features(offer, &published).await.map_err(SyncError::Probe)?;
        let wanted = offer.publishable(features, &published);
        self.remarks.send_if_modified(|old| std::mem::replace(old, wanted.remarks) != *old);
        let plan =
            plan(&offer.owner, &wanted.slices, features.counters, &existing, self.generation);
        let dry_run = role == Role::Standby;
        let is_published =
            |family: &&&str| published.iter().any(|device| is_of_family(&device.name, family));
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

    async fn features(
        &self,
        offer: &Offer,
        published: &[&api::Device],
    ) -> Result<Features, ApiError> {
        let probe = Probe { api: &self.api, owner: &offer.owner };
        let shares = offer.devices.iter().any(|device| device.sharing.is_some())
            || published.iter().any(|device| device.allow_multiple_allocations.is_some());
        let splits = !offer.on_demand.is_empty()
            || published.iter().any(|device| device.consumes_counters.is_some());
        let is_large = offer.devices.len().max(published.len()) > DEVICES_PER_GATED_SLICE;
        let taints = !offer.unhealthy.is_empty() && probe.taints().await;
        let mut features = Features { taints, ..Features::default() };
        // Any other pool is one plain slice, which is the same on every release.
        if shares || splits || is_large {
            features.release = self.api.release().await?;
            features.consumable_capacity = (shares || features.has(Fault::CrashesOnSharedCount))
                && probe.consumable_capacity().await?;
            features.counters = if splits { probe.counters().await? } else { None };
        }
        Ok(features)
    }
}

fn published(slices: &[api::ResourceSlice]) -> Vec<&api::Device> {
    let newest = slices.iter().map(|slice| slice.spec.pool.generation).max();
    let current = slices.iter().filter(|slice| Some(slice.spec.pool.generation) == newest);
    current.flat_map(|slice| slice.spec.devices.iter().flatten()).collect()
}
