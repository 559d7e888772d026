//! Finds the claims for whose partitions the scheduler waits, and has the engine make them.
//!
//! An agent may not watch all claims, and a claim cannot be selected by its node. However, the
//! scheduler names the node in a pod's `status.nominatedNodeName` just before it stores the
//! allocation and begins to wait. So the agent watches the pods that are nominated to its node, and
//! reads their claims until they are bound. If a scheduler does not set the field, the controller
//! does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use kube::Client;
use polydra_families::Families;
use polydra_kubernetes::objects::{Binding, Pod, Skipped};
use polydra_kubernetes::watch::{Watched, cache_by_uid, pods};
use polydra_kubernetes::{ResourceApi, WatchCache};
use polydra_model::DRIVER;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::engine::{ClaimRef, Engine, IfHeld};
use crate::state::claim_statuses::Readiness;
use crate::state::leader::Leader;

/// The wait after a nomination, in which the scheduler stores the allocation. Most pods that need
/// no partition are bound within it, and then cost no request.
const SETTLE: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const READ_DEADLINE: Duration = Duration::from_secs(10);
/// How long a claim waits for another holder. A pod that was deleted by force usually ends in 30 s.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ClaimName {
    namespace: String,
    name: String,
}

/// The families whose partitions on demand can fail to be made.
pub fn families_to_wait_for(families: &Families) -> Vec<&'static str> {
    let changing = families.iter().filter(|family| {
        family.partitioning().is_some_and(|partitioning| partitioning.changes_hardware())
    });
    changing.map(|family| family.name()).collect()
}

/// Answers the scheduler for one node.
pub struct Binder {
    pub client: Client,
    pub api: ResourceApi,
    pub node: String,
    pub engine: Arc<Engine>,
}

impl Binder {
    /// Makes no request until this agent leads and `is_needed` has become true, so that a node
    /// without binding conditions pays nothing.
    pub async fn run(self, mut is_needed: watch::Receiver<bool>, leader: Leader) -> Result<()> {
        leader.elected().await;
        is_needed.wait_for(|is_needed| *is_needed).await?;
        let fields = format!("status.nominatedNodeName={},spec.nodeName=", self.node);
        let (nominated, follow) = cache_by_uid(pods(self.client.clone()), &fields, claims_of);
        tokio::select! {
            () = follow => Ok(()),
            ended = self.keep_answering(nominated) => ended,
        }
    }

    async fn keep_answering(&self, mut pods: WatchCache<Vec<ClaimName>>) -> Result<()> {
        let mut waiting_since = BTreeMap::<ClaimName, Instant>::new();
        loop {
            let cached = pods.borrow_and_update().clone().unwrap_or_default();
            let claims = BTreeSet::from_iter(cached.into_values().flatten());
            let answers = claims.iter().map(|claim| {
                let since = waiting_since.get(claim).copied().unwrap_or_else(Instant::now);
                async move { self.still_waits(claim, since).await.then(|| (claim.clone(), since)) }
            });
            waiting_since = join_all(Vec::from_iter(answers)).await.into_iter().flatten().collect();
            if claims.is_empty() {
                pods.changed().await?;
            } else {
                timeout(POLL_INTERVAL, pods.changed()).await.unwrap_or(Ok(()))?;
            }
            sleep(SETTLE).await;
        }
    }

    /// Answers for the claim if that is due. Returns whether it needs another attempt.
    async fn still_waits(&self, claim: &ClaimName, since: Instant) -> bool {
        let if_held = if since.elapsed() < PATIENCE { IfHeld::Wait } else { IfHeld::Fail };
        self.answer(claim, if_held).await.unwrap_or_else(|error| {
            let ClaimName { namespace, name } = claim;
            tracing::warn!(namespace, name, "cannot answer the scheduler yet: {error:#}");
            true
        })
    }

    async fn answer(&self, claim: &ClaimName, if_held: IfHeld) -> Result<bool> {
        let ClaimName { namespace, name } = claim;
        let read = self.api.get_claim::<Skipped, Skipped>(namespace, name);
        let Some(claim) = timeout(READ_DEADLINE, read).await?? else { return Ok(false) };
        let is_pending = claim.results().iter().any(|result| {
            (result.driver.as_str(), &result.pool) == (DRIVER, &self.node)
                && matches!(claim.status.binding_of(result), Binding::Pending(_))
        });
        if !is_pending {
            return Ok(false);
        }
        let reference = ClaimRef { namespace, name, uid: &claim.metadata.uid };
        Ok(matches!(self.engine.reserve(reference, if_held).await?, Readiness::Waiting(_)))
    }
}

fn claims_of(pod: Watched<Pod>) -> Option<Vec<ClaimName>> {
    let named =
        |name: &str| ClaimName { namespace: pod.metadata.namespace.clone(), name: name.into() };
    Some(Vec::from_iter(pod.all_claims().map(named))).filter(|claims| !claims.is_empty())
}
