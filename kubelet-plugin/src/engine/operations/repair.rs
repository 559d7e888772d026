//! Keeps every holder's CDI spec true between prepares.
//!
//! The kubelet does not prepare a claim again when a container restarts. By then the spec may be
//! gone, or name the files of a driver that has been replaced.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use polydra_ledger::{HolderKind, LedgerError, Locked, Record, cdi_name};
use polydra_model::{Problem, bounded};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::engine::{Engine, is_undecided};
use crate::engine::cdi::{BuildError, BuiltSpec, SpecDir};
use crate::engine::error::{EngineError, Result};
use crate::state::checks::Check;
use crate::state::inventory::{Inventory, ProblemSource};
use crate::state::leader::Leader;
use crate::state::tasks::blocking;

const INTERVAL: Duration = Duration::from_secs(15);
const BETWEEN_FULL_SWEEPS: Duration = Duration::from_secs(300);

/// Why a holder's spec has to be removed.
#[derive(Debug, thiserror::Error)]
enum Unrepairable {
    #[error(transparent)]
    Build(#[from] BuildError),
    #[error("its device nodes have changed and its claim cannot be read")]
    NodesChanged,
    #[error("its spec cannot be read, and nor can its claim: {0}")]
    Unreadable(std::io::Error),
}

impl Engine {
    /// Repairs every holder at intervals and whenever the inventory changes, and reports what it
    /// cannot repair among the inventory's problems. Only the leader does so.
    pub async fn keep_repaired(
        self: Arc<Self>,
        inventory: watch::Sender<Inventory>,
        leader: Leader,
    ) -> anyhow::Result<()> {
        leader.elected().await;
        // An agent that the kubelet does not call may be looking at the wrong ledger.
        self.checks.passing(&[Check::Registration]).await;
        let mut changes = self.sources.inventory.clone();
        let mut next_full_sweep = Instant::now();
        loop {
            changes.mark_unchanged();
            let is_full_sweep = next_full_sweep <= Instant::now();
            if is_full_sweep {
                next_full_sweep = Instant::now() + BETWEEN_FULL_SWEEPS;
            }
            // A ledger that cannot be read shows in its readiness check, and nothing is repaired.
            let records = self.sweep(is_full_sweep).await.unwrap_or_default();
            let repairs = records.values().map(|record| self.repair(record.clone()));
            let stranded = join_all(Vec::from_iter(repairs)).await;
            let damage = self.damage(&records).await;
            let problems = Vec::from_iter(stranded.into_iter().flatten().chain(damage));
            inventory.send_if_modified(|inventory| {
                inventory.set_problems(ProblemSource::Ledger, &problems)
            });
            if let Ok(changed) = timeout(INTERVAL, changes.changed()).await {
                changed?;
            }
        }
    }

    /// Removes the files that are no longer needed, and returns the records.
    async fn sweep(&self, is_full: bool) -> Result<BTreeMap<String, Record>, LedgerError> {
        let (builder, specs) = (self.builder.clone(), self.specs.clone());
        let sweep = self.ledger.locked(move |locked| {
            locked.sweep_specs();
            if is_full {
                locked.sweep_old_files(SystemTime::now());
                builder.remove_unused_hooks(specs.dir());
            }
            Ok(locked.records().clone())
        });
        sweep.await
    }

    /// A damaged record is a problem of the node for as long as its holder lasts.
    async fn damage(&self, records: &BTreeMap<String, Record>) -> Vec<Problem> {
        let ledger = self.ledger.clone();
        let damaged = blocking(move || ledger.damaged_files()).await;
        let problem = |(uid, file): (String, PathBuf)| {
            let message = format!(
                "the ledger's record {uid} was damaged and has been rebuilt; check the disk, and \
                 see {}",
                file.display()
            );
            problem_of(records.get(&uid)?, &message)
        };
        damaged.into_iter().filter_map(problem).collect()
    }

    /// Returns a problem if the holder is a claim that has been allocated anew, and cannot have its
    /// new devices.
    async fn repair(&self, mut record: Record) -> Option<Problem> {
        if record.kind() == HolderKind::Pod
            || is_undecided(&self.sources.inventory.borrow(), &record)
        {
            return None;
        }
        let (uid, mut failure) = (record.uid.clone(), None);
        if record.awaits_kubelet {
            if let Err(error) = self.release_if_abandoned(&record).await {
                tracing::warn!(uid, "cannot tell whether its partitions are still wanted: {error}");
            }
            return None;
        }
        // A claim is read again if it has been withdrawn, or if its pods are unknown, as they are
        // in a rebuilt record.
        if record.is_claim() && (record.pods.is_none() || record.grants.is_empty()) {
            failure = self.update_from_claim(&record, None).await.err();
            let ledger = self.ledger.clone();
            record = blocking(move || ledger.stored(&record.uid).unwrap_or(record)).await;
            if let Some(error) = &failure {
                tracing::warn!(uid, "cannot bring the claim's record up to date: {error}");
            }
        }
        let stranded = stranded(&record, failure);
        if !record.former_devices().is_empty()
            && let Err(error) = self.free_former_devices(&uid).await
        {
            tracing::warn!(uid, "cannot tell whether its earlier devices are in use: {error}");
        }
        if let Err(error) = self.repair_spec(record).await {
            tracing::error!(uid, "cannot repair the claim's CDI spec: {error}");
        }
        stranded
    }

