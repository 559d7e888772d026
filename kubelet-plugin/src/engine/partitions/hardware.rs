//! Brings one physical device to its desired state, under its lock. Everything here blocks.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use polydra_families::Families;
use polydra_ledger::{Ledger, LedgerError, Record, lock_file};
use polydra_model::service::Service;
use polydra_model::{ArrangeError, DesiredState, Family, Host, Journal};

use super::desired::{WantedDriver, desired_state, wanted_driver, with_layout};
use crate::engine::passthrough::Lender;
use crate::state::sources::Sources;

/// The deadline for one device. Making a partition can take seconds.
pub const DEVICE_DEADLINE: Duration = Duration::from_secs(20);

/// What one reconciliation changes, beyond serving the holders in the ledger.
pub enum Change {
    None,
    /// A holder is being given its devices, so what has failed before is tried again.
    Grant,
    /// The holder with this UID is being released, so it no longer counts.
    Release(String),
    /// The device gets this fixed layout, provided that no holder is in its way.
    Layout(Vec<String>),
}

pub struct Hardware {
    pub host: Host,
    pub families: Families,
    pub sources: Sources,
    pub ledger: Arc<Ledger>,
    pub journal: Journal,
    pub lender: Lender,
    pub locks_dir: PathBuf,
}

impl Hardware {
    pub fn reconcile(
        &self,
        family: &dyn Family,
        device: &str,
        change: Change,
    ) -> Result<File, ArrangeError> {
        let (asked, is_grant) = (Instant::now(), matches!(change, Change::Grant));
        let lock = self.lock(device)?;
        let (desired, driver) = self.read_desired_state(device, change).map_err(failed)?;
        let had_loan = self.lender.loans().has(device);
        if had_loan && driver == WantedDriver::Own {
            self.lender.give_back(family, device, &lock)?;
        }
        let inventory = self.sources.inventory.borrow().clone();
        let is_away = inventory.find(device).is_some_and(|found| found.passthrough.is_away());
        let is_ready = !is_away && (!had_loan || inventory.find(device).is_some());
        if let Some(partitioning) = family.partitioning().filter(|_| is_ready)
            && partitioning.arrange(&self.host, &desired, &self.journal)?
        {
            let DesiredState { held, settings, layout, .. } = desired;
            tracing::info!(device, ?held, ?settings, ?layout, "changed the hardware");
        }
        if driver == WantedDriver::Vfio {
            // Whoever waited for the lock while a loan failed gets that answer too.
            let failure = self.lender.recent_failure(device);
            if let Some((_, cause)) = failure.filter(|(time, _)| !is_grant || *time > asked) {
                return Err(failed(cause));
            }
            self.lender.lend(family, device, &lock)?;
        }
        Ok(lock)
    }

    /// Ends the daemon of a device that is out of reach, once no holder needs it. A family is
    /// paused so that its kernel driver can be replaced, and the daemon would keep it loaded.
    pub fn end_unneeded_service(&self, device: &str, change: Change) -> Result<(), ArrangeError> {
        let file = Service::file(&self.journal, device);
        if !file.path().exists() {
            return Ok(());
        }
        let _lock = self.lock(device)?;
        let (desired, _) = self.read_desired_state(device, change).map_err(failed)?;
        let is_needed = desired.compute_shares.is_some() || desired.keeps_settings;
        if is_needed { Ok(()) } else { file.remove().map_err(failed) }
    }

    fn lock(&self, device: &str) -> Result<File, ArrangeError> {
        std::fs::create_dir_all(&self.locks_dir).map_err(failed)?;
        lock_file(&self.locks_dir.join(device), DEVICE_DEADLINE).map_err(failed)
    }

    fn read_desired_state(
        &self,
        device: &str,
        change: Change,
    ) -> Result<(DesiredState, WantedDriver), LedgerError> {
        let locked = self.ledger.lock()?;
        let stays =
            |record: &&Record| !matches!(&change, Change::Release(uid) if *uid == record.uid);
        let records = Vec::from_iter(locked.records().values().filter(stays));
        let driver = wanted_driver(device, records.iter().copied());
        let desired = desired_state(device, records.into_iter());
        let desired = match change {
            Change::None | Change::Grant | Change::Release(_) => desired,
            Change::Layout(layout) => {
                // What one layout passes over may be in the way of another.
                let inventory = self.sources.inventory.borrow().clone();
                let is_due = inventory.layouts_due().any(|due| due.0 == device && *due.1 == layout);
                let passes_over = |name: &str| is_due && inventory.is_passed_over(name);
                with_layout(desired, layout, passes_over)
            }
        };
        Ok((desired, driver))
    }
}

pub fn failed(cause: impl ToString) -> ArrangeError {
    ArrangeError::Failed(cause.to_string())
}
