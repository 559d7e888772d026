//! Decides which physical devices a holder needs set up or undone, and bounds the wait for each.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use polydra_families::Families;
use polydra_ledger::{Ledger, LedgerError, Record};
use polydra_model::service::Service;
use polydra_model::{ArrangeError, Host, Journal, physical_name};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};

use super::desired::{WantedDriver, wanted_driver};
use super::hardware::{Change, DEVICE_DEADLINE, Hardware, failed};
use crate::engine::passthrough::Lender;
use crate::state::sources::Sources;
use crate::state::tasks::blocking;

/// The deadline for all devices of a claim. It leaves a release time to remove the record, before
/// the kubelet gives up after 45 seconds.
const UNDO_DEADLINE: Duration = Duration::from_secs(30);
const FIRST_DISCOVERY_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum PartitionError {
    #[error("cannot set up device {device}: {cause}")]
    SetUp { device: String, cause: ArrangeError },
    /// A process still uses a partition of the claim that is being released.
    #[error("cannot release device {device}: {cause}")]
    Busy { device: String, cause: String },
}

/// The journal in which the families record what they do to this node's hardware.
pub fn journal(plugin_dir: &Path) -> Journal {
    Journal::new(plugin_dir.join("hardware"))
}

/// The directory of the lock files that put changes to this node's hardware in order.
pub fn locks_dir(plugin_dir: &Path) -> PathBuf {
    plugin_dir.join("hardware-locks")
}

/// A cheap handle. Each device has a file lock, which all clones and all processes share.
#[derive(Clone)]
pub struct Reconciler(Arc<Hardware>);

impl Reconciler {
    pub fn new(
        host: Host,
        families: Families,
        sources: Sources,
        ledger: Arc<Ledger>,
        rescan: watch::Sender<()>,
        plugin_dir: &Path,
    ) -> Self {
        let (journal, locks_dir) = (journal(plugin_dir), locks_dir(plugin_dir));
        let lender = Lender::new(host.clone(), &journal, sources.inventory.clone(), rescan);
        Self(Arc::new(Hardware { host, families, sources, ledger, journal, lender, locks_dir }))
    }

    pub(super) fn sources(&self) -> &Sources {
        &self.0.sources
    }

    /// The physical devices that have an entry in the journal.
    pub(super) async fn journaled_devices(&self) -> Vec<String> {
        let journal = self.0.journal.clone();
        blocking(move || journal.devices()).await
    }

    /// The devices that are lent to virtual machines, or have been and are not fully back.
    pub(super) async fn lent_devices(&self) -> Vec<String> {
        let loans = self.0.lender.loans().clone();
        blocking(move || loans.devices()).await
    }

    /// The device nodes by which a container has the claim's devices that are passed through.
    pub async fn group_nodes(&self, uid: &str) -> Vec<String> {
        let (hardware, uid) = (self.0.clone(), uid.to_owned());
        blocking(move || {
            let Some(record) = hardware.ledger.stored(&uid) else { return Vec::new() };
            let may_be_passed = |device: &&String| {
                wanted_driver(device, [&record].into_iter()) != WantedDriver::Own
            };
            record
                .held()
                .filter(may_be_passed)
                .filter_map(|device| hardware.lender.group_node(device))
                .collect()
        })
        .await
    }

    /// The names of the services that the families have asked for.
    pub(super) async fn services(&self) -> Vec<String> {
        let journal = self.0.journal.clone();
        blocking(move || Service::names(&journal)).await
    }

    /// The physical devices that must be reconciled before this holder may use them. This blocks on
    /// the journal.
    ///
    /// A device whose layout is due is among them, since only its lock tells whether the background
    /// task has begun to split it.
    pub fn devices_to_set_up(&self, record: &Record) -> BTreeSet<String> {
        let inventory = self.sources().inventory.borrow().clone();
        let grants = record.holding().filter(|grant| {
            let whole = physical_name(&grant.device);
            grant.changes_the_device()
                || grant.config.passthrough
                || inventory.is_on_demand(&grant.device)
                || inventory.layouts_due().any(|(due, _)| due == whole)
                || self.0.journal.has(whole)
        });
        grants.map(|grant| physical_name(&grant.device).to_owned()).collect()
    }

    /// Whether [`set_up`](Self::set_up) could help a holder that has its devices already.
    ///
    /// It could if the holder's spec failed to build. It also could if one of its settings has no
    /// entry in the journal, because the background task would not restore that setting.
    pub async fn may_need_repair(&self, record: &Record, has_build_failed: bool) -> bool {
        if !has_build_failed && record.holding().all(|grant| !grant.changes_the_device()) {
            return false;
        }
        if record.held().any(|device| self.0.lender.recent_failure(device).is_some()) {
            return false;
        }
        let (reconciler, record) = (self.clone(), record.clone());
        blocking(move || {
            let mut with_settings = record.holding().filter(|grant| grant.changes_the_device());
            with_settings.any(|grant| !reconciler.0.journal.has(physical_name(&grant.device)))
                || (has_build_failed && !reconciler.devices_to_set_up(&record).is_empty())
        })
        .await
    }

