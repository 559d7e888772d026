//! Keeps partitions and device-wide settings as the ledger says.
//!
//! ```text
//! prepare, unprepare, keeper ─► the device's lock ─► ledger ─► DesiredState ─► Family::arrange ─► notebook
//! ```
//!
//! An order is made anew under the lock each time, so any caller may repair what another left.

mod keeper;
mod layouts;
mod order;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_model::{ArrangeError, Journal, physical_name};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};

use crate::engine::cdi::Builder;
use crate::state::sources::Sources;
use polydra_ledger::{Ledger, Record, lock_file};

/// Making a partition can take seconds.
const DEADLINE: Duration = Duration::from_secs(20);
/// For all of a claim's devices, so that a release has time left within the kubelet's 45 seconds.
const UNDO_DEADLINE: Duration = Duration::from_secs(30);
const FIRST_DISCOVERY: Duration = Duration::from_secs(10);

pub fn notebook(plugin_dir: &Path) -> Journal {
    Journal::new(plugin_dir.join("hardware"))
}

#[derive(Clone)]
pub struct Arranger {
    sources: Sources,
    builder: Arc<Builder>,
    ledger: Arc<Ledger>,
    notebook: Journal,
    locks: PathBuf,
}

impl Arranger {
    pub fn new(
        sources: Sources,
        builder: Arc<Builder>,
        ledger: Arc<Ledger>,
        plugin_dir: &Path,
    ) -> Self {
        Self {
            sources,
            builder,
            ledger,
            notebook: notebook(plugin_dir),
            locks: plugin_dir.join("hardware-locks"),
        }
    }

    /// The physical devices that must be arranged before this holder may use them. One whose layout
    /// is due is among them, since only its lock tells whether the keeper has begun to split it.
    pub fn devices_of(&self, record: &Record) -> BTreeSet<String> {
        let inventory = self.sources.inventory.borrow().clone();
        let own = record.holding().filter(|grant| {
            !grant.device_wide.is_empty()
                || inventory.is_on_demand(&grant.device)
                || inventory.layouts_due().any(|(due, _)| due == physical_name(&grant.device))
                || self.notebook.has(physical_name(&grant.device))
        });
        own.map(|grant| physical_name(&grant.device).to_owned()).collect()
    }

    /// Whether a setting of this holder has no note, so that the keeper would not see to it.
    pub fn lacks_settings(&self, record: &Record) -> bool {
        record.holding().any(|grant| {
            !grant.device_wide.is_empty() && !self.notebook.has(physical_name(&grant.device))
        })
    }

    /// `layout` counts only if nothing holds the device.
    pub async fn arrange(
        &self,
        device: &str,
        layout: Option<Vec<String>>,
    ) -> Result<(), ArrangeError> {
        self.run(device, None, layout).await.map(drop)
    }

    /// Undoes what was done for a claim, and returns the devices' locks. It fails only while a
    /// process still uses something. The notebook keeps any other debt, and no holder gets past it.
    pub async fn undo(&self, uid: &str) -> Result<Vec<File>> {
        let deadline = Instant::now() + UNDO_DEADLINE;
        let (this, own) = (self.clone(), uid.to_owned());
        let devices = spawn_blocking(move || this.devices_to_undo(&own)).await??;
        let mut locks = Vec::new();
        // One after another, so that two releases take the devices' locks in the same order.
        for device in devices {
            let undo = async {
                let mut inventory = self.sources.inventory.clone();
                let decided = inventory.wait_for(|inventory| !inventory.is_undecided_on(&device));
                drop(timeout(FIRST_DISCOVERY, decided).await);
                self.run(&device, Some(uid.to_owned()), None).await
            };
            let too_late = |_| Err(ArrangeError::Failed("the release ran out of time".into()));
            match timeout_at(deadline, undo).await.unwrap_or_else(too_late) {
                Ok(lock) => locks.push(lock),
                Err(ArrangeError::Busy(cause)) => {
                    anyhow::bail!("cannot release device {device}: {cause}")
                }
                Err(ArrangeError::Failed(cause)) => {
                    tracing::warn!(device, cause, "left its set-up to be undone later")
                }
            }
        }
        Ok(locks)
    }

    /// Also those with no note yet, which a repair may be setting up this moment.
    fn devices_to_undo(&self, uid: &str) -> Result<BTreeSet<String>> {
        let record = self.ledger.lock()?.records().get(uid).cloned();
        let Some(record) = record else { return Ok(BTreeSet::new()) };
        let held = record.held().map(|held| physical_name(held));
        let noted = held.filter(|device| self.notebook.has(device)).map(str::to_owned);
        Ok(noted.chain(self.devices_of(&record)).collect())
    }

    async fn run(
        &self,
        device: &str,
        without: Option<String>,
        layout: Option<Vec<String>>,
    ) -> Result<File, ArrangeError> {
        let failed = |cause: &dyn ToString| ArrangeError::Failed(cause.to_string());
        let family = self.builder.families().of_device(device).cloned();
        let Some(family) = family.filter(|_| self.sources.inventory.borrow().can_reach(device))
        else {
            return Err(failed(&"its family is paused, turned off or out of reach"));
        };
        let (this, device) = (self.clone(), device.to_owned());
        // A thread that hangs keeps the lock, so later ones give up and none piles up behind it.
        let work = spawn_blocking(move || {
            std::fs::create_dir_all(&this.locks).map_err(|error| failed(&error))?;
            let lock =
                lock_file(&this.locks.join(&device), DEADLINE).map_err(|error| failed(&error))?;
            let order = {
                let locked = this.ledger.lock().map_err(|error| failed(&error))?;
                let others =
                    locked.records().values().filter(|own| Some(&own.uid) != without.as_ref());
                order::of(&device, others, layout)
            };
            if let Some(partitioning) = family.partitioning()
                && partitioning.arrange(this.builder.host(), &order, &this.notebook)?
            {
                tracing::info!(device, held = ?order.held, settings = ?order.settings, layout = ?order.layout, "changed the hardware");
            }
            Ok(lock)
        });
        let ended = timeout(DEADLINE, work)
            .await
            .map_err(|_| failed(&"the host does not answer; a kernel driver may be hung"))?;
        ended.map_err(|error| failed(&error))?
    }
}
