//! Prepare means "make it so": a repeated call checks the host again and repairs what it finds.

mod budget;
mod follow;
mod grant;
mod guard;
mod read;
mod refusal;
mod repair;
mod terms;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use polydra_proto::dra::v1 as dra;

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use self::grant::RecordChanged;
use crate::engine::cdi::{Builder, Metadata, Spec, SpecDir};
use crate::engine::hardware::Arranger;
use crate::engine::runtime::Runtime;
use crate::state::checks::{Check, Checks};
use crate::state::claim_statuses::ClaimStatuses;
use crate::state::dra_api::DraApi;
use crate::state::inventory::Inventory;
use crate::state::sources::Sources;
use polydra_ledger::{HolderKind, Ledger, LedgerError, Locked, Record};

/// For each wait, so that the pod's event names the step that hangs. [`budget`] bounds their sum.
const STEP_DEADLINE: Duration = Duration::from_secs(10);

pub struct Preparer {
    pub dra: DraApi,
    pub sources: Sources,
    pub builder: Arc<Builder>,
    pub ledger: Arc<Ledger>,
    pub specs: SpecDir,
    pub arranger: Arranger,
    pub runtime: Runtime,
    pub checks: Arc<Checks>,
    pub statuses: ClaimStatuses,
    /// Whether containers may get the file of device facts.
    pub device_metadata: bool,
    /// Builds that outlasted their deadline, by their devices, for as long as their threads last.
    pub hung: Mutex<BTreeMap<Vec<String>, Weak<()>>>,
}

impl Preparer {
    pub async fn prepare(self: &Arc<Self>, claim: &dra::Claim) -> Result<Vec<dra::Device>> {
        budget::keep(self.prepare_without_deadline(claim)).await
    }

    async fn prepare_without_deadline(
        self: &Arc<Self>,
        id: &dra::Claim,
    ) -> Result<Vec<dra::Device>> {
        let this = self.clone();
        let runtime = tokio::spawn(async move {
            // The claim's request leaves first, and this is done while the API server answers it.
            tokio::task::yield_now().await;
            this.runtime.settle().await
        });
        let claim = self.fetch_claim(id).await;
        let runtime = runtime.await?.with_context(|| {
            format!("{} is restarting, so it is not known whether CDI is on", self.runtime.name())
        })?;
        self.note_runtime(runtime).await.map_err(|fix| anyhow!(fix))?;
        let claim = claim?;
        let wanted = self.record_of(&claim).await?;
        if wanted.grants.is_empty() {
            return Ok(Vec::new());
        }
        let mut granted = self.grant(wanted.clone(), &claim.allocation, None).await;
        if let Err(error) = &granted {
            let is_contention =
                error.downcast_ref().is_some_and(|error| matches!(error, LedgerError::Conflict(_)));
            if error.is::<RecordChanged>() || (is_contention && self.follow_holders(&wanted).await)
            {
                granted = self.grant(wanted, &claim.allocation, None).await;
            }
        }
        let (record, ids) = granted?;
        let pool = self.sources.node.borrow().owner.name.clone();
        let devices = record.grants.iter().zip(ids).map(|(grant, cdi_device_ids)| dra::Device {
            request_names: vec![grant.request.clone()],
            pool_name: pool.clone(),
            device_name: grant.allocated_name(),
            cdi_device_ids,
            share_id: grant.share_id.clone(),
        });
        Ok(devices.collect())
    }

    /// Returns whether the claim held anything.
    pub async fn unprepare(&self, uid: &str) -> Result<bool> {
        budget::keep(async {
            self.runtime.ensure_unused(uid).await?;
            // Held until the record has gone, or the hardware would be set up for it again.
            let _hardware = self.arranger.undo(uid).await?;
            let uid = uid.to_owned();
            self.locked(move |locked| {
                Ok(HolderKind::of(&uid) == HolderKind::Claim && locked.release(&uid)?)
            })
            .await
        })
        .await
    }

    /// Makes its hardware as the ledger says, where that takes anything. The devices are set up
    /// together, so that their waits do not add up.
    pub async fn arrange_for(&self, record: &Record) -> Result<()> {
        let arrange = async |device: String| {
            let arranged = self.arranger.arrange(&device, None).await;
            arranged.with_context(|| format!("cannot set up device {device}"))
        };
        join_all(self.arranger.devices_of(record).into_iter().map(arrange))
            .await
            .into_iter()
            .collect()
    }

    /// Returns the runtime's verdict. A hook that cannot run fails the check too, but it costs only
    /// the claims that need it.
    async fn note_runtime(&self, verdict: Result<(), String>) -> Result<(), String> {
        // A device plugin does without CDI.
        let needs_cdi = self.sources.serving.borrow().needs_dra();
        let outcome = verdict.clone().and(self.check_hook().await);
        self.checks.set(Check::Runtime, if needs_cdi { outcome } else { Ok(()) });
        verdict
    }

    /// Fails if the hook cannot be run, and a device of this node needs it.
    async fn check_hook(&self) -> Result<(), String> {
        let Err(cause) = self.builder.check_hook() else { return Ok(()) };
        let inventory = self.sources.inventory.borrow().clone();
        let names = Vec::from_iter(inventory.devices().map(|device| device.name.clone()));
        for name in names {
            let built = self.build(&Record::of_allocate_response(&[name]), inventory.clone()).await;
            if built.is_ok_and(|(spec, _)| spec.check_hook().is_err()) {
                return Err(cause.to_string());
            }
        }
        Ok(())
    }

    /// A thread that hangs on a device cannot be ended. So that retries do not use up every
    /// thread, the same devices are refused until it returns.
    pub async fn build(
        &self,
        record: &Record,
        inventory: Inventory,
    ) -> Result<(Spec, Vec<Vec<String>>)> {
        let devices: Vec<_> = record.grants.iter().map(|grant| grant.device.clone()).collect();
        let hung = || {
            anyhow!(
                "the host does not answer for {}; a kernel driver may be hung",
                devices.join(", ")
            )
        };
        if self.hung.lock().await.get(&devices).is_some_and(|thread| thread.strong_count() > 0) {
            return Err(hung());
        }
        let (builder, record, running) = (self.builder.clone(), record.clone(), Arc::new(()));
        let (thread, node) = (Arc::downgrade(&running), self.sources.node.borrow().clone());
        let with_metadata = self.device_metadata && record.with_metadata;
        let build = spawn_blocking(move || {
            let _running = running;
            let (mut spec, ids) = builder.build(&record, &inventory)?;
            if with_metadata {
                spec.metadata = Metadata::of_claim(&record, &inventory, &node);
            }
            Ok((spec, ids))
        });
        let Ok(built) = timeout(STEP_DEADLINE, build).await else {
            self.hung.lock().await.insert(devices.clone(), thread);
            return Err(hung());
        };
        built?
    }

    async fn records(&self) -> Result<BTreeMap<String, Record>> {
        self.locked(|locked| Ok(locked.records().clone())).await
    }

    /// Acts under the ledger's lock, unless the caller has gone by then. A kubelet that gave up on a
    /// prepare may since have unprepared the claim, and would never release it again.
    pub async fn locked<T: Send + 'static>(
        &self,
        act: impl FnOnce(Locked) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ledger.locked(act).await
    }
}

fn is_undecided(inventory: &Inventory, record: &Record) -> bool {
    record.grants.iter().any(|grant| inventory.is_undecided_on(&grant.device))
}
