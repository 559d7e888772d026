//! The loop that keeps the API server's slices equal to the offer.

use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use k8s_openapi::api::resource::v1 as api;
use kube::ResourceExt;
use polydra_kubernetes::objects::newest_generation;
use polydra_kubernetes::{ApiError, Fault, Release, ResourceApi};
use polydra_model::{Problem, is_of_family};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::cut::{DEVICES_PER_GATED_SLICE, is_part};
use crate::features::Features;
use crate::offer::Offer;
use crate::plan::{plan, without_taint_times};
use crate::probe::Probe;
use crate::render;

/// A pass runs at least this often, to catch what the watch has missed.
const RESYNC: Duration = Duration::from_secs(120);
/// The wait after a failed pass doubles from the first of these to the last.
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(15);
const SYNC_DEADLINE: Duration = Duration::from_secs(30);

/// Whether this agent writes the node's slices. During an upgrade, a node has two agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// This agent writes the slices.
    Leader,
    /// Another agent writes the slices. This one checks that it could: that its writes succeed as
    /// dry runs, and that it has found every family that the other publishes.
    Standby,
}

/// Keeps one node's ResourceSlices equal to its [`Offer`].
pub struct Publisher {
    api: ResourceApi,
    /// The highest generation of the pool that this process has seen or written.
    generation: i64,
    problems: watch::Sender<Vec<Problem>>,
    /// The families whose parts on demand get binding conditions, if the cluster allows.
    made_before_binding: Vec<&'static str>,
    has_used_binding_conditions: watch::Sender<bool>,
}

/// Why a pass has left the pool unpublished. The publisher tries again after any of these.
#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    /// The list of the node's slices failed.
    #[error("cannot list slices: {0}")]
    List(ApiError),
    /// A request that finds out the cluster's features failed.
    #[error("cannot ask what the cluster keeps in a slice: {0}")]
    Probe(ApiError),
    /// The slice of this name could not be created, updated or deleted.
    #[error("cannot write slice {0}: {1}")]
    Write(String, ApiError),
    /// The slice of this name came back different from what was sent.
    #[error(
        "the API server did not store slice {0} as it was written; an admission plugin or a \
         feature gate changed it"
    )]
    Altered(String),
    /// The pass took too long.
    #[error("the API server did not answer within {SYNC_DEADLINE:?}")]
    TimedOut,
    /// A standby would withdraw the devices of this family if it took over.
    #[error("the running agent publishes {0} devices, and this one has found none")]
    FamilyNotFound(&'static str),
}

impl Publisher {
    /// A publisher that does nothing until it is [run](Self::run).
    pub fn new(api: ResourceApi) -> Self {
        Self {
            api,
            generation: 0,
            problems: watch::Sender::default(),
            made_before_binding: Vec::new(),
            has_used_binding_conditions: watch::Sender::default(),
        }
    }

    /// Has the scheduler wait for each part on demand of these families, where it would tell the
    /// node that it does. The caller must then set [`PARTITION_READY`](crate::PARTITION_READY) or
    /// [`PARTITION_FAILED`](crate::PARTITION_FAILED) on every claim that is allocated one.
    pub fn with_binding_conditions(self, families: Vec<&'static str>) -> Self {
        Self { made_before_binding: families, ..self }
    }

    /// Whether this publisher has seen or wanted binding conditions in the pool. It stays true,
    /// because an allocation keeps the conditions that its device had.
    pub fn has_used_binding_conditions(&self) -> watch::Receiver<bool> {
        self.has_used_binding_conditions.subscribe()
    }

    /// The devices that are not published as they were offered, and why. Each pass updates it.
    pub fn problems(&self) -> watch::Receiver<Vec<Problem>> {
        self.problems.subscribe()
    }

