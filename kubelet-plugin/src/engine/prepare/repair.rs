//! Keeps every held claim's spec true between prepares. The kubelet does not prepare again when a
//! container restarts, and by then the spec may be gone or name an old driver's files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures::future::join_all;
use polydra_model::{Problem, bounded};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::follow::NAMES_DO_NOT_FIT;
use super::{Preparer, is_undecided};
use crate::state::checks::Check;
use crate::state::inventory::{Inventory, ProblemSource};
use crate::state::leader::Leader;
use polydra_ledger::cdi_name;
use polydra_ledger::{HolderKind, Record};

const INTERVAL: Duration = Duration::from_secs(15);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(300);

impl Preparer {
    /// Keeps the readiness checks of the runtime and the ledger current.
    pub async fn keep_checked(self: Arc<Self>) -> Result<()> {
        loop {
            drop(self.note_runtime(self.runtime.check().await).await);
            self.checks.set(
                Check::Ledger,
                self.locked(|mut locked| Ok(locked.read_all()?))
                    .await
                    .map_err(|error| error.to_string()),
            );
            sleep(INTERVAL).await;
        }
    }

    pub async fn keep_repaired(
        self: Arc<Self>,
        remarks: watch::Sender<Inventory>,
        leader: Leader,
    ) -> Result<()> {
        // An agent that the kubelet does not call may be looking at the wrong ledger.
        leader.elected().await;
        self.checks.passing(&[Check::Registration]).await;
        let mut inventory = self.sources.inventory.clone();
        let mut next_sweep = Instant::now();
        loop {
            inventory.mark_unchanged();
            let is_due = next_sweep <= Instant::now();
            if is_due {
                next_sweep = Instant::now() + BETWEEN_SWEEPS;
            }
            let (builder, specs) = (self.builder.clone(), self.specs.clone());
            let records = self.locked(move |locked| {
                locked.sweep_specs();
                if is_due {
                    locked.sweep_old_files(SystemTime::now());
                    builder.remove_unused_hooks(specs.dir());
                }
                Ok(locked.records().clone())
            });
            let records: BTreeMap<_, _> = records.await.unwrap_or_default();
            let repairs = records.values().map(|record| self.repair(record.clone()));
            let stranded = join_all(Vec::from_iter(repairs)).await.into_iter().flatten();
            let problems = Vec::from_iter(stranded.chain(self.damage(&records)));
            remarks.send_if_modified(|inventory| {
                inventory.set_problems(ProblemSource::Ledger, &problems)
            });
            if let Ok(changed) = timeout(INTERVAL, inventory.changed()).await {
                changed?;
            }
        }
    }

    /// Damage is a problem of the node for as long as its record is held.
    fn damage(&self, records: &BTreeMap<String, Record>) -> Vec<Problem> {
        let problem = |(uid, file): (String, PathBuf)| {
            let what = format!(
                "was damaged and has been rebuilt; check the disk, and see {}",
                file.display()
            );
            problem_of(records.get(&uid)?, &format!("the ledger's record {uid} {what}"))
        };
        self.ledger.damaged_files().into_iter().filter_map(problem).collect()
    }

    /// Returns a problem if the claim has been allocated anew and cannot have its devices.
    async fn repair(&self, mut record: Record) -> Option<Problem> {
        let uid = record.uid.clone();
        if HolderKind::of(&uid) == HolderKind::Pod
            || is_undecided(&self.sources.inventory.borrow(), &record)
        {
            return None;
        }
        let mut failure = None;
        let is_claim = HolderKind::of(&uid) == HolderKind::Claim;
        // A rebuilt record knows no pods either.
        if is_claim && (record.pods.is_none() || record.grants.is_empty()) {
            let followed = self.follow_claim(&record, None).await;
            record = self.ledger.stored(&uid).unwrap_or(record);
            if let Err(error) = followed {
                tracing::warn!(uid, "cannot bring the claim's record up to date: {error:#}");
                failure = Some(format!("{error:#}"));
            }
        }
        let stranded = stranded(&record, failure);
        if is_claim
            && !record.held_without_grant.is_empty()
            && let Err(error) = self.free_former_devices(&uid).await
        {
            tracing::warn!(uid, "cannot tell whether its earlier devices are in use: {error:#}");
        }
        if let Err(error) = self.repair_spec(record).await {
            tracing::error!(uid, "cannot repair the claim's CDI spec: {error:#}");
        }
        stranded
    }

    /// A spec that can no longer be built is withdrawn: after a driver reload its device nodes may
    /// be another tenant's.
    pub(super) async fn repair_spec(&self, record: Record) -> Result<()> {
        let inventory = self.sources.inventory.borrow().for_holders();
        if record.grants.is_empty() || is_undecided(&inventory, &record) {
            return Ok(());
        }
        self.statuses.still_held(&record);
        let mut built = self.build(&record, inventory.clone()).await;
        // Its prepare may be making the device this moment.
        if (built.is_err() || self.arranger.lacks_settings(&record))
            && !self.arranger.devices_of(&record).is_empty()
            && self.arrange_for(&record).await.is_ok()
        {
            built = self.build(&record, inventory).await;
        }
        let specs = self.specs.clone();
        self.locked(move |locked| {
            let uid = &record.uid;
            // Without the claim's config, its spec can be checked but not written anew.
            let spec = match built {
                Ok((spec, _)) if !record.requests_unknown => Ok(spec),
                Ok((spec, _)) if specs.has_nodes_of(uid, &spec).unwrap_or(false) => return Ok(()),
                Ok(_) => Err("its device nodes have changed and its claim cannot be read".into()),
                Err(error) => Err(format!("{error:#}")),
            };
            match (locked.set_spec(&record, spec.as_ref().ok().map(|spec| spec as _))?, spec) {
                (false, _) => {}
                (true, Ok(_)) => tracing::info!(uid, "rewrote the claim's CDI spec"),
                (true, Err(cause)) => tracing::warn!(
                    uid,
                    cause,
                    "withdrew the claim's CDI spec, so its containers cannot restart"
                ),
            }
            Ok(())
        })
        .await
    }
}

/// `failure` is why the record could not be brought up to date just now.
fn stranded(record: &Record, failure: Option<String>) -> Option<Problem> {
    let Record { uid, namespace, name: claim, grants, first_grants, .. } = record;
    let cause = if grants.is_empty() {
        failure?
    } else {
        // A restarted kubelet prepares the new devices, and passes their names beside the old ones.
        let has_moved = !record.requests_unknown && !first_grants.is_empty();
        (has_moved && cdi_name::reused(uid, grants, first_grants).is_none())
            .then_some(NAMES_DO_NOT_FIT)?
            .into()
    };
    let what =
        format!("claim {namespace}/{claim} has been allocated anew, and its pods cannot start");
    problem_of(record, &format!("{what}: {cause}"))
}

/// It is shown with the record's first device.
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
