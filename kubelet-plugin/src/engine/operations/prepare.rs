//! Gives a claim its devices when the kubelet asks.

use polydra_ledger::{Grant, LedgerError, Record};

use super::budget::within_budget;
use super::engine::Engine;
use super::grant::Granted;
use crate::engine::claim::{self, AllocatedClaim, Allocation, ClaimRef};
use crate::engine::error::{EngineError, Result};
use crate::state::tasks::blocking;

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
            self.check_peers(&claim, &wanted).await?;
            let Granted { record, cdi_ids } =
                self.grant_or_retry(wanted, &claim.allocation).await?;
            let devices = record.grants.into_iter().zip(cdi_ids);
            Ok(devices.map(|(grant, cdi_ids)| PreparedDevice { grant, cdi_ids }).collect())
        })
        .await
    }

    /// A claim that holds its devices already passes, since its pod must be able to start again.
    async fn check_peers(&self, claim: &AllocatedClaim<'_>, wanted: &Record) -> Result<()> {
        let checked = claim::check_peers(&claim.api, &claim.object, self.builder.families());
        let Err(error) = checked.await else { return Ok(()) };
        let (ledger, uid) = (self.ledger.clone(), wanted.uid.clone());
        let stored = blocking(move || ledger.stored(&uid)).await;
        if stored.is_some_and(|held| held.covers(wanted)) { Ok(()) } else { Err(error.into()) }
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
