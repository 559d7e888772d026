//! Placement's requests to the API server.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use polydra_api::placement::{CHANNEL_FABRIC, PLACED_REASON, channel_labels};
use polydra_kubernetes::{ApiError, Event, PodReference, list};
use polydra_model::channels::Channel;
use polydra_model::{bounded, describe};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::channels::{self, ChannelError, Need, Use};
use super::demand::Demand;
use super::edits::PodEdits;
use super::owner::{JobKey, Owner};
use crate::cluster::Cluster;
use crate::pods::{DEADLINE, LimitedCluster, tell};

/// In a burst, the first jobs lose their gates before the others get their claims. Otherwise no job
/// would start until nearly all of them could.
const MAX_JOBS_AT_ONCE: usize = 8;

/// A pod as it is now, or the mistake in it, and the size of its job.
pub struct Reading {
    pub demand: Result<Demand, String>,
    pub job_size: Option<u32>,
    pub is_gated: bool,
}

/// What edits that place a job have beyond those that only signal to autoscalers.
pub struct Placing {
    pub reason: String,
    pub channel: Option<Need>,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Channel(#[from] ChannelError),
}

/// Writes that did not all succeed.
pub struct Failure {
    pub error: WriteError,
    /// The UIDs of the pods that may still have their gates.
    pub pods: Vec<String>,
}

impl Failure {
    /// Whether a quota or an admission policy has refused a write.
    pub fn is_forbidden(&self) -> bool {
        matches!(&self.error, WriteError::Api(error) if error.code() == Some(403))
    }
}

pub struct Requests {
    pub limited: LimitedCluster,
    jobs_under_way: Semaphore,
    /// The channels whose claims are being made. Two jobs that chose the same would both fail.
    chosen: RefCell<Vec<Channel>>,
}

impl Requests {
    pub fn new(cluster: &Cluster) -> Self {
        let jobs_under_way = Semaphore::new(MAX_JOBS_AT_ONCE);
        Self { limited: LimitedCluster::new(cluster), jobs_under_way, chosen: RefCell::default() }
    }

    /// Reads what the watch skips of a pod. `None` if the pod is gone.
    pub async fn read(
        &self,
        pod: &PodReference,
        job: &JobKey,
        owner: Option<&Owner>,
    ) -> Result<Option<Reading>, ApiError> {
        let read = async {
            let found = self.pods(pod).get_opt(&pod.name).await?;
            let is_same_pod = |found: &Pod| found.metadata.uid.as_ref() == Some(&pod.uid);
            let Some(found) = found.filter(is_same_pod) else { return Ok(None) };
            let demand =
                Demand::of(&found).map_err(|error| bounded::message(describe(error.as_ref())));
            let job_size = match (demand.as_ref().ok().and_then(|demand| demand.job_size), owner) {
                (None, Some(owner)) => owner.size(self.limited.cluster.client(), job).await?,
                (stated, _) => stated,
            };
            let gates = found.spec.and_then(|spec| spec.scheduling_gates).unwrap_or_default();
            Ok(Some(Reading { demand, job_size, is_gated: !gates.is_empty() }))
        };
        self.limited(read).await
    }

    /// Gives every pod its claims, or none of them. Only then does it lift any gate, so that a
    /// quota which is too small for the job stops all of it.
    pub async fn carry_out(
        &self,
        edits: &[PodEdits],
        placing: Option<&Placing>,
    ) -> Result<(), Failure> {
        let _turn = self.jobs_under_way.acquire().await;
        let claimed = match placing.and_then(|placing| placing.channel.as_ref()) {
            Some(need) => self.claim_with_channel(edits, need).await,
            None => self.claim_all(edits, &BTreeMap::new()).await,
        };
        if let Err(error) = claimed {
            // Claims that cannot be withdrawn now are replaced at the next attempt.
            join_all(edits.iter().map(|edits| {
                self.limited(self.withdraw(edits, edits.claims.iter().map(|(name, _)| name)))
            }))
            .await;
            let pods = edits.iter().map(|edits| edits.pod.uid.clone());
            return Err(Failure { error, pods: pods.collect() });
        }
        let going = edits.iter().filter(|edits| !edits.spec.is_empty());
        let released = join_all(going.map(|PodEdits { pod, spec, .. }| async move {
            let patch = async {
                let (pods, params) = (self.pods(pod), PatchParams::default());
                Ok(pods.patch_metadata(&pod.name, &params, &json_patch(spec)?).await?)
            };
            self.limited(patch).await.map_err(|error| (pod.uid.clone(), error))?;
            if let Some(Placing { reason, .. }) = placing {
                self.tell(pod, &Event::normal(PLACED_REASON, reason.clone())).await;
            }
            Ok(())
        }));
        let (pods, mut errors): (Vec<_>, Vec<_>) =
            released.await.into_iter().filter_map(Result::err).unzip();
        errors.pop().map_or(Ok(()), |error| Err(Failure { error: error.into(), pods }))
    }

