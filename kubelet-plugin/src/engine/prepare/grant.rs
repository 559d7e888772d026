//! Gives a holder its devices: the ledger, then the hardware, then the spec.

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::resource::v1::AllocationResult;
use tokio::task::spawn_blocking;

use super::{Preparer, refusal, terms};
use crate::engine::cdi::Spec;
use polydra_ledger::{HolderKind, Record, Staged};

/// What the grant was worked out from is no longer in the ledger.
#[derive(Debug, thiserror::Error)]
#[error("the claim's record changed meanwhile")]
pub struct RecordChanged;

#[derive(Clone, Default)]
struct Conditions {
    /// A reason to refuse a holder that does not have all this already.
    unless_held: Option<String>,
    /// The record that this one is to replace. Without the kubelet's word, a claim that has been
    /// released or prepared anew since then must be left as it is.
    replaces: Option<Record>,
}

impl Preparer {
    /// Returns the claim's record, and the CDI IDs of each of its grants. `replaces` is `None` when
    /// the kubelet asks.
    pub(super) async fn grant(
        &self,
        mut record: Record,
        allocation: &AllocationResult,
        replaces: Option<&Record>,
    ) -> Result<(Record, Vec<Vec<String>>)> {
        let earlier = self.ledger.stored(&record.uid);
        terms::inherit(&mut record, earlier.as_ref());
        let conditions = Conditions {
            unless_held: refusal::find(&record, allocation, &self.sources, self.builder.families()),
            replaces: replaces.cloned(),
        };
        if !self.arranger.devices_of(&record).is_empty() {
            // The ledger comes before the hardware, so that a crash leaves nothing without an owner.
            self.store(self.stage(record.clone()).await?, None, conditions.clone()).await?;
            self.arrange_for(&record).await?;
        }
        let inventory = match replaces {
            Some(held) if held.covers(&record) => self.sources.inventory.borrow().for_holders(),
            _ => self.sources.inventory.borrow().clone(),
        };
        let (staged, built) =
            tokio::join!(biased; self.stage(record.clone()), self.build(&record, inventory));
        let ((spec, ids), staged) = (built?, staged?);
        spec.check_hook()?;
        self.store(staged, Some(spec), conditions).await?;
        self.statuses.prepared(record.clone());
        Ok((record, ids))
    }

    /// `unless_held` is a reason to refuse a holder that does not have all this already.
    pub async fn commit(
        &self,
        record: Record,
        spec: Spec,
        unless_held: Option<String>,
    ) -> Result<()> {
        let conditions = Conditions { unless_held, ..Conditions::default() };
        self.store(self.stage(record).await?, Some(spec), conditions).await
    }

    async fn stage(&self, record: Record) -> Result<Staged> {
        let ledger = self.ledger.clone();
        Ok(spawn_blocking(move || ledger.stage(record)).await??)
    }

    async fn store(
        &self,
        staged: Staged,
        spec: Option<Spec>,
        conditions: Conditions,
    ) -> Result<()> {
        let inventory = self.sources.inventory.borrow().clone();
        self.locked(move |locked| {
            conditions.check(staged.record(), locked.records().get(&staged.record().uid))?;
            let slots_of = |name: &str| Some(inventory.find(name)?.slots.clone());
            Ok(locked.commit(staged, spec.as_ref().map(|spec| spec as _), &slots_of)?)
        })
        .await
    }
}

impl Conditions {
    /// `current` is the holder's record, as read under the ledger's lock.
    fn check(self, wanted: &Record, current: Option<&Record>) -> Result<()> {
        if let Some(replaced) = &self.replaces {
            let expected = [replaced.allocation(), wanted.allocation()];
            let is_expected = current.is_some_and(|record| expected.contains(&record.allocation()));
            ensure!(is_expected, RecordChanged);
        }
        // The record that it inherited from was read without the lock.
        if current.is_some() && HolderKind::of(&wanted.uid) == HolderKind::Claim {
            let mut heir = wanted.clone();
            terms::inherit(&mut heir, current);
            ensure!(heir == *wanted, RecordChanged);
        }
        match self.unless_held {
            Some(refusal) if !current.is_some_and(|record| record.covers(wanted)) => {
                Err(anyhow!(refusal))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use polydra_model::Share;

    use super::*;
    use polydra_ledger::Grant;

    fn replica_of(device: &str, total: u64) -> Record {
        let share = Share { total, ..Share::of_replica(0, 1) };
        let grant = Grant { device: device.into(), share: Some(share), ..Grant::default() };
        Record::new("uid", "team", "claim", vec![grant])
    }

    #[test]
    fn a_share_that_was_sized_without_the_claims_record_is_not_stored() {
        let (stored, resized) = (replica_of("gpu-1", 4), replica_of("gpu-1", 8));
        let error = Conditions::default().check(&resized, Some(&stored)).unwrap_err();
        assert!(error.is::<RecordChanged>());
        Conditions::default().check(&stored, Some(&stored)).unwrap();
        Conditions::default().check(&resized, None).unwrap();
    }

    #[test]
    fn the_agents_own_grant_does_not_undo_a_release_or_a_later_prepare() {
        let (held, later) = (replica_of("gpu-1", 4), replica_of("gpu-2", 4));
        let replacing = || Conditions { replaces: Some(held.clone()), unless_held: None };
        replacing().check(&held, Some(&held)).unwrap();
        for current in [None, Some(&later)] {
            assert!(replacing().check(&held, current).unwrap_err().is::<RecordChanged>());
        }
    }
}
