//! Decides which of a holder's devices come with [RDMA NICs](crate::engine::nics).

use std::collections::BTreeSet;
use std::time::Duration;

use polydra_config::ServeRdma;
use polydra_ledger::{Grant, Record};
use tokio::time::timeout;

use super::engine::Engine;
use crate::engine::claim::{self, AllocatedClaim};
use crate::engine::nics::{self, NicError};
use crate::state::tasks::blocking;

const DISCOVERY_DEADLINE: Duration = Duration::from_secs(10);

impl Engine {
    /// Adds the NICs to a claim's new record. A claim that holds its devices already cannot fail
    /// here, since its pod must be able to start again. It inherits the NICs that it has.
    pub(super) async fn with_nics(
        &self,
        claim: &AllocatedClaim<'_>,
        mut record: Record,
    ) -> Result<Record, NicError> {
        let Err(error) = self.choose_nics(claim, &mut record).await else { return Ok(record) };
        let (ledger, uid) = (self.ledger.clone(), record.uid.clone());
        let stored = blocking(move || ledger.stored(&uid)).await;
        let is_held = stored.is_some_and(|held| !held.requests_unknown && held.covers(&record));
        if is_held { Ok(record) } else { Err(error) }
    }

    async fn choose_nics(
        &self,
        claim: &AllocatedClaim<'_>,
        record: &mut Record,
    ) -> Result<(), NicError> {
        let serve = self.sources.config.borrow().node.serve_rdma;
        if !serve.is_on() {
            let is_required = record.holding().any(|grant| grant.config.rdma);
            return if is_required { Err(NicError::NotServed) } else { Ok(()) };
        }
        let is_for_all = serve == ServeRdma::Always;
        let requests = match is_for_all {
            true => BTreeSet::new(),
            false => claim::requests_for_rdma(&claim.api, &claim.object)
                .await
                .map_err(NicError::Class)?,
        };
        let asks = move |grant: &Grant| {
            is_for_all || grant.config.rdma || requests.contains(&grant.request)
        };
        if !record.holding().any(&asks) {
            return Ok(());
        }
        // A declared NIC is known only once its own family has been discovered.
        let mut inventory = self.sources.inventory.clone();
        drop(
            timeout(DISCOVERY_DEADLINE, inventory.wait_for(|all| all.undecided().is_empty())).await,
        );
        let (others, inventory) =
            (self.other_drivers().await?, self.sources.inventory.borrow().for_holders());
        let (host, mut chosen) = (self.host.clone(), record.clone());
        let assign =
            move || nics::assign(&host, &inventory, &others, &mut chosen, asks).map(|()| chosen);
        *record = blocking(assign).await?;
        Ok(())
    }
}
