//! Gives a holder its devices: first in the ledger, then in the hardware, then in its CDI spec.

use std::time::Duration;

use polydra_ledger::{Record, Slots, Staged};
use polydra_model::channels::Daemon;
use tokio::time::timeout;

use super::engine::{Engine, is_undecided};
use crate::engine::cdi::{BuiltSpec, Spec};
use crate::engine::claim::{self, AllocatedClaim, Allocation, ClaimRef, Refusal, ShareRefusal};
use crate::engine::clearing::Cleared;
use crate::engine::error::{EngineError, Result};
use crate::state::tasks::blocking;

const FIRST_DISCOVERY_DEADLINE: Duration = Duration::from_secs(10);

pub struct Granted {
    pub record: Record,
    /// The qualified CDI names of each of the record's grants.
    pub cdi_ids: Vec<Vec<String>>,
}

/// What must hold, under the ledger's lock, for a record to be committed.
#[derive(Clone, Default)]
struct Preconditions {
    /// This refusal applies unless the holder already has all that it asks for.
    refusal: Option<Refusal>,
    /// The record that the new one is to replace, when the agent acts without the kubelet's asking.
    /// A claim that has been released or prepared anew since then must be left as it is.
    replaces: Option<Record>,
    /// The holder's hardware has been set up under a reservation, which must still be there. If
    /// that was lost meanwhile, the hardware may have been put back.
    is_reserved: bool,
}

impl Engine {
    /// Sets up the hardware of an `Allocate` response, and builds its spec. Nothing is stored until
    /// [`grant_response`](Self::grant_response).
    pub async fn set_up_response(&self, record: &Record) -> Result<BuiltSpec> {
        self.clearer.clear_for(record).await?;
        self.partitions.set_up(record).await?;
        let inventory = self.sources.inventory.borrow().clone();
        Ok(self.build(record, inventory).await?)
    }

    /// Durably stores the record of an `Allocate` response and writes its spec, unless a claim
    /// holds one of its devices.
    pub async fn grant_response(&self, record: Record, spec: Spec) -> Result<()> {
        self.commit(self.stage(record).await?, Some(spec), Preconditions::default()).await
    }

    /// The record that a claim should have, given its allocation.
    pub(super) async fn record_of(&self, claim: &AllocatedClaim<'_>) -> Result<Record> {
        let (ClaimRef { namespace, name, uid }, families) =
            (claim.reference, self.builder.families());
        let grants = claim::allocation::grants(&claim.allocation, &self.node_name(), families)?;
        let mut record = Record {
            pod_claim_name: claim.pod_claim_name.clone(),
            with_metadata: self.device_metadata,
            pods: Some(claim.pods.clone()),
            device_classes: claim::device_classes(&claim.object, &self.node_name()),
            ..Record::new(uid, namespace, name, grants)
        };
        // After a reboot, the kubelet may call before the first discovery has ended.
        let mut inventory = self.sources.inventory.clone();
        let discovered = inventory.wait_for(|inventory| !is_undecided(inventory, &record));
        drop(timeout(FIRST_DISCOVERY_DEADLINE, discovered).await);
        claim::resolve_grants(&mut record.grants, &inventory.borrow(), families);
        let record = self.with_nics(claim, record).await?;
        Ok(self.with_channel(claim, record).await?)
    }

