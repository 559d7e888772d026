//! Tells each pod whose device has failed, and evicts it if its class asks for that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use polydra_api::node_status::{HealthState, Holder, RECOVERED_EVENT, UNHEALTHY_EVENT};
use polydra_kubernetes::{Evictor, PodReference};
use polydra_ledger::HolderId;
use polydra_model::Reason;
use tokio::time::{Instant, sleep_until, timeout};

use super::claim::{self, ClaimRef, FetchError, allocation};
use super::eviction;
use crate::state::dra_api::DraApi;
use crate::state::events::Event;
use crate::state::leader::Leader;
use crate::state::sources::Sources;

/// How often a failed device's claim is read again, since other pods can join it.
const REVISIT_INTERVAL: Duration = Duration::from_secs(60);
/// The wait after a failure or a refused eviction. `kubectl drain` waits as long.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// The API server drops an event after an hour, so a fault that lasts gets another before then.
const REPEAT_INTERVAL: Duration = Duration::from_secs(50 * 60);
const VISIT_DEADLINE: Duration = Duration::from_secs(20);

/// The task, for all of the node's devices.
pub struct FailedHolders {
    pub client: Client,
    pub dra: DraApi,
    pub sources: Sources,
    pub leader: Leader,
}

/// One holder of one failed device.
struct Case {
    device: String,
    holder: Holder,
    reason: Reason,
    /// The fault, with the vendor's codes.
    message: String,
    /// Tells this fault's events from those of an earlier one with the same text.
    key: Timestamp,
    /// The reasons of the events that each pod has had under that key.
    told: BTreeMap<PodReference, BTreeSet<&'static str>>,
    due_at: Instant,
}

