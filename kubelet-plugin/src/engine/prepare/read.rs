//! Reads a claim from the API server, and makes a record of what it is allocated.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::resource::v1::AllocationResult;
use polydra_proto::dra::v1 as dra;
use tokio::time::timeout;

use super::{Preparer, STEP_DEADLINE, is_undecided, terms};
use crate::engine::claim;
use crate::state::inventory::Inventory;
use polydra_ledger::{HolderKind, Record, is_uid};

/// The API server has answered, and the claim has no devices.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotAllocated(String);

pub struct AllocatedClaim {
    pub id: dra::Claim,
    pub allocation: AllocationResult,
    /// The UIDs of the pods that it is reserved for.
    pub pods: Vec<String>,
    pod_claim_name: Option<String>,
}

impl Preparer {
    pub(super) async fn fetch_claim(&self, id: &dra::Claim) -> Result<AllocatedClaim> {
        let dra::Claim { namespace, name, uid } = id;
        ensure!(
            is_uid(uid) && HolderKind::of(uid) == HolderKind::Claim,
            "{uid:?} is not a claim UID"
        );
        let is_name = |text: &str| {
            !text.is_empty()
                && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
        };
        ensure!(
            is_name(namespace) && is_name(name),
            "{namespace:?} and {name:?} do not name a claim"
        );
        let api = self.dra.borrow().clone().map_err(|cause| anyhow!(cause))?.api;
        let claim = timeout(STEP_DEADLINE, api.claim(namespace, name))
            .await
            .context("the API server did not answer")?;
        let not_allocated = |how: &str| NotAllocated(format!("claim {namespace}/{name} {how}"));
        let claim = claim
            .context("cannot read the claim")?
            .ok_or_else(|| not_allocated("no longer exists"))?;
        ensure!(
            claim.uid == *uid,
            not_allocated(&format!("has been replaced: its UID is {}, not {uid}", claim.uid))
        );
        Ok(AllocatedClaim {
            id: id.clone(),
            allocation: claim.allocation.ok_or_else(|| not_allocated("is not allocated"))?,
            pods: claim.pods,
            pod_claim_name: claim.pod_claim_name,
        })
    }

    pub(super) async fn record_of(&self, claim: &AllocatedClaim) -> Result<Record> {
        let dra::Claim { namespace, name, uid } = &claim.id;
        let (node, families) =
            (self.sources.node.borrow().owner.name.clone(), self.builder.families());
        let grants = claim::grants(&claim.allocation, &node, families)?;
        let mut record = Record {
            pod_claim_name: claim.pod_claim_name.clone(),
            with_metadata: self.device_metadata,
            pods: Some(claim.pods.clone()),
            ..Record::new(uid, namespace, name, grants)
        };
        let inventory = self.decided_inventory(&record).await;
        terms::settle(&mut record, &inventory, families);
        Ok(record)
    }

    /// After a reboot the kubelet may call before the first discovery has ended.
    async fn decided_inventory(&self, record: &Record) -> Inventory {
        let mut inventory = self.sources.inventory.clone();
        drop(
            timeout(
                STEP_DEADLINE,
                inventory.wait_for(|inventory| !is_undecided(inventory, record)),
            )
            .await,
        );
        inventory.borrow().clone()
    }
}