    /// Gives a claim the devices in `record`. `replaces` is `None` when the kubelet asks, and
    /// otherwise the record that the agent found out of date.
    pub(super) async fn grant(
        &self,
        mut record: Record,
        allocation: &Allocation,
        replaces: Option<&Record>,
    ) -> Result<Granted> {
        let (ledger, partitions) = (self.ledger.clone(), self.partitions.clone());
        let (record, needs_set_up, was_reserved) = blocking(move || {
            let earlier = ledger.stored(&record.uid);
            if let Some(earlier) = &earlier {
                claim::inherit(&mut record, earlier);
            }
            let needs_set_up = !partitions.devices_to_set_up(&record).is_empty();
            (record, needs_set_up, earlier.is_some_and(|earlier| earlier.awaits_kubelet))
        })
        .await;
        let families = self.builder.families();
        let mut refusal = claim::find_refusal(&record, allocation, &self.sources, families);
        if record.has_limits() && !self.limiter.is_heeded().await {
            refusal.get_or_insert(ShareRefusal::OlderLeader.into());
        }
        let preconditions =
            Preconditions { refusal, replaces: replaces.cloned(), is_reserved: false };
        self.check_host_daemon(&record).await?;
        let mut channels = record.grants.iter().filter_map(|grant| grant.channel.as_ref());
        let supervised = channels.find(|granted| granted.daemon == Daemon::Supervisor);
        let is_reserved = needs_set_up || supervised.is_some();
        if is_reserved {
            // The devices are reserved first, so that a crash leaves no change without an owner.
            self.commit(self.stage(record.clone()).await?, None, preconditions.clone()).await?;
        }
        if let Some(granted) = supervised {
            self.channel_daemon.await_ready(&granted.channel.fabric).await?;
        }
        if needs_set_up {
            // Finding a partition that was made earlier says nothing about making the next one.
            if was_reserved {
                self.partitions.set_up(&record).await?;
            } else {
                self.set_up_or_withhold(&record).await?;
            }
        }
        let inventory = match replaces {
            Some(held) if held.covers(&record) => self.sources.inventory.borrow().for_holders(),
            _ => self.sources.inventory.borrow().clone(),
        };
        let (staged, built) =
            tokio::join!(biased; self.stage(record.clone()), self.build(&record, inventory));
        let (BuiltSpec { spec, cdi_ids, hook_check }, staged) = (built?, staged?);
        hook_check?;
        let preconditions = Preconditions { is_reserved, ..preconditions };
        self.commit(staged, Some(spec), preconditions).await?;
        self.claim_statuses.prepared(record.clone());
        Ok(Granted { record, cdi_ids })
    }

    /// Stores a record that awaits the kubelet. It fails with [`EngineError::RecordChanged`] if the
    /// kubelet has the claim already.
    pub(super) async fn store_reservation(
        &self,
        record: &Record,
        allocation: &Allocation,
    ) -> Result<()> {
        let families = self.builder.families();
        let refusal = claim::find_refusal(record, allocation, &self.sources, families);
        let staged = self.stage(record.clone()).await?;
        self.commit(staged, None, Preconditions { refusal, ..Preconditions::default() }).await
    }

    async fn stage(&self, record: Record) -> Result<Staged> {
        let ledger = self.ledger.clone();
        Ok(blocking(move || ledger.stage(record)).await?)
    }

    async fn commit(
        &self,
        staged: Staged,
        spec: Option<Spec>,
        preconditions: Preconditions,
    ) -> Result<()> {
        // The devices of an `Allocate` response were cleared when it was set up.
        let cleared = if staged.record().is_claim() && preconditions.refusal.is_none() {
            self.clearer.clear_for(staged.record()).await?
        } else {
            Cleared::default()
        };
        let inventory = self.sources.inventory.borrow().clone();
        let resets = self.resets.clone();
        let commit = self.ledger.locked(move |locked| {
            // A reset begins under this same lock, and only if it finds no holder.
            if let Some(device) = resets.first_in_reset(staged.record().held()) {
                return Err(Refusal::InReset { device: device.clone() }.into());
            }
            preconditions.check(staged.record(), locked.records().get(&staged.record().uid))?;
            cleared.check(locked.records().values())?;
            let slots_of = |name: &str| {
                let if_gone = || inventory.is_passed_over(name).then(Slots::default);
                inventory.find(name).map(Slots::of).or_else(if_gone)
            };
            Ok(locked.commit(staged, spec.as_ref().map(|spec| spec as _), &slots_of)?)
        });
        commit.await
    }
}

