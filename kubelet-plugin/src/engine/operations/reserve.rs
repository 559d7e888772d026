//! Makes a claim's partitions before its pod is bound, so that a failure can still move the pod.
//!
//! ```text
//! reserve ─► a record that awaits the kubelet ─┬─► prepare: an ordinary record replaces it
//!                                              └─► the allocation ends: the agent removes it
//! ```
//!
//! The kubelet never unprepares a claim that it has not been given, so the agent removes such a
//! record itself. That cannot harm a prepare. The record goes first, under the ledger's lock and
//! only if no prepare has replaced it. The hardware then follows whatever the ledger says.

use std::collections::BTreeSet;

use polydra_ledger::{Grant, LedgerError, Record};
use polydra_model::physical_name;

use super::engine::Engine;
use crate::engine::claim::{self, AllocatedClaim, ClaimRef, FetchError, Refusal, allocation};
use crate::engine::error::{EngineError, Result};
use crate::engine::partitions::PartitionError;
use crate::state::claim_statuses::{BindingAnswer, Readiness};
use crate::state::inventory::Unusable;

/// What to do if another holder is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfHeld {
    Wait,
    Fail,
}

impl Engine {
    /// Makes those of a claim's devices that have binding conditions, and queues the answer for the
    /// scheduler. After an error there is no answer, and the call should be repeated.
    pub async fn reserve(&self, claim: ClaimRef<'_>, if_held: IfHeld) -> Result<Readiness> {
        let claim = claim::fetch(&self.dra, claim).await?;
        let awaited = allocation::awaited(&claim.allocation, &self.node_name());
        let readiness = match self.make_partitions(&claim, &awaited).await {
            Ok(readiness) => readiness,
            Err(error) => {
                // The slices do not show these causes, so the claim would be allocated here again.
                let unfit = match &error {
                    EngineError::Ledger(_) => Vec::from_iter(awaited.clone()),
                    EngineError::Partition(PartitionError::SetUp { device, .. }) => {
                        vec![device.clone()]
                    }
                    _ => Vec::new(),
                };
                let readiness = judge(error, if_held)?;
                if let Readiness::Failed(cause) = &readiness {
                    for device in unfit {
                        self.withholding.failed(physical_name(&device), cause);
                    }
                }
                readiness
            }
        };
        let ClaimRef { namespace, name, uid } = claim.reference;
        let grant = |device: &String| Grant { device: device.clone(), ..Grant::default() };
        let record = Record::new(uid, namespace, name, awaited.iter().map(grant).collect());
        self.claim_statuses.answer(BindingAnswer { record, readiness: readiness.clone() });
        if let Readiness::Failed(cause) = &readiness {
            tracing::warn!(uid, cause, "cannot make the claim's partitions");
            if let Some(reserved) = self.ledger.records().await?.get(uid) {
                self.release_reservation(reserved).await?;
            }
        }
        Ok(readiness)
    }

    async fn make_partitions(
        &self,
        claim: &AllocatedClaim<'_>,
        awaited: &BTreeSet<String>,
    ) -> Result<Readiness> {
        let records = self.ledger.records().await?;
        if records.get(claim.reference.uid).is_some_and(|record| !record.awaits_kubelet) {
            return Ok(Readiness::Deferred("the kubelet has prepared this claim before".into()));
        }
        let mut record = Record { awaits_kubelet: true, ..self.record_of(claim).await? };
        record.grants.retain(|grant| awaited.contains(&grant.device) && !grant.admin_access);
        if record.grants.is_empty() {
            return Ok(Readiness::Deferred("admin access makes no partition".into()));
        }
        for device in record.held() {
            match self.sources.inventory.borrow().usable(device) {
                Ok(_) => {}
                Err(cause @ Unusable::Undecided { .. }) => {
                    return Ok(Readiness::Waiting(cause.to_string()));
                }
                Err(cause) => return Ok(Readiness::Failed(format!("device {device}: {cause}"))),
            }
        }
        let mut stored = self.store_reservation(&record, &claim.allocation).await;
        if is_conflict(&stored) && self.update_holders_in_the_way(&record).await {
            stored = self.store_reservation(&record, &claim.allocation).await;
        }
        stored?;
        self.set_up_or_withhold(&record).await?;
        Ok(Readiness::Made)
    }

