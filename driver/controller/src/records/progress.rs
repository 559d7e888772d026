//! The time up to which every container has its record, kept in a ConfigMap for the next leader.
//!
//! An event's name also tells a new leader that a record exists, but events expire long before most
//! pods end.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use polydra_kubernetes::ApiError;
use serde_json::json;

use crate::pods::{Run, TrackedPod};

const NAME: &str = "polydra-records";
const KEY: &str = "recordedUntil";
/// How far the stored time stays behind the present, to allow for nodes' clocks and for kubelets
/// that report late. It is well under the life of an event.
const SLACK: SignedDuration = SignedDuration::from_mins(10);

pub struct Progress {
    api: Api<ConfigMap>,
    /// Every container that started before this has its record.
    until: Cell<Option<Timestamp>>,
    /// The latest start of a container that this leader has seen.
    latest_start: Cell<Option<Timestamp>>,
}

impl Progress {
    /// Retries until the API server answers. A missing ConfigMap or time means a first leader.
    pub async fn read(client: Client) -> Self {
        let api = Api::<ConfigMap>::default_namespaced(client);
        let stored = loop {
            match api.get(NAME).await.map_err(ApiError::from) {
                Err(error) if error.is_transient() => tracing::warn!(%error, "cannot read {NAME}"),
                outcome => break outcome.ok(),
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        };
        let until = stored.and_then(|stored| stored.data?.get(KEY)?.parse().ok());
        Self { api, until: Cell::new(until), latest_start: Cell::new(None) }
    }

    /// Whether a run that the first list shows needs no record from this leader. The very first
    /// leader records what still runs, and leaves the cluster's past alone.
    pub fn covers(&self, pod: &TrackedPod, run: &Run) -> bool {
        match self.until.get() {
            Some(until) => run.started < until,
            None => pod.has_ended && run.started < settled(),
        }
    }

    /// Takes account of a run, which the stored time must eventually pass.
    pub fn observe(&self, run: &Run) {
        self.latest_start.set(self.latest_start.get().max(Some(run.started)));
    }

    /// Stores a later time, unless the stored one is past the latest start already. Call this only
    /// while no record is outstanding.
    pub async fn advance(self: Rc<Self>) {
        if self.latest_start.get() < self.until.get() {
            return;
        }
        let until = settled();
        let patch = Patch::Merge(json!({"data": {KEY: until.to_string()}}));
        match self.api.patch(NAME, &PatchParams::default(), &patch).await {
            Ok(_) => self.until.set(Some(until)),
            Err(error) => tracing::warn!(%error, "cannot write {NAME}"),
        }
    }
}

/// The time before which every start is taken to have been reported.
fn settled() -> Timestamp {
    Timestamp::now().checked_sub(SLACK).unwrap_or(Timestamp::UNIX_EPOCH)
}
