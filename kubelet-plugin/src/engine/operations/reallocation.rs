//! Keeps a record in step with a claim whose allocation has changed without the kubelet's noticing.
//!
//! A pod that is deleted by force frees its claim while its containers still run. The kubelet
//! counts that claim as prepared until the last pod that names it has ended. So a second pod can
//! keep it prepared through a new allocation, and we are asked neither to release nor to prepare
//! the claim.
//!
//! ```text
//! granted ─► withdrawn: no spec, the old devices still held ─► granted, under the old CDI names
//!                            └─► each old device is freed once no container has it
//! ```

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use polydra_ledger::{Grant, Record, cdi_name};
use polydra_model::physical_name;

use super::engine::Engine;
use crate::engine::cdi::env;
use crate::engine::claim::{self, AllocatedClaim, FetchError, allocation};
use crate::engine::error::{EngineError, Result};
use crate::engine::runtime::containers::Sandbox;

/// How a record compared with its claim, before it was brought up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// The record had just the devices that its claim is allocated.
    Current,
    /// The record had other devices, or did not know their requests.
    Outdated,
}

impl Engine {
    /// Reads a record's claim, and brings the record up to date with it.
    ///
    /// `starting_pod` is the UID of a pod that the kubelet is starting with the claim. A claim that
    /// is reserved for a whole group of pods does not name it.
    pub(super) async fn update_from_claim(
        &self,
        record: &Record,
        starting_pod: Option<&str>,
    ) -> Result<Comparison> {
        let claim = match claim::fetch(&self.dra, record.into()).await {
            Err(FetchError::NoDevices { .. }) => None,
            fetched => Some(fetched?),
        };
        let node = self.node_name();
        let allocated = claim.as_ref().map(|claim| allocation::on_node(&claim.allocation, &node));
        let (Some(claim), Some(allocated)) = (claim, allocated.filter(|all| !all.is_empty()))
        else {
            self.withdraw(record).await?;
            return Ok(Comparison::Outdated);
        };
        if allocated == record.allocation() && !record.requests_unknown {
            self.update_details(record, claim, starting_pod).await?;
            return Ok(Comparison::Current);
        }
        let is_granted =
            |device: &String| record.grants.iter().any(|grant| grant.allocated_name() == *device);
        if record.requests_unknown && allocated.iter().all(|result| is_granted(&result.device)) {
            // The record was rebuilt with the right devices, and lacks only their requests.
            self.grant(self.record_of(&claim).await?, &claim.allocation, Some(record)).await?;
        } else {
            self.move_to_new_allocation(record, &claim).await?;
        }
        Ok(Comparison::Outdated)
    }

    /// Updates the share IDs, the pods and the classes of a record that has the right devices.
    async fn update_details(
        &self,
        record: &Record,
        claim: AllocatedClaim<'_>,
        starting_pod: Option<&str>,
    ) -> Result<()> {
        // A new allocation of the same shares has new IDs, which the claim's status must name.
        let share_ids = record.grants.iter().filter_map(|grant| grant.share_id.as_ref());
        if BTreeSet::from_iter(share_ids) != allocation::share_ids(&claim.allocation) {
            self.grant(self.record_of(&claim).await?, &claim.allocation, Some(record)).await?;
            return Ok(());
        }
        let device_classes = claim::device_classes(&claim.object, &self.node_name());
        let pods = BTreeSet::from_iter(claim.pods.into_iter().chain(starting_pod.map(Into::into)));
        let with_pods =
            Record { pods: Some(Vec::from_iter(pods)), device_classes, ..record.clone() };
        // The list only saves the hook a question, so a full disk need not stop a pod.
        if let Err(error) = self.amend(record, with_pods).await {
            tracing::warn!(uid = record.uid, "cannot store the claim's pods: {error}");
        }
        Ok(())
    }

    async fn move_to_new_allocation(
        &self,
        record: &Record,
        claim: &AllocatedClaim<'_>,
    ) -> Result<()> {
        let withdrawn = self.withdraw(record).await?;
        let wanted = self.record_of(claim).await?;
        if cdi_name::reused(&wanted.uid, &wanted.grants, &withdrawn.first_grants).is_none() {
            return Err(EngineError::NamesDoNotFit);
        }
        let granted = self.grant(wanted, &claim.allocation, Some(&withdrawn)).await?.record;
        let devices = Vec::from_iter(granted.grants.iter().map(|grant| &grant.device));
        let uid = &record.uid;
        tracing::info!(uid, ?devices, "gave the claim the devices of its new allocation");
        Ok(())
    }

    /// Brings up to date the claims that hold what another was refused. The scheduler took those
    /// devices for free, so their holders may have lost them. Returns whether any device was freed.
    pub(super) async fn update_holders_in_the_way(&self, refused: &Record) -> bool {
        let wanted: BTreeSet<_> = refused.held().map(|device| physical_name(device)).collect();
        // If the ledger cannot be read, the caller reports the conflict that it already has.
        let Ok(records) = self.ledger.records().await else { return false };
        let mut holders = Vec::from_iter(records.into_values());
        holders.retain(|holder| {
            holder.uid != refused.uid
                && holder.is_claim()
                && holder.held().any(|device| wanted.contains(physical_name(device)))
        });
        let update = async |holder: Record| {
            let (updated, freed) = if holder.awaits_kubelet {
                (Ok(()), self.release_if_abandoned(&holder).await)
            } else {
                let updated = self.update_from_claim(&holder, None).await.map(drop);
                (updated, self.free_former_devices(&holder.uid).await)
            };
            for error in [updated.as_ref().err(), freed.as_ref().err()].into_iter().flatten() {
                tracing::warn!(uid = holder.uid, "cannot bring a holder up to date: {error}");
            }
            freed.unwrap_or(false)
        };
        join_all(holders.into_iter().map(update)).await.contains(&true)
    }

    /// Frees those devices of a claim's earlier allocations that no container has. Returns whether
    /// there were any.
    pub(super) async fn free_former_devices(&self, uid: &str) -> Result<bool> {
        let records = self.ledger.records().await?;
        let Some(record) = records.get(uid).filter(|record| !record.former_devices().is_empty())
        else {
            return Ok(false);
        };
        let pods = self.runtime.pods().await?;
        let former = record.former_devices().iter().cloned();
        let (in_use, unused): (Vec<_>, Vec<_>) =
            former.partition(|device| is_used(device, &pods, &records));
        let is_freed =
            self.amend(record, record.clone().with_former_devices(in_use, record)).await?;
        if is_freed {
            tracing::info!(uid, devices = ?unused, "freed the devices of an earlier allocation");
        }
        Ok(is_freed)
    }

    /// Removes the claim's grants and its spec, so that no container can be made with it. It goes
    /// on holding the devices. Returns its new record.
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
        if !self.amend(record, withdrawn.clone()).await? {
            return Err(EngineError::RecordChanged);
        }
        tracing::warn!(
            uid = record.uid,
            "withdrew the claim's CDI spec, since it is no longer allocated those devices"
        );
        Ok(withdrawn)
    }

    async fn amend(&self, old: &Record, new: Record) -> Result<bool> {
        let old = old.clone();
        Ok(self.ledger.locked(move |locked| locked.amend(&old, new)).await?)
    }
}

/// Whether a container has the device, other than through a claim that is granted it now.
fn is_used(
    device: &str,
    pods: &BTreeMap<String, Sandbox>,
    records: &BTreeMap<String, Record>,
) -> bool {
    let is_of_device = |grant: &Grant| grant.device == device;
    let granted = records.values().filter(|record| record.grants.iter().any(is_of_device));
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