    /// Sets up a claim's hardware, and withholds the partitions of a device on which that fails.
    pub(super) async fn set_up_or_withhold(&self, record: &Record) -> Result<(), PartitionError> {
        let outcome = self.partitions.set_up(record).await;
        let inventory = self.sources.inventory.borrow().clone();
        let parts = record.held().filter(|device| inventory.is_on_demand(device));
        for whole in parts.map(|part| physical_name(part)) {
            match &outcome {
                Ok(()) => self.withholding.succeeded(whole),
                // The devices of a family that is out of reach have been withdrawn already.
                Err(PartitionError::SetUp { device, cause })
                    if device == whole && inventory.can_reach(whole) =>
                {
                    self.withholding.failed(whole, &cause.to_string());
                }
                Err(_) => {}
            }
        }
        outcome
    }

    /// Removes a record that awaits the kubelet, if its claim is no longer allocated its devices.
    /// Returns whether it did. A claim that cannot be read keeps them.
    pub(super) async fn release_if_abandoned(&self, record: &Record) -> Result<bool> {
        let allocated = match claim::fetch(&self.dra, record.into()).await {
            Err(FetchError::NoDevices { .. }) => BTreeSet::new(),
            fetched => allocation::on_node(&fetched?.allocation, &self.node_name()),
        };
        if record.allocation().is_subset(&allocated) {
            return Ok(false);
        }
        self.release_reservation(record).await
    }

    /// Removes the record and its partitions, unless the kubelet has asked for the claim.
    async fn release_reservation(&self, record: &Record) -> Result<bool> {
        let expected = record.clone();
        let release = self.ledger.locked(move |locked| {
            let is_unchanged = locked.records().get(&expected.uid) == Some(&expected);
            if is_unchanged && expected.awaits_kubelet {
                locked.release(&expected.uid)
            } else {
                Ok(false)
            }
        });
        if !release.await? {
            return Ok(false);
        }
        let uid = &record.uid;
        tracing::info!(uid, "released the partitions of a claim whose pod did not come");
        // After a failure or a crash here, the background task finishes from the journal.
        if let Err(error) = self.partitions.set_up(record).await {
            tracing::warn!(uid, %error, "left its set-up to be undone later");
        }
        Ok(true)
    }
}

fn is_conflict<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(EngineError::Ledger(LedgerError::Conflict(_))))
}

/// Decides what an error means to the scheduler, or returns it if it says nothing about the claim.
///
/// A fault of the claim itself would follow the pod to every device. Such a pod is bound, and the
/// kubelet's event then has the cause.
fn judge(error: EngineError, if_held: IfHeld) -> Result<Readiness> {
    use Refusal::{Excluded, HandedBack, InReset, Split, Unhealthy};
    let cause = error.to_string();
    Ok(match error {
        EngineError::Ledger(LedgerError::Conflict(_)) if if_held == IfHeld::Wait => {
            Readiness::Waiting(cause)
        }
        EngineError::Ledger(_)
        | EngineError::Partition(_)
        | EngineError::Refused(
            Excluded { .. } | HandedBack { .. } | InReset { .. } | Split { .. } | Unhealthy { .. },
        ) => Readiness::Failed(cause),
        EngineError::Allocation(_) | EngineError::Refused(_) => Readiness::Deferred(cause),
        error => return Err(error),
    })
}

#[cfg(test)]
mod tests {
    use polydra_ledger::Conflict;

    use super::*;

    #[test]
    fn a_holder_fails_the_binding_only_after_the_wait_and_an_unclear_error_gives_no_answer() {
        let name = || "name".to_owned();
        let held = || EngineError::Ledger(Conflict::Held { device: name(), holder: name() }.into());
        assert!(matches!(judge(held(), IfHeld::Wait), Ok(Readiness::Waiting(_))));
        assert!(matches!(judge(held(), IfHeld::Fail), Ok(Readiness::Failed(_))));
        let excluded = Refusal::Excluded { device: "gpu".into() };
        assert!(matches!(judge(excluded.into(), IfHeld::Wait), Ok(Readiness::Failed(_))));
        assert!(judge(EngineError::RecordChanged, IfHeld::Fail).is_err());
    }
}
