//! Keeps a record in step with a claim whose allocation has changed behind the kubelet's back.
//!
//! A pod that is deleted by force frees its claim while its containers still run. The kubelet
//! counts that claim as prepared until the last pod that names it has ended, so a second pod can
//! keep it so through a new allocation, and we are asked neither to release nor to prepare it.
//!
//! ```text
//! granted ─► withdrawn: no spec, the old devices still held ─► granted, under the old CDI names
//!                            └─► each old device is freed once no container has it
//! ```

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use polydra_model::physical_name;
use polydra_proto::dra::v1 as dra;
use tokio::time::timeout;

use super::read::NotAllocated;
use super::{Preparer, STEP_DEADLINE};
use crate::engine::cdi::env;
use crate::engine::claim;
use crate::engine::runtime::containers::{Containers, Sandbox};
use polydra_ledger::cdi_name;
use polydra_ledger::{HolderKind, Record};

/// Why a claim is stuck whose new devices the kubelet's CDI names cannot stand for, and the cure.
pub const NAMES_DO_NOT_FIT: &str = "the kubelet remembers another number or kind of devices for \
                                    it; delete all of its pods, and make them again once they \
                                    have ended";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The record has just the devices that its claim is allocated.
    Current,
    /// It had others, or did not know all about them.
    Outdated,
}

impl Preparer {
    /// Compares a record with its claim, and mends it. `pod` is one that the kubelet is starting
    /// with the claim, which a reservation for a whole group does not name.
    pub(super) async fn follow_claim(
        &self,
        record: &Record,
        pod: Option<&str>,
    ) -> Result<Standing> {
        let Record { namespace, name, uid, .. } = record.clone();
        let claim = match self.fetch_claim(&dra::Claim { namespace, name, uid }).await {
            Err(error) if error.is::<NotAllocated>() => None,
            fetched => Some(fetched?),
        };
        let node = self.sources.node.borrow().owner.name.clone();
        let allocated = claim.as_ref().map(|claim| claim::allocated(&claim.allocation, &node));
        let Some((claim, allocated)) = claim.zip(allocated).filter(|(_, all)| !all.is_empty())
        else {
            self.withdraw(record).await?;
            return Ok(Standing::Outdated);
        };
        if allocated == record.allocation() && !record.requests_unknown {
            // A new allocation of the same shares has new IDs, which the claim's status must name.
            let share_ids = record.grants.iter().filter_map(|grant| grant.share_id.as_ref());
            if BTreeSet::from_iter(share_ids) != claim::share_ids(&claim.allocation) {
                self.grant(self.record_of(&claim).await?, &claim.allocation, Some(record)).await?;
                return Ok(Standing::Current);
            }
            let pods: BTreeSet<_> = claim.pods.into_iter().chain(pod.map(Into::into)).collect();
            let with_pods = Record { pods: Some(Vec::from_iter(pods)), ..record.clone() };
            // The list only saves the hook a question, so a full disk need not stop a pod.
            if let Err(error) = self.amend(record, with_pods).await {
                tracing::warn!(uid = record.uid, "cannot store the claim's pods: {error:#}");
            }
            return Ok(Standing::Current);
        }
        // A rebuilt record knows its devices, but not their requests.
        let is_granted =
            |device: &String| record.grants.iter().any(|grant| grant.allocated_name() == *device);
        if record.requests_unknown && allocated.iter().all(|result| is_granted(&result.device)) {
            self.grant(self.record_of(&claim).await?, &claim.allocation, Some(record)).await?;
            return Ok(Standing::Outdated);
        }

        let withdrawn = self.withdraw(record).await?;
        let wanted = self.record_of(&claim).await?;
        ensure!(
            cdi_name::reused(&wanted.uid, &wanted.grants, &withdrawn.first_grants).is_some(),
            NAMES_DO_NOT_FIT
        );
        let (granted, _) = self.grant(wanted, &claim.allocation, Some(&withdrawn)).await?;
        let devices = Vec::from_iter(granted.grants.iter().map(|grant| &grant.device));
        tracing::info!(
            uid = record.uid,
            ?devices,
            "gave the claim the devices of its new allocation"
        );
        Ok(Standing::Outdated)
    }

