//! Gives a claim its devices when the kubelet asks.

use polydra_ledger::{Grant, LedgerError, Record};

use super::budget::within_budget;
use super::engine::Engine;
use super::grant::Granted;
use crate::engine::claim::{self, Allocation, ClaimRef};
use crate::engine::error::{EngineError, Result};

/// One device of a prepared claim.
pub struct PreparedDevice {
    pub grant: Grant,
    /// The qualified CDI names that the kubelet must pass to the runtime for it.
    pub cdi_ids: Vec<String>,
}

impl Engine {
    /// Gives a claim the devices that it is allocated on this node. The grant is durable when this
    /// returns. A repeated call checks the host again, and repairs what it finds.
    pub async fn prepare(&self, claim: ClaimRef<'_>) -> Result<Vec<PreparedDevice>> {
        within_budget(async {
            // The runtime is checked while the API server answers.
            let (claim, runtime) =
                tokio::join!(biased; claim::fetch(&self.dra, claim), self.require_cdi());
            runtime?;
            let claim = claim?;
            let wanted = self.record_of(&claim).await?;
            if wanted.grants.is_empty() {
                return Ok(Vec::new());
            }
            let Granted { record, cdi_ids } =
                self.grant_or_retry(wanted, &claim.allocation).await?;
            let devices = record.grants.into_iter().zip(cdi_ids);
            Ok(devices.map(|(grant, cdi_ids)| PreparedDevice { grant, cdi_ids }).collect())
        })
        .await
    }

    /// Tries once more if the first attempt lost a race, or met a holder that was out of date.
    async fn grant_or_retry(&self, wanted: Record, allocation: &Allocation) -> Result<Granted> {
        let granted = self.grant(wanted.clone(), allocation, None).await;
        let may_succeed_now = match &granted {
            Err(EngineError::RecordChanged) => true,
            Err(EngineError::Ledger(LedgerError::Conflict(_))) => {
                self.update_holders_in_the_way(&wanted).await
            }
            _ => false,
        };
        if may_succeed_now { self.grant(wanted, allocation, None).await } else { granted }
    }
}
