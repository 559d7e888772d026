//! The order of the steps of lending a device, and of giving it back.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use polydra_model::vfio::{self, Binding, Group, Loan, Loans, Obstacle, Passthrough, Stage};
use polydra_model::{ArrangeError, Family, Host, HostError, Journal, pci};
use tokio::sync::watch;

use super::drivers;
use crate::engine::closing::{self, NotClosed, PATIENCE, wait_until};
use crate::engine::device_steps::{StepError, Steps};
use crate::state::inventory::{Inventory, Unusable};

/// How long after a failure only the kubelet's asking leads to another attempt.
const BACKOFF: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
enum LoanError {
    #[error(transparent)]
    NotClosed(#[from] NotClosed),
    #[error("it is not on the PCI bus")]
    NotOnBus,
    #[error("its family has not let go of it in {} s", PATIENCE.as_secs())]
    NotLetGo,
    #[error(transparent)]
    Unusable(#[from] Unusable),
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Step(#[from] StepError),
}

/// Every method blocks. One that takes a `lock` needs the device's.
pub struct Lender {
    host: Host,
    loans: Loans,
    inventory: watch::Receiver<Inventory>,
    /// A change makes every family discover again.
    rescan: watch::Sender<()>,
    /// When a loan of each device last had to be undone, and why.
    failures: Mutex<BTreeMap<String, (Instant, String)>>,
}

impl Lender {
    pub fn new(
        host: Host,
        journal: &Journal,
        inventory: watch::Receiver<Inventory>,
        rescan: watch::Sender<()>,
    ) -> Self {
        Self { host, loans: Loans::beside(journal), inventory, rescan, failures: Mutex::default() }
    }

    pub fn loans(&self) -> &Loans {
        &self.loans
    }

    /// Each attempt changes the inventory, which starts a repair, so a repair that tried again at
    /// once would rebind the device without end.
    pub fn recent_failure(&self, device: &str) -> Option<(Instant, String)> {
        let failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        failures.get(device).filter(|(time, _)| time.elapsed() < BACKOFF).cloned()
    }

    /// The path by which a container has the device, if it is on VFIO.
    pub fn group_node(&self, device: &str) -> Option<String> {
        let listed = || self.inventory.borrow().find(device)?.address;
        let loan = self.loans.read(&self.host, device).ok().flatten();
        let function = pci::function(&self.host, loan.map(|loan| loan.address).or_else(listed)?)?;
        let name = vfio::node_name(&function).filter(|_| vfio::is_on_vfio(&function))?;
        Some(format!("/dev/{name}"))
    }

    /// Binds the device to VFIO. After a failure it is as it was, unless a step is hung.
    pub fn lend(&self, family: &dyn Family, device: &str, lock: &File) -> Result<(), ArrangeError> {
        let describe = |cause: &LoanError| format!("cannot pass it through: {cause}");
        let failed = |cause| ArrangeError::Failed(describe(&cause));
        let Some(loan) = self.begin(family, device).map_err(failed)? else { return Ok(()) };
        let failures = || self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        let Err(cause) = self.take_from_driver(family, device, &loan, lock) else {
            failures().remove(device);
            return Ok(());
        };
        failures().insert(device.into(), (Instant::now(), describe(&cause)));
        if !matches!(cause, LoanError::Step(StepError::Hung { .. }))
            && let Err(cause) = self.give_back(family, device, lock)
        {
            tracing::warn!(device, %cause, "left it to be given back later");
        }
        // Undoing it takes time, during which others may have begun to wait for the lock.
        failures().insert(device.into(), (Instant::now(), describe(&cause)));
        Err(failed(cause))
    }

    /// Returns the device's stored loan, or `None` if it needs none because it is on VFIO anyway.
    fn begin(&self, family: &dyn Family, name: &str) -> Result<Option<Loan>, LoanError> {
        let loan = match self.loans.read(&self.host, name)? {
            Some(loan) if loan.stage == Stage::Lent => return Ok(Some(loan)),
            Some(returned) => {
                self.await_form(name, false);
                let new = self.plan(family, name)?;
                new.map(|mut loan| {
                    loan.had_daemon |= returned.had_daemon;
                    loan
                })
            }
            None => self.plan(family, name)?,
        };
        match &loan {
            Some(loan) => self.loans.write(loan)?,
            None => self.loans.remove(name)?,
        }
        Ok(loan)
    }

    /// Checks everything that can be checked before a change.
    fn plan(&self, family: &dyn Family, name: &str) -> Result<Option<Loan>, LoanError> {
        let device = self.inventory.borrow().usable(name)?.1.clone();
        let function = device.address.and_then(|address| pci::function(&self.host, address));
        let function = function.ok_or(LoanError::NotOnBus)?;
        let group = Group::of(&self.host, &function)?;
        if vfio::is_on_vfio(&function) {
            return Ok(None);
        }
        let mut loan = Loan::new(&self.host, &device, function.address)?;
        loan.bindings = group.functions.iter().map(Binding::of).collect();
        loan.node_numbers = closing::node_numbers(&self.host, family, &device)?;
        loan.had_daemon = closing::check_closable(&self.host, family, &loan.node_numbers)?;
        Ok(Some(loan))
    }

    fn take_from_driver(
        &self,
        family: &dyn Family,
        device: &str,
        loan: &Loan,
        lock: &File,
    ) -> Result<(), LoanError> {
        let steps = Steps { host: &self.host, lock, limit: PATIENCE };
        let function = pci::function(&self.host, loan.address).ok_or(LoanError::NotOnBus)?;
        // The device's own function is the last to move.
        if vfio::is_on_vfio(&function) {
            return Ok(());
        }
        if !self.await_form(device, true) {
            return Err(LoanError::NotLetGo);
        }
        if function.driver.is_some() {
            if let Some(detaching) = family.detaching().filter(|_| loan.had_daemon) {
                steps.run(&detaching.detach_command(&self.host, loan.address)?)?;
            }
            closing::await_closed(&self.host, &loan.node_numbers)?;
        }
        drivers::bind_to_vfio(&steps, &loan.bindings)?;
        tracing::info!(device, "bound it to VFIO");
        Ok(())
    }

    /// Undoes the device's loan, if it has one.
    pub fn give_back(
        &self,
        family: &dyn Family,
        device: &str,
        lock: &File,
    ) -> Result<(), ArrangeError> {
        self.undo(family, device, lock).map_err(|cause| match cause {
            LoanError::NotClosed(NotClosed::Open(_)) => ArrangeError::Busy(cause.to_string()),
            _ => ArrangeError::Failed(format!("cannot take it back from VFIO: {cause}")),
        })
    }

    fn undo(&self, family: &dyn Family, device: &str, lock: &File) -> Result<(), LoanError> {
        let Some(mut loan) = self.loans.read(&self.host, device)? else {
            return Ok(self.loans.remove(device)?);
        };
        if loan.stage == Stage::Lent {
            // VFIO would make the unbind wait for the virtual machine's end.
            let node =
                self.group_node(device).and_then(|node| self.host.path(node).metadata().ok());
            node.map_or(Ok(()), |node| closing::check_closed(&self.host, &[node.rdev()]))?;
            drivers::restore(&Steps { host: &self.host, lock, limit: PATIENCE }, &loan.bindings)?;
            loan.stage = Stage::Returned;
            self.loans.write(&loan)?;
            tracing::info!(device, "gave it back to its own driver");
        }
        // Until then, the next claim would be refused a device that is free.
        if !self.await_form(device, false) {
            return Ok(());
        }
        if let Some(detaching) = family.detaching().filter(|_| loan.had_daemon) {
            if !self.inventory.borrow().can_reach(device) {
                return Ok(());
            }
            if let Err(cause) = detaching.reattach(loan.address) {
                tracing::warn!(device, %cause, "cannot restore what {} did", detaching.daemon());
            }
        }
        Ok(self.loans.remove(device)?)
    }

    /// Waits until discovery has seen the loan's stage, and returns whether it has.
    fn await_form(&self, device: &str, is_lent: bool) -> bool {
        let has_form = || {
            let form = self.inventory.borrow().find(device).map(|found| found.passthrough);
            (form == Some(Passthrough::Lent)) == is_lent
        };
        self.rescan.send_replace(());
        wait_until(PATIENCE, has_form)
    }
}
