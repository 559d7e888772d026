//! Keeps the facts of each prepared device in its ResourceClaim's `status.devices`, and sets the
//! [`binding`] conditions of partitions there.
//!
//! Prepare only queues the write. Each repair of the CDI specs queues it again, so a write that is
//! dropped or fails is made later.

mod binding;
mod protobuf;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use polydra_api::classes::record::Facts;
use polydra_kubernetes::ApiError;
use polydra_ledger::Record;
use polydra_model::Device;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::state::claim_statuses::{BindingAnswer, Request, Trigger};
use crate::state::dra_api::DraApi;
use crate::state::node::NodeFacts;
use crate::state::sources::Sources;
use protobuf::{DeviceId, Entries};

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// The wait after a prepare, which lets the API server first answer the reads for the pod's other
/// claims.
const DEBOUNCE: Duration = Duration::from_millis(20);
const RETRY_IF_FORBIDDEN: Duration = Duration::from_secs(300);

/// A write to one claim that succeeded, or that would only be refused again.
struct LastWrite {
    entries: Entries,
    /// When the API server forbade the write, if it did.
    forbidden_at: Option<Instant>,
}

impl LastWrite {
    /// Whether there is no point in writing `entries` now.
    fn covers(&self, entries: &Entries, now: Instant) -> bool {
        self.entries == *entries
            && self.forbidden_at.is_none_or(|then| now.duration_since(then) < RETRY_IF_FORBIDDEN)
    }

    /// Logs a failed write. Returns `None` if the next request should repeat it.
    fn after(outcome: Result<(), ApiError>, uid: &str, entries: Entries) -> Option<Self> {
        let forbidden_at = match outcome {
            Ok(()) => None,
            // The chart grants this write only on a cluster that had DRA when it was installed or
            // upgraded. A later upgrade may grant it.
            Err(error @ ApiError::Refused { code: code @ (403 | 404), .. }) => {
                tracing::debug!(uid, %error, "left the claim's device status alone");
                (code == 403).then(Instant::now)
            }
            // The same write would be refused again.
            Err(error @ ApiError::Refused { code: 400 | 422, .. }) => {
                tracing::warn!(uid, %error, "the claim's device status was refused");
                None
            }
            Err(error) => {
                tracing::warn!(uid, %error, "cannot write the claim's device status");
                return None;
            }
        };
        Some(Self { entries, forbidden_at })
    }
}

/// Serves the queued requests, one claim at a time.
pub async fn write_claim_statuses(
    mut queue: mpsc::Receiver<Request>,
    dra: DraApi,
    sources: Sources,
) -> Result<()> {
    let mut last_writes = BTreeMap::<String, LastWrite>::new();
    loop {
        let was_idle = queue.is_empty();
        let (record, trigger) = match queue.recv().await {
            Some(Request::Facts { record, trigger }) => (record, trigger),
            Some(Request::Binding(answer)) => {
                write_answer(&answer, &dra, &sources).await;
                continue;
            }
            None => return Ok(()),
        };
        if trigger == Trigger::Prepared && was_idle {
            sleep(DEBOUNCE).await;
        }
        let node = sources.node.borrow().clone();
        let entries = entries(&record, &sources, &node);
        let is_covered =
            last_writes.get(&record.uid).is_some_and(|last| last.covers(&entries, Instant::now()));
        if entries.is_empty() || (trigger == Trigger::StillHeld && is_covered) {
            continue;
        }
        let holders = sources.holders.borrow().clone();
        last_writes.retain(|uid, _| {
            *uid != record.uid && holders.values().flatten().any(|holder| holder.uid == *uid)
        });
        let Ok(api) = dra.borrow().clone().map(|dra| dra.api) else { continue };
        let devices = Vec::from_iter(entries.keys().cloned());
        let edit = |id: &DeviceId, entry| protobuf::with_data(entry, entries.get(id)?);
        let write = protobuf::write(&api, &record, &node.owner.name, &devices, &edit);
        let outcome = timeout(WRITE_TIMEOUT, write).await.unwrap_or_else(|late| Err(late.into()));
        if let Some(last) = LastWrite::after(outcome, &record.uid, entries) {
            last_writes.insert(record.uid, last);
        }
    }
}

/// A write that fails is asked for again, for as long as the pod waits.
async fn write_answer(answer: &BindingAnswer, dra: &DraApi, sources: &Sources) {
    let Ok(api) = dra.borrow().clone().map(|dra| dra.api) else { return };
    let node = sources.node.borrow().owner.name.clone();
    let write = timeout(WRITE_TIMEOUT, binding::write(&api, &node, answer));
    if let Err(error) = write.await.unwrap_or_else(|late| Err(late.into())) {
        let uid = &answer.record.uid;
        tracing::warn!(uid, %error, "cannot tell the scheduler about the claim's partitions");
    }
}

/// Returns an entry for each of the claim's devices, or none at all if any device is not known.
fn entries(record: &Record, sources: &Sources, node: &NodeFacts) -> Entries {
    let inventory = sources.inventory.borrow();
    let entries = record.grants.iter().map(|grant| {
        let device = inventory.find(&grant.device)?;
        // A cluster that cannot share a device has allocated all of it, whatever the config says.
        let shared = grant.share.is_some() || (device.shared && device.sharing.is_none());
        let limits = grant.share.as_ref().map(|share| share.limits);
        let device = Device { shared, limits: limits.unwrap_or_default(), ..device.clone() };
        let facts = Facts { limits, ..node.facts_of(&device) };
        Some((DeviceId::of_grant(grant), json!(facts)))
    });
    entries.collect::<Option<_>>().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_is_due_again_at_once_after_five_minutes_or_never() {
        let entries = Entries::from([(DeviceId { device: "a".into(), share_id: None }, json!(1))]);
        for (refusal, is_due_after_299_and_300_seconds) in [
            (None, [false, false]),
            (Some(403), [false, true]),
            (Some(404), [false, false]),
            (Some(422), [false, false]),
            (Some(500), [true, true]),
        ] {
            let refused = |code| Err(ApiError::Refused { code, message: String::new() });
            let last = LastWrite::after(refusal.map_or(Ok(()), refused), "uid", entries.clone());
            let is_due = [299, 300].map(|seconds| {
                let then = Instant::now() + Duration::from_secs(seconds);
                !last.as_ref().is_some_and(|last| last.covers(&entries, then))
            });
            assert_eq!(is_due, is_due_after_299_and_300_seconds, "{refusal:?}");
        }
    }
}