    /// Brings the holder's hardware to what the ledger says, wherever that takes any work. The
    /// devices are set up at the same time, so that their waits do not add up.
    pub async fn set_up(&self, record: &Record) -> Result<(), PartitionError> {
        let (reconciler, record) = (self.clone(), record.clone());
        let devices = blocking(move || reconciler.devices_to_set_up(&record)).await;
        let set_up = async |device: String| match self.reconcile(&device, Change::Grant).await {
            Ok(_lock) => Ok(()),
            Err(cause) => Err(PartitionError::SetUp { device, cause }),
        };
        join_all(devices.into_iter().map(set_up)).await.into_iter().collect()
    }

    /// Undoes what was set up for a claim, and returns the locks of its devices.
    ///
    /// Apart from the ledger's errors, this fails only while a process still uses a partition. Any
    /// other failure stays in the journal, and is cleaned up before another holder gets the device.
    pub async fn undo<E>(&self, uid: &str) -> Result<Vec<File>, E>
    where
        E: From<LedgerError> + From<PartitionError>,
    {
        let deadline = Instant::now() + UNDO_DEADLINE;
        let (reconciler, holder) = (self.clone(), uid.to_owned());
        let devices = blocking(move || reconciler.devices_to_undo(&holder)).await?;
        let mut locks = Vec::new();
        // The devices are done one after another, so that two releases take their locks in the same
        // order.
        for device in devices {
            let undo = async {
                let mut inventory = self.sources().inventory.clone();
                let decided = inventory.wait_for(|inventory| !inventory.is_undecided_on(&device));
                drop(timeout(FIRST_DISCOVERY_DEADLINE, decided).await);
                self.reconcile(&device, Change::Release(uid.to_owned())).await
            };
            let too_late = |_| Err(failed("the release ran out of time"));
            match timeout_at(deadline, undo).await.unwrap_or_else(too_late) {
                Ok(lock) => locks.push(lock),
                Err(ArrangeError::Busy(cause)) => {
                    return Err(PartitionError::Busy { device, cause }.into());
                }
                Err(ArrangeError::Failed(cause)) => {
                    tracing::warn!(device, cause, "left its set-up to be undone later")
                }
            }
        }
        Ok(locks)
    }

    /// This includes devices with no entry in the journal yet, which a repair may be setting up at
    /// this moment.
    fn devices_to_undo(&self, uid: &str) -> Result<BTreeSet<String>, LedgerError> {
        let record = self.0.ledger.lock()?.records().get(uid).cloned();
        let Some(record) = record else { return Ok(BTreeSet::new()) };
        let held = record.held().map(|held| physical_name(held));
        let has_entry =
            |device: &&str| self.0.journal.has(device) || self.0.lender.loans().has(device);
        let journaled = held.filter(has_entry).map(str::to_owned);
        Ok(journaled.chain(self.devices_to_set_up(&record)).collect())
    }

    pub(super) async fn end_unneeded_service(
        &self,
        device: &str,
        change: Change,
    ) -> Result<(), ArrangeError> {
        let (hardware, device) = (self.0.clone(), device.to_owned());
        blocking(move || hardware.end_unneeded_service(&device, change)).await
    }

    /// Brings a physical device to its desired state, and returns the device's lock.
    pub(super) async fn reconcile(
        &self,
        device: &str,
        change: Change,
    ) -> Result<File, ArrangeError> {
        let is_reachable = self.sources().inventory.borrow().can_reach(device);
        // Giving a device back needs nothing of its family.
        let can_act = is_reachable || self.lent_devices().await.iter().any(|lent| lent == device);
        let Some(family) = self.0.families.of_device(device).filter(|_| can_act).cloned() else {
            self.end_unneeded_service(device, change).await?;
            return Err(failed("its family is paused, turned off or out of reach"));
        };
        let (hardware, device) = (self.0.clone(), device.to_owned());
        // A thread that hangs keeps the lock, so later ones give up and none piles up behind it.
        let work = spawn_blocking(move || hardware.reconcile(family.as_ref(), &device, change));
        let hung = |_| failed("the host does not answer; a kernel driver may be hung");
        timeout(DEVICE_DEADLINE, work).await.map_err(hung)?.map_err(failed)?
    }
}
