//! Keeps every held claim's spec true between prepares. The kubelet does not prepare again when a
//! container restarts, and by then the spec may be gone or name an old driver's files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures::future::join_all;
use polydra_proto::dra::v1 as dra;
use tokio::time::{Instant, sleep, timeout};

use super::{Preparer, is_undecided};
use crate::checks::Check;
use crate::lead::Lead;
use crate::ledger::{Kind, Record};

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

    pub async fn keep_repaired(self: Arc<Self>, lead: Lead) -> Result<()> {
        // An agent that the kubelet does not call may be looking at the wrong ledger.
        lead.gained().await;
        self.checks.passing(&[Check::Registration]).await;
        let mut inventory = self.sources.inventory.clone();
        let mut next_sweep = Instant::now();
        loop {
            inventory.mark_unchanged();
            let is_due = next_sweep <= Instant::now();
            if is_due {
                next_sweep = Instant::now() + BETWEEN_SWEEPS;
            }
            let builder = self.builder.clone();
            let records = self.locked(move |locked| {
                locked.sweep_specs();
                if is_due {
                    locked.sweep_old_files(SystemTime::now());
                    builder.remove_unused_hooks(locked.spec_dir());
                }
                Ok(locked.records().clone())
            });
            let records: BTreeMap<_, _> = records.await.unwrap_or_default();
            join_all(records.into_iter().map(async |(uid, record)| {
                if let Err(error) = self.repair(record).await {
                    tracing::error!(uid, "cannot repair the claim's CDI spec: {error:#}");
                }
            }))
            .await;
            if let Ok(changed) = timeout(INTERVAL, inventory.changed()).await {
                changed?;
            }
        }
    }

    /// A spec that can no longer be built is withdrawn: after a driver reload its device nodes may
    /// be another tenant's.
    async fn repair(&self, record: Record) -> Result<()> {
        let inventory = self.sources.inventory.borrow().for_holders();
        if record.grants.is_empty()
            || Kind::of(&record.uid) == Kind::Pod
            || is_undecided(&inventory, &record)
            || (record.rebuilt && self.complete(&record).await.is_ok())
        {
            return Ok(());
        }
        self.statuses.still_held(&record);
        let mut built = self.build(&record, inventory.clone()).await;
        // Its prepare may be making the device this moment.
        if built.is_err()
            && !self.arranger.devices_of(&record).is_empty()
            && self.arrange_for(&record).await.is_ok()
        {
            built = self.build(&record, inventory).await;
        }
        self.locked(move |locked| {
            let uid = &record.uid;
            // Without the claim's config, its spec can be checked but not written anew.
            let spec = match built {
                Ok((spec, _)) if !record.rebuilt => Ok(spec),
                Ok((spec, _)) if locked.has_nodes_of(uid, &spec) => return Ok(()),
                Ok(_) => Err("its device nodes have changed and its claim cannot be read".into()),
                Err(error) => Err(format!("{error:#}")),
            };
            match (locked.set_spec(&record, spec.as_ref().ok())?, spec) {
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

    /// Reads a rebuilt record's requests and configs from its claim again.
    async fn complete(&self, rebuilt: &Record) -> Result<()> {
        let Record { namespace, name, uid, .. } = rebuilt.clone();
        let (record, _) = self.read_claim(&dra::Claim { namespace, name, uid }).await?;
        let inventory = self.sources.inventory.borrow().for_holders();
        let (spec, _) = self.build(&record, inventory).await?;
        self.commit(record, spec, Some("it was released meanwhile".into())).await
    }
}