impl FailedHolders {
    /// Runs for as long as the agent does. Only the leader acts.
    pub async fn run(mut self) -> Result<()> {
        self.leader.elected().await;
        self.sources.decided().await?;
        let mut cases = Vec::<Case>::new();
        loop {
            let failed = self.failed();
            let has_ended = |case: &mut Case| !failed.iter().any(|now| now.is_same(case));
            for case in Vec::from_iter(cases.extract_if(.., has_ended)) {
                self.tell_if_recovered(case).await;
            }
            for new in failed {
                if !cases.iter().any(|case| case.is_same(&new)) {
                    cases.push(new);
                }
            }
            let due = cases.iter_mut().filter(|case| case.due_at <= Instant::now());
            join_all(due.map(|case| self.visit_in_time(case))).await;
            let next = cases.iter().map(|case| case.due_at).min();
            tokio::select! {
                changed = self.sources.changed() => changed?,
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    /// Returns a new case for each holder of an unhealthy device. Admin access holds nothing.
    fn failed(&self) -> Vec<Case> {
        let (inventory, mut cases) = (self.sources.inventory.borrow(), Vec::new());
        for (device, holders) in self.sources.holders.borrow().iter() {
            let Some(health) = inventory.fault_of(device) else { continue };
            let Some(reason) = health.reason else { continue };
            let holders = holders.iter().filter(|holder| !holder.admin_access);
            cases.extend(holders.map(|holder| Case {
                device: device.clone(),
                holder: holder.clone(),
                reason,
                message: health.message.clone(),
                key: Timestamp::now(),
                told: BTreeMap::new(),
                due_at: Instant::now(),
            }));
        }
        cases
    }

    async fn visit_in_time(&self, case: &mut Case) {
        if Timestamp::now().duration_since(case.key).unsigned_abs() > REPEAT_INTERVAL {
            case.key = Timestamp::now();
            case.told.values_mut().for_each(BTreeSet::clear);
        }
        let visited = timeout(VISIT_DEADLINE, self.visit(case)).await;
        let wait = match visited.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(wait) => wait,
            Err(error) => {
                tracing::warn!(device = case.device, %error, "cannot tell its pods of its fault");
                RETRY_INTERVAL
            }
        };
        case.due_at = Instant::now() + wait;
    }

    /// Returns how long to wait before the next visit.
    async fn visit(&self, case: &mut Case) -> Result<Duration> {
        let (pods, evicting_class) = self.pods_of(case).await?;
        let (device, mut wait) = (case.device.clone(), REVISIT_INTERVAL);
        for pod in pods {
            let fault = Event::warning(UNHEALTHY_EVENT, format!("{device}: {}", case.message));
            // An event that cannot be recorded must not stop this pod's eviction, or another's.
            if !self.tell(case, &pod, fault).await {
                wait = RETRY_INTERVAL;
            }
            let Some(class) = &evicting_class else { continue };
            let why = format!("{device} has failed, and class {class} has evictOnFault");
            let client = eviction::client().await?;
            let event = match polydra_kubernetes::evict(&client, &pod, Evictor::Agent).await {
                Ok(()) => Event::normal("EvictedForDeviceFault", why),
                Err(kube::Error::Api(status)) => {
                    wait = RETRY_INTERVAL;
                    let message =
                        format!("{why}, but the pod cannot be evicted: {}", status.message);
                    Event::warning("EvictionBlocked", message)
                }
                Err(error) => return Err(error.into()),
            };
            if !self.tell(case, &pod, event).await {
                wait = RETRY_INTERVAL;
            }
        }
        Ok(wait)
    }

    /// Returns the holder's pods, and the class that asks for their eviction if one does.
    async fn pods_of(&self, case: &Case) -> Result<(Vec<PodReference>, Option<String>)> {
        let Holder { namespace, claim: name, pod, uid, .. } = &case.holder;
        match HolderId::parse(uid) {
            // The pod gets a record of its own within moments.
            HolderId::AllocateResponse { .. } => return Ok((Vec::new(), None)),
            HolderId::Pod { uid } => {
                let pod = PodReference {
                    namespace: namespace.clone(),
                    name: pod.clone(),
                    uid: uid.into(),
                };
                return Ok((Vec::from_iter(Some(pod).filter(|pod| !pod.name.is_empty())), None));
            }
            HolderId::Claim { .. } => {}
        }
        let claim = match claim::fetch(&self.dra, ClaimRef { namespace, name, uid }).await {
            Err(FetchError::NoDevices { .. }) => return Ok((Vec::new(), None)),
            fetched => fetched?,
        };
        // An unusable device lacks something that a new container needs, which does not harm one
        // that runs. A claim that tolerates the fault has come to look at it.
        let stays = case.reason == Reason::Unusable
            || allocation::tolerates(&claim.allocation, &case.device, case.reason);
        let class = match stays {
            true => None,
            false => claim::evicting_class(&claim.api, &claim.object, &case.device).await?,
        };
        Ok((claim.object.pods().collect(), class))
    }

    /// Records the event, unless the pod has had one with this reason for this case. Returns
    /// whether the pod has it now.
    async fn tell(&self, case: &mut Case, pod: &PodReference, event: Event) -> bool {
        if case.told.get(pod).is_some_and(|reasons| reasons.contains(event.reason)) {
            return true;
        }
        let node = self.sources.node.borrow().owner.name.clone();
        let event = Event { key: Some(case.key.to_string()), ..event };
        if let Err(error) = event.record_on_pod_as_agent(&self.client, pod, &node).await {
            tracing::warn!(%pod, reason = event.reason, %error, "cannot record an event");
            return false;
        }
        tracing::info!(%pod, reason = event.reason, "{}", event.message);
        case.told.entry(pod.clone()).or_default().insert(event.reason);
        true
    }

    async fn tell_if_recovered(&self, mut case: Case) {
        let health = self.sources.inventory.borrow().health(&case.device);
        let holders = self.sources.holders.borrow().get(&case.device).cloned().unwrap_or_default();
        if health.state != HealthState::Healthy || !holders.contains(&case.holder) {
            return;
        }
        for pod in Vec::from_iter(case.told.keys().cloned()) {
            let event = Event::normal(RECOVERED_EVENT, format!("{} is healthy again", case.device));
            let told = timeout(VISIT_DEADLINE, self.tell(&mut case, &pod, event)).await;
            if told.is_err() {
                tracing::warn!(%pod, "cannot tell a pod that its device is healthy again");
            }
        }
    }
}

impl Case {
    /// A fault's text may have a count that keeps rising, so only its reason makes it another.
    fn is_same(&self, other: &Self) -> bool {
        (&self.device, &self.holder, self.reason) == (&other.device, &other.holder, other.reason)
    }
}
