//! Keeps every held claim's spec true between prepares. The kubelet does not prepare again when a
//! container restarts, and by then the spec may be gone or name an old driver's files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_proto::dra::v1 as dra;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::Preparer;
use crate::checks::Check;
use crate::ledger::Record;

const INTERVAL: Duration = Duration::from_secs(15);

impl Preparer {
    pub async fn keep_repaired(self: Arc<Self>) -> Result<()> {
        let mut inventory = self.inventory.clone();
        // A claim's repair is seen out before its next, so that threads do not pile up on a hung device.
        let mut running = BTreeMap::<String, JoinSet<()>>::new();
        self.ledger.sweep();
        loop {
            inventory.mark_unchanged();
            drop(self.check_runtime().await);
            let records = self.locked(|locked| Ok(locked.records().clone())).await;
            self.checks.set(Check::Ledger, records.as_ref().map(drop).map_err(ToString::to_string));
            running.retain(|_, task| task.try_join_next().is_none());
            for (uid, record) in records.unwrap_or_default() {
                let task = running.entry(uid).or_default();
                if task.is_empty() {
                    task.spawn(self.clone().repair(record));
                }
            }
            if let Ok(changed) = timeout(INTERVAL, inventory.changed()).await {
                changed?;
            }
        }
    }

    async fn repair(self: Arc<Self>, record: Record) {
        let uid = record.uid.clone();
        if record.rebuilt {
            if let Err(error) = self.complete(&record).await {
                tracing::debug!(uid, "cannot complete a rebuilt record: {error:#}");
            }
        } else if let Err(error) = self.refresh(record).await {
            tracing::error!(uid, "cannot repair the claim's CDI spec: {error:#}");
        }
    }

    /// A spec that can no longer be built is withdrawn: after a driver reload its device nodes may
    /// be another tenant's.
    async fn refresh(&self, record: Record) -> Result<()> {
        let (builder, inventory, held) =
            (self.builder.clone(), self.inventory.borrow().clone(), record.clone());
        if inventory.is_undecided_on(&record) {
            return Ok(());
        }
        let built = spawn_blocking(move || builder.build(&held, &inventory)).await?;
        self.locked(move |locked| {
            let uid = &record.uid;
            match (locked.set_spec(&record, built.as_ref().ok().map(|(spec, _)| spec))?, &built) {
                (false, _) => {}
                (true, Ok(_)) => tracing::info!(uid, "rewrote the claim's CDI spec"),
                (true, Err(error)) => tracing::warn!(
                    uid,
                    "withdrew the claim's CDI spec, so its containers cannot restart: {error:#}"
                ),
            }
            Ok(())
        })
        .await
    }

    /// Reads a rebuilt record's requests and configs from its claim again.
    async fn complete(&self, rebuilt: &Record) -> Result<()> {
        let claim = dra::Claim {
            namespace: rebuilt.namespace.clone(),
            name: rebuilt.name.clone(),
            uid: rebuilt.uid.clone(),
        };
        let record = self.read_claim(&claim).await?;
        let (spec, _) = self.build(&record).await?;
        self.commit(record, spec, Some("it was released meanwhile".into())).await
    }
}