    /// Builds the holder's spec again, and writes it if it has changed.
    pub(super) async fn repair_spec(&self, record: Record) -> Result<()> {
        let inventory = self.sources.inventory.borrow().for_holders();
        if record.grants.is_empty() || is_undecided(&inventory, &record) {
            return Ok(());
        }
        self.claim_statuses.still_held(&record);
        let mut built = self.build(&record, inventory.clone()).await;
        // A failed build need not mean that the partition is lost: the claim's prepare may be
        // making it at this moment, and the set-up then waits for that.
        if self.partitions.may_need_repair(&record, built.is_err()).await
            && self.partitions.set_up(&record).await.is_ok()
        {
            built = self.build(&record, inventory).await;
        }
        let specs = self.specs.clone();
        Ok(self.ledger.locked(move |locked| replace_spec(&locked, &specs, &record, built)).await?)
    }
}

/// A spec that can no longer be built is removed, because after a driver reload its device nodes
/// may be another tenant's.
fn replace_spec(
    locked: &Locked,
    specs: &SpecDir,
    record: &Record,
    built: Result<BuiltSpec, BuildError>,
) -> Result<(), LedgerError> {
    let uid = &record.uid;
    let spec = match built {
        Err(error) => Err(error.into()),
        // Without the claim's config, its spec can be checked but not written anew.
        Ok(built) if record.requests_unknown => match specs.has_nodes_of(uid, &built.spec) {
            Ok(true) => return Ok(()),
            Ok(false) => Err(Unrepairable::NodesChanged),
            Err(error) => Err(Unrepairable::Unreadable(error)),
        },
        Ok(built) => Ok(built.spec),
    };
    if locked.set_spec(record, spec.as_ref().ok().map(|spec| spec as _))? {
        match spec {
            Ok(_) => tracing::info!(uid, "rewrote the claim's CDI spec"),
            Err(cause) => tracing::warn!(
                uid,
                cause = cause.to_string(),
                "withdrew the claim's CDI spec, so its containers cannot restart"
            ),
        }
    }
    Ok(())
}

/// The problem of a claim whose pods cannot start after a new allocation. `failure` is why its
/// record could not be brought up to date just now.
fn stranded(record: &Record, failure: Option<EngineError>) -> Option<Problem> {
    let Record { uid, namespace, name, grants, first_grants, .. } = record;
    let cause = if grants.is_empty() {
        failure?
    } else {
        // A restarted kubelet prepares the new devices, and passes their names beside the old ones.
        let has_moved = !record.requests_unknown && !first_grants.is_empty();
        (has_moved && cdi_name::reused(uid, grants, first_grants).is_none())
            .then_some(EngineError::NamesDoNotFit)?
    };
    let message = format!(
        "claim {namespace}/{name} has been allocated anew, and its pods cannot start: {cause}"
    );
    problem_of(record, &message)
}

/// A problem that is shown with the record's first device. `None` if it has no device.
fn problem_of(record: &Record, message: &str) -> Option<Problem> {
    let granted = record.grants.iter().chain(&record.first_grants).map(|grant| &grant.device);
    let device = granted.chain(&record.held_without_grant).next()?;
    Some(Problem { device: Some(device.clone()), message: bounded::message(message) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use polydra_ledger::Grant;

    #[test]
    fn a_claim_stays_stranded_after_a_prepare_under_names_that_the_kubelet_adds_to_its_old_ones() {
        let moved_to = |devices: &[&str]| {
            let grant = |device: &&str| Grant { device: (*device).into(), ..Grant::default() };
            let record = Record::new("uid", "team", "claim", devices.iter().map(grant).collect());
            stranded(&Record { first_grants: vec![grant(&"gpu-1")], ..record }, None)
        };
        assert!(moved_to(&["gpu-2", "gpu-3"]).unwrap().message.contains("delete all of its pods"));
        assert_eq!([moved_to(&["gpu-2"]), moved_to(&[])], [None, None]);
    }
}