    /// Follows the claims that hold what another was refused, since the scheduler takes those devices
    /// for free. Returns whether any was out of date.
    pub(super) async fn follow_holders(&self, refused: &Record) -> bool {
        let wanted: BTreeSet<_> = refused.held().map(|device| physical_name(device)).collect();
        let mut holders = Vec::from_iter(self.records().await.unwrap_or_default().into_values());
        holders.retain(|holder| {
            holder.uid != refused.uid
                && HolderKind::of(&holder.uid) == HolderKind::Claim
                && holder.held().any(|device| wanted.contains(physical_name(device)))
        });
        let follow = async |holder: Record| {
            let standing = self.follow_claim(&holder, None).await;
            let freed = self.free_former_devices(&holder.uid).await;
            for error in [standing.as_ref().err(), freed.as_ref().err()].into_iter().flatten() {
                tracing::warn!(uid = holder.uid, "cannot bring a holder up to date: {error:#}");
            }
            freed.unwrap_or(false)
        };
        join_all(holders.into_iter().map(follow)).await.contains(&true)
    }

    /// Frees those devices of a claim's earlier allocations that no container has. Returns whether
    /// there were any.
    pub(super) async fn free_former_devices(&self, uid: &str) -> Result<bool> {
        let records = self.records().await?;
        let Some(record) = records.get(uid).filter(|record| !record.held_without_grant.is_empty())
        else {
            return Ok(false);
        };
        let list = async { Containers::default().list(self.runtime.connect().await?).await };
        let pods = timeout(STEP_DEADLINE, list).await.context("the runtime did not answer")??;
        let (in_use, unused): (Vec<_>, Vec<_>) = record
            .held_without_grant
            .iter()
            .cloned()
            .partition(|device| is_used(device, &pods, &records));
        let is_freed =
            self.amend(record, record.clone().with_former_devices(in_use, record)).await?;
        if is_freed {
            tracing::info!(uid, devices = ?unused, "freed the devices of an earlier allocation");
        }
        Ok(is_freed)
    }

    /// From now on no container can be made with the claim. Returns its record.
    async fn withdraw(&self, record: &Record) -> Result<Record> {
        if record.grants.is_empty() {
            return Ok(record.clone());
        }
        let withdrawn = Record {
            grants: Vec::new(),
            first_grants: record.known_to_kubelet().to_vec(),
            pods: Some(Vec::new()),
            requests_unknown: false,
            ..record.clone()
        };
        let withdrawn = withdrawn.with_former_devices(record.held().cloned(), record);
        ensure!(self.amend(record, withdrawn.clone()).await?, super::grant::RecordChanged);
        tracing::warn!(
            uid = record.uid,
            "withdrew the claim's CDI spec, since it is no longer allocated those devices"
        );
        Ok(withdrawn)
    }

    async fn amend(&self, old: &Record, new: Record) -> Result<bool> {
        let old = old.clone();
        self.locked(move |locked| Ok(locked.amend(&old, new)?)).await
    }
}

/// Whether a container has the device, other than by a claim that is granted it now.
fn is_used(
    device: &str,
    pods: &BTreeMap<String, Sandbox>,
    records: &BTreeMap<String, Record>,
) -> bool {
    let granted =
        records.values().filter(|record| record.grants.iter().any(|grant| grant.device == device));
    let entitled: BTreeSet<_> = granted.flat_map(|record| record.pods.iter().flatten()).collect();
    let variable = env::device_variable(device);
    let others = pods.iter().filter(|(uid, _)| !entitled.contains(uid));
    others
        .flat_map(|(_, pod)| &pod.containers)
        .any(|container| container.env.contains_key(&variable))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::runtime::containers::Container;
    use polydra_ledger::Grant;

    #[test]
    fn a_monitor_or_another_share_does_not_keep_a_former_device_in_use() {
        let pod = |uid: &str, device| {
            let env = [(env::device_variable(device), String::new())].into();
            let containers = vec![Container { env, ..Container::default() }];
            (uid.to_owned(), Sandbox { containers, ..Sandbox::default() })
        };
        let grant = Grant { device: "gpu-1".into(), admin_access: true, ..Grant::default() };
        let monitor = Record::new("claim", "", "", vec![grant]);
        let records = [("claim".into(), Record { pods: Some(vec!["monitor".into()]), ..monitor })];
        let (records, mut pods) =
            (records.into(), BTreeMap::from([pod("monitor", "gpu-1"), pod("moved", "gpu-2")]));
        assert!(!is_used("gpu-1", &pods, &records));
        pods.extend([pod("deleted", "gpu-1")]);
        assert!(is_used("gpu-1", &pods, &records));
    }
}
