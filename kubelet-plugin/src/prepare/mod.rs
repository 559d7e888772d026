//! Prepare means "make it so": a repeated call checks the host again and repairs what it finds.

mod refusal;
mod repair;
mod terms;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::resource::v1::AllocationResult;
use polydra_proto::dra::v1 as dra;

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::cdi::{Builder, Metadata, Spec};
use crate::checks::{Check, Checks};
use crate::claim;
use crate::hardware::Arranger;
use crate::inventory::Inventory;
use crate::ledger::{Kind, Ledger, Locked, Record, Staged, is_uid};
use crate::report::ClaimStatuses;
use crate::runtime::Runtime;
use crate::serving::dra_api::DraApi;
use crate::sources::Sources;

/// For each of three waits. With the ledger's own they stay under the kubelet's 45 s, so that the
/// pod's event has our message and not a bare timeout.
const STEP_DEADLINE: Duration = Duration::from_secs(10);

pub struct Preparer {
    pub dra: DraApi,
    pub sources: Sources,
    pub builder: Arc<Builder>,
    pub ledger: Arc<Ledger>,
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
        let this = self.clone();
        let runtime = tokio::spawn(async move {
            // The claim's request leaves first, and this is done while the API server answers it.
            tokio::task::yield_now().await;
            this.runtime.settle().await
        });
        let read = self.read_claim(claim).await;
        let runtime = runtime.await?;
        let runtime =
            runtime.context("containerd is restarting, so it is not known whether CDI is on")?;
        self.note_runtime(runtime).await.map_err(|fix| anyhow!(fix))?;
        let (record, allocation) = read?;
        if record.grants.is_empty() {
            return Ok(Vec::new());
        }
        let refusal = refusal::find(&record, &allocation, &self.sources, self.builder.families());
        if !self.arranger.devices_of(&record).is_empty() {
            // The ledger comes before the hardware, so that a crash leaves nothing without an owner.
            self.store(self.stage(record.clone()).await?, None, refusal.clone()).await?;
            self.arrange_for(&record).await?;
        }
        let inventory = self.sources.inventory.borrow().clone();
        let (staged, built) =
            tokio::join!(biased; self.stage(record.clone()), self.build(&record, inventory));
        let ((spec, ids), staged) = (built?, staged?);
        spec.check_hook()?;
        let pool = self.sources.node.borrow().owner.name.clone();
        let devices = record.grants.iter().zip(ids).map(|(grant, cdi_device_ids)| dra::Device {
            request_names: vec![grant.request.clone()],
            pool_name: pool.clone(),
            device_name: grant.allocated_name(),
            cdi_device_ids,
            share_id: grant.share_id.clone(),
        });
        let devices = devices.collect();
        self.store(staged, Some(spec), refusal).await?;
        self.statuses.prepared(record);
        Ok(devices)
    }

    /// Returns whether the claim held anything.
    pub async fn unprepare(&self, uid: &str) -> Result<bool> {
        // Held until the record has gone, or the hardware would be set up for it again.
        let _hardware = self.arranger.undo(uid).await?;
        let uid = uid.to_owned();
        self.locked(move |locked| Ok(Kind::of(&uid) == Kind::Claim && locked.release(&uid)?)).await
    }

    /// Makes its hardware as the ledger says, where that takes anything.
    pub async fn arrange_for(&self, record: &Record) -> Result<()> {
        for device in self.arranger.devices_of(record) {
            self.arranger
                .arrange(&device, None)
                .await
                .with_context(|| format!("cannot set up device {device}"))?;
        }
        Ok(())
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
            let built = self.build(&Record::of_answer(&[name]), inventory.clone()).await;
            if built.is_ok_and(|(spec, _)| spec.check_hook().is_err()) {
                return Err(cause.to_string());
            }
        }
        Ok(())
    }

    async fn read_claim(&self, wanted: &dra::Claim) -> Result<(Record, AllocationResult)> {
        let dra::Claim { namespace, name, uid } = wanted;
        ensure!(is_uid(uid) && Kind::of(uid) == Kind::Claim, "{uid:?} is not a claim UID");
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
        let claim = claim
            .context("cannot read the claim")?
            .with_context(|| format!("claim {namespace}/{name} no longer exists"))?;
        ensure!(
            claim.uid == *uid,
            "claim {namespace}/{name} has been replaced: its UID is {}, not {uid}",
            claim.uid
        );
        let allocation = claim
            .allocation
            .with_context(|| format!("claim {namespace}/{name} is not allocated"))?;
        let (node, families) =
            (self.sources.node.borrow().owner.name.clone(), self.builder.families());
        let mut record =
            Record::new(uid, namespace, name, claim::grants(&allocation, &node, families)?);
        let inventory = self.decided_inventory(&record).await;
        terms::settle(&mut record, &inventory, &self.sources.holders.borrow(), families);
        let (pod_claim_name, with_metadata) = (claim.pod_claim_name, self.device_metadata);
        Ok((Record { pod_claim_name, with_metadata, ..record }, allocation))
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

    /// `unless_held` is a reason to refuse a claim that does not have all this already.
    pub async fn commit(
        &self,
        record: Record,
        spec: Spec,
        unless_held: Option<String>,
    ) -> Result<()> {
        self.store(self.stage(record).await?, Some(spec), unless_held).await
    }

    async fn stage(&self, record: Record) -> Result<Staged> {
        let ledger = self.ledger.clone();
        Ok(spawn_blocking(move || ledger.stage(record)).await??)
    }

    async fn store(
        &self,
        staged: Staged,
        spec: Option<Spec>,
        unless_held: Option<String>,
    ) -> Result<()> {
        let inventory = self.sources.inventory.borrow().clone();
        self.locked(move |locked| {
            let wanted = &staged.record;
            let is_held = locked.records().get(&wanted.uid).is_some_and(|own| own.covers(wanted));
            match unless_held.filter(|_| !is_held) {
                Some(refusal) => Err(anyhow!(refusal)),
                None => Ok(locked.commit(staged, spec.as_ref(), &|name| {
                    Some(inventory.find(name)?.slots.clone())
                })?),
            }
        })
        .await
    }

    /// Acts under the ledger's lock, unless the caller has gone by then. A kubelet that gave up on a
    /// prepare may since have unprepared the claim, and would never release it again.
    pub async fn locked<T: Send + 'static>(
        &self,
        act: impl FnOnce(Locked) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ledger = self.ledger.clone();
        let waiting = Arc::new(());
        let caller = Arc::downgrade(&waiting);
        let task = spawn_blocking(move || {
            let locked = ledger.lock()?;
            ensure!(caller.strong_count() > 0, "the caller stopped waiting");
            act(locked)
        });
        task.await?
    }
}

fn is_undecided(inventory: &Inventory, record: &Record) -> bool {
    record.grants.iter().any(|grant| inventory.is_undecided_on(&grant.device))
}