    /// Publishes the latest offer, and tells `report` after each pass whether the pool is
    /// published. Returns only if the offers' sender is gone, or with an error once the cluster
    /// stops serving this API version. It may be cancelled at any time, and then be run again in
    /// another role.
    pub async fn run(
        &mut self,
        mut offers: watch::Receiver<Offer>,
        role: Role,
        report: impl Fn(Result<(), PublishError>),
    ) -> Result<(), ApiError> {
        let node = offers.borrow().owner.name.clone();
        let mut changes = pin!(self.api.slice_changes(&node).ready_chunks(64));
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY)
            .with_max_delay(LAST_RETRY)
            .without_max_times();
        // The waits that are left since the first of a run of failures, or `None` after a success.
        let mut retries = None;
        loop {
            let offer = offers.borrow_and_update().clone();
            let outcome = timeout(SYNC_DEADLINE, self.sync(&offer, role))
                .await
                .unwrap_or(Err(PublishError::TimedOut));
            let failed = outcome.is_err();
            match outcome {
                Err(PublishError::List(error)) if error.is_not_found() => return Err(error),
                // Since our list, the kubelet has wiped the slice or the other agent has written
                // it. That is reported only if the next pass fails too.
                Err(PublishError::Write(_, ApiError::Refused { code: 404 | 409, .. }))
                    if retries.is_none() => {}
                outcome => report(outcome),
            }
            let wait = if failed {
                retries.get_or_insert_with(|| backoff.build()).next().unwrap_or(LAST_RETRY)
            } else {
                retries = None;
                RESYNC
            };
            tokio::select! {
                () = sleep(wait) => {}
                // After a failure, the watch's report of our own write must not cut the wait short.
                Some(_) = changes.next(), if !failed => {}
                changed = offers.changed() => if changed.is_err() {
                    return Ok(());
                },
            }
        }
    }

    /// Makes one pass.
    async fn sync(&mut self, offer: &Offer, role: Role) -> Result<(), PublishError> {
        let existing = self.api.list_slices(&offer.owner.name).await.map_err(PublishError::List)?;
        let published = published(&existing);
        let features = self.features(offer, &published).await.map_err(PublishError::Probe)?;
        let mut wanted = offer.publishable(features, &published);
        for device in wanted.slices.iter_mut().flatten() {
            let waits = features.binding_conditions
                && is_part(device)
                && self.is_made_before_binding(&device.name);
            render::set_binding_conditions(device, waits);
        }
        let mut all = wanted.slices.iter().flatten().chain(published.iter().copied());
        if all.any(|device| device.binding_conditions.is_some()) {
            self.has_used_binding_conditions.send_replace(true);
        }
        self.problems.send_if_modified(|old| std::mem::replace(old, wanted.problems) != *old);
        let plan =
            plan(&offer.owner, &wanted.slices, features.counters, &existing, self.generation);
        let dry_run = role == Role::Standby;
        let is_published =
            |family: &&&str| published.iter().any(|device| is_of_family(&device.name, family));
        if let Some(family) =
            offer.undecided.iter().chain(&offer.unseen).find(is_published).filter(|_| dry_run)
        {
            return Err(PublishError::FamilyNotFound(family));
        }
        for slice in plan.delete.iter().filter(|_| !dry_run) {
            self.api
                .delete_slice(slice)
                .await
                .map_err(|error| PublishError::Write(slice.name_any(), error))?;
        }
        for slice in &plan.write {
            let stored = self.api.write_slice(slice, dry_run).await;
            let stored = stored.map_err(|error| PublishError::Write(slice.name_any(), error))?;
            if without_taint_times(&stored.spec) != without_taint_times(&slice.spec) {
                return Err(PublishError::Altered(slice.name_any()));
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

    /// Asks only about the features that this offer or the published pool needs, since each costs a
    /// request. A feature gate can change at any time, so no answer is kept.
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
        // A pool with none of these is one plain slice, which is the same on every release.
        if shares || splits || is_large {
            features.release = self.api.release().await?;
            features.consumable_capacity = (shares || features.has(Fault::CrashesOnSharedCount))
                && probe.consumable_capacity().await?;
            features.counters = if splits { probe.counters().await? } else { None };
        }
        let published_parts = published.iter().filter(|device| is_part(device));
        let mut parts = (offer.on_demand.iter().map(|part| &part.name))
            .chain(published_parts.map(|part| &part.name));
        // An agent hears of a waiting pod only by its nomination. Without that, every pod with a
        // part would depend on the controller to nominate it.
        let is_wanted = parts.any(|part| self.is_made_before_binding(part))
            && features.release.is_some_and(Release::nominates_before_binding);
        // Volcano passes over a device with binding conditions, or crashes when it waits for one.
        features.binding_conditions =
            is_wanted && probe.binding_conditions().await? && !self.api.has_volcano().await?;
        Ok(features)
    }

    fn is_made_before_binding(&self, part: &str) -> bool {
        self.made_before_binding.iter().any(|family| is_of_family(part, family))
    }
}

/// The devices that the scheduler sees in the pool now.
fn published(slices: &[api::ResourceSlice]) -> Vec<&api::Device> {
    let current = newest_generation(slices.iter(), |slice| slice.spec.pool.generation);
    current.flat_map(|slice| slice.spec.devices.iter().flatten()).collect()
}