impl Preconditions {
    /// `current` is the holder's record, as read under the ledger's lock.
    fn check(self, wanted: &Record, current: Option<&Record>) -> Result<()> {
        if self.is_reserved && !current.is_some_and(|record| record.covers(wanted)) {
            return Err(EngineError::RecordChanged);
        }
        if wanted.awaits_kubelet && current.is_some_and(|record| !record.awaits_kubelet) {
            return Err(EngineError::RecordChanged);
        }
        if let Some(replaced) = &self.replaces {
            let expected = [replaced.allocation(), wanted.allocation()];
            if !current.is_some_and(|record| expected.contains(&record.allocation())) {
                return Err(EngineError::RecordChanged);
            }
        }
        // `wanted` inherited from a record that was read without the lock, and may have changed.
        if let Some(current) = current.filter(|_| wanted.is_claim()) {
            let mut inherited = wanted.clone();
            claim::inherit(&mut inherited, current);
            if inherited != *wanted {
                return Err(EngineError::RecordChanged);
            }
        }
        match self.refusal {
            Some(refusal) if !current.is_some_and(|record| record.covers(wanted)) => {
                Err(refusal.into())
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use polydra_ledger::Grant;
    use polydra_model::Share;

    use super::*;

    fn replica_of(device: &str, total: u64) -> Record {
        let share = Share { total, ..Share::of_replica(0, 1) };
        let grant = Grant { device: device.into(), share: Some(share), ..Grant::default() };
        Record::new("uid", "team", "claim", vec![grant])
    }

    #[test]
    fn a_share_that_was_sized_without_the_claims_record_is_not_stored() {
        let (stored, resized) = (replica_of("gpu-1", 4), replica_of("gpu-1", 8));
        let outcome = Preconditions::default().check(&resized, Some(&stored));
        assert!(matches!(outcome, Err(EngineError::RecordChanged)));
        Preconditions::default().check(&stored, Some(&stored)).unwrap();
        Preconditions::default().check(&resized, None).unwrap();
    }

    #[test]
    fn a_spec_is_not_stored_for_hardware_whose_reservation_was_lost() {
        let (wanted, earlier) = (replica_of("gpu-1", 4), replica_of("gpu-2", 4));
        let reserved = || Preconditions { is_reserved: true, ..Default::default() };
        reserved().check(&wanted, Some(&wanted)).unwrap();
        let moved = Record { first_grants: earlier.grants.clone(), ..wanted.clone() };
        for (wanted, current) in [(&wanted, None), (&moved, Some(&earlier))] {
            assert!(matches!(reserved().check(wanted, current), Err(EngineError::RecordChanged)));
        }
    }

    #[test]
    fn the_agents_own_grant_does_not_undo_a_release_or_a_later_prepare() {
        let (held, later) = (replica_of("gpu-1", 4), replica_of("gpu-2", 4));
        let replacing = || Preconditions { replaces: Some(held.clone()), ..Default::default() };
        replacing().check(&held, Some(&held)).unwrap();
        for current in [None, Some(&later)] {
            assert!(matches!(replacing().check(&held, current), Err(EngineError::RecordChanged)));
        }
    }

    #[test]
    fn a_refusal_spares_only_a_claim_that_has_the_device_already() {
        let (held, other) = (replica_of("gpu-1", 4), replica_of("gpu-2", 4));
        let refusal = Some(Refusal::Excluded { device: "gpu-1".into() });
        let refusing = || Preconditions { refusal: refusal.clone(), ..Default::default() };
        refusing().check(&held, Some(&held)).unwrap();
        assert!(matches!(refusing().check(&held, None), Err(EngineError::Refused(_))));
        let moved = Record { first_grants: other.grants.clone(), ..held };
        assert!(matches!(refusing().check(&moved, Some(&other)), Err(EngineError::Refused(_))));
    }
}