    /// Returns whether the pod now has the event.
    pub async fn tell(&self, pod: &PodReference, event: &Event) -> bool {
        self.limited(tell(self.limited.cluster.api.client(), pod, event)).await.is_ok()
    }

    async fn claim_with_channel(&self, edits: &[PodEdits], need: &Need) -> Result<(), WriteError> {
        let uses = self.channel_uses(&need.fabric).await?;
        let channel = need.choose(&uses, &self.chosen.borrow())?;
        self.chosen.borrow_mut().push(channel.clone());
        let claimed = self.claim_all(edits, &channel_labels(&channel)).await;
        let uses = self.channel_uses(&need.fabric).await;
        self.chosen.borrow_mut().retain(|chosen| *chosen != channel);
        claimed?;
        let made = edits.iter().flat_map(|edits| &edits.claims).map(|(name, _)| name);
        Ok(channels::confirm(&channel, made, &uses?)?)
    }

    /// The list has every write that ended before this call, whoever made it.
    async fn channel_uses(&self, fabric: &str) -> Result<Vec<Use>, ApiError> {
        let api = &self.limited.cluster.api;
        let path = list::path(api.version().with_group(), None, "resourceclaims");
        let in_fabric = ListParams::default().labels(&format!("{CHANNEL_FABRIC}={fabric}"));
        let claims = self.limited(list::filtered(api.client(), &path, in_fabric, |_| true)).await?;
        Ok(claims.iter().filter_map(Use::of).collect())
    }

    async fn claim_all(
        &self,
        edits: &[PodEdits],
        labels: &BTreeMap<String, String>,
    ) -> Result<(), WriteError> {
        let claimed = join_all(edits.iter().map(|edits| self.limited(self.claim(edits, labels))));
        Ok(claimed.await.into_iter().collect::<Result<(), _>>()?)
    }

    async fn claim(
        &self,
        edits: &PodEdits,
        labels: &BTreeMap<String, String>,
    ) -> Result<(), ApiError> {
        if !edits.stale_claims.is_empty() {
            self.withdraw(edits, &edits.stale_claims).await?;
        }
        let api = self.limited.cluster.api.claims(&edits.pod.namespace);
        for (_, claim) in &edits.claims {
            let mut claim: DynamicObject = serde_json::from_value(claim.clone())?;
            claim.labels_mut().extend(labels.clone());
            if let Err(error) = api.create(&PostParams::default(), &claim).await {
                // The status does not tell whether the claim exists. A quota refuses one that does,
                // and reports a conflict of its own for one that does not.
                let name = claim.metadata.name.unwrap_or_default();
                api.get_metadata_opt(&name).await?.ok_or(error)?;
            }
        }
        self.patch_status(&edits.pod, &edits.with_claims).await
    }

    /// The patch comes first because it fails once the gate is gone. A pod that the scheduler may
    /// already have taken therefore never loses its claims.
    async fn withdraw(
        &self,
        edits: &PodEdits,
        claims: impl IntoIterator<Item = &String>,
    ) -> Result<(), ApiError> {
        self.patch_status(&edits.pod, &edits.without_claims).await?;
        let api = self.limited.cluster.api.claims(&edits.pod.namespace);
        for name in claims {
            match api.delete(name, &DeleteParams::default()).await.map_err(ApiError::from) {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    async fn patch_status(&self, pod: &PodReference, patch: &[Value]) -> Result<(), ApiError> {
        self.pods(pod)
            .patch_status(&pod.name, &PatchParams::default(), &json_patch(patch)?)
            .await?;
        Ok(())
    }

    fn pods(&self, pod: &PodReference) -> Api<Pod> {
        Api::namespaced(self.limited.cluster.client(), &pod.namespace)
    }

    async fn limited<T>(
        &self,
        work: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let _permit = self.limited.permit().await;
        timeout(DEADLINE, work).await?
    }
}

fn json_patch(operations: &[Value]) -> Result<Patch<()>, ApiError> {
    Ok(Patch::Json(serde_json::from_value(operations.into())?))
}
