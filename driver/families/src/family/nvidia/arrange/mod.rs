//! Brings one GPU to its desired state, in a loop: inspect it, write the next change to the
//! journal, make the change, and inspect it again.

mod mps;
mod steps;
pub mod time_slice;

use polydra_model::pci::{self, Address};
use polydra_model::{ArrangeError, DesiredState, Device, Host, HostError, Journal};

use super::catalog::NAME;
use super::install::Install;
use super::journal::{Entry, TimeSlice, epoch};
use super::mig::{layout, placement};
use super::nvml::{Call, Change, Client, Failure, MigIds, MigState};
use crate::common::lost_layouts::is_held_as_it_stands;
use ArrangeError::{Busy, Failed};

pub struct Arranger<'a> {
    pub host: &'a Host,
    pub nvml: &'a Client,
    pub install: Result<Install, HostError>,
    pub desired: &'a DesiredState,
    pub journal: &'a Journal,
    /// Whether the hardware or what we know of it has changed, even if it then failed.
    pub is_changed: bool,
}

impl Arranger<'_> {
    pub fn run(&mut self) -> Result<(), ArrangeError> {
        let DesiredState { device, held, settings, layout, compute_shares, keeps_settings, .. } =
            self.desired;
        let is_asked = layout.is_some()
            || compute_shares.is_some()
            || settings.contains_key(time_slice::SETTING.name)
            || held.keys().any(|name| placement::is_ours(name));
        if !is_asked && !self.journal.has(device) {
            return Ok(());
        }
        let address = address_in(device).ok_or_else(|| Failed(format!("{device} is no GPU")))?;
        let mut entry = Entry::read(self.journal, device).map_err(Failed)?;
        if held.is_empty() && pci::has_bus(self.host) && pci::function(self.host, address).is_none()
        {
            // The GPU has left the bus, and all that we did to it went with it.
            self.stop_mps_daemon()?;
            return self.save(&Entry::default());
        }
        let state = self.inspect(address, &mut entry)?;
        if entry.has_mps && compute_shares.is_none() && !keeps_settings {
            self.end_mps(address, &mut entry)?;
        }
        if !state.is_enabled && is_held_as_it_stands(held.keys(), |name| name == device) {
            self.is_changed |= !std::mem::take(&mut entry.layout).is_empty();
        }
        if let Some(wanted) = layout {
            let before = entry.layout.clone();
            entry.lay_out(layout::plan(&state, &entry.foreign(&state), wanted).map_err(Failed)?);
            self.is_changed |= entry.layout != before;
        }
        // A GPU in MIG mode has no time slice.
        if settings.contains_key(time_slice::SETTING.name) {
            self.split(address, state.clone(), &mut entry)?;
            self.set_time_slice(&state.uuid, &mut entry)?;
        } else {
            let undone = self.set_time_slice(&state.uuid, &mut entry);
            self.split(address, state.clone(), &mut entry).and(undone)?;
        }
        compute_shares
            .map_or(Ok(()), |shares| self.start_mps(address, &state.uuid, shares, &mut entry))
    }

    fn inspect(&self, address: Address, entry: &mut Entry) -> Result<MigState, ArrangeError> {
        let state = self.nvml.call(address, Call::Inspect, self.nvml.timeout);
        let state = state.map_err(|cause| Failed(format!("cannot read its MIG state: {cause}")))?;
        entry.settle(&state, &epoch(self.host).map_err(Failed)?);
        Ok(state)
    }

    fn save(&self, entry: &Entry) -> Result<(), ArrangeError> {
        entry.save(self.journal, &self.desired.device).map_err(Failed)
    }

    /// Makes and destroys MIG instances. A change that fails holds up only the changes that depend
    /// on it, and the first failure is returned.
    fn split(
        &mut self,
        address: Address,
        mut state: MigState,
        entry: &mut Entry,
    ) -> Result<(), ArrangeError> {
        let whole = Device::on_pci(NAME, address);
        let (mut tried, mut failures) = (Vec::new(), Vec::new());
        loop {
            let wanted = steps::wanted(&state, entry, &whole, self.desired);
            let due = steps::due(&state, entry, &wanted);
            let Some(change) = due.iter().find(|change| !tried.contains(*change)) else {
                let undone = |change| {
                    format!("NVML agreed to {}, and did not", steps::describe(change, &state))
                };
                failures.extend(due.first().map(undone).map(Failed));
                break;
            };
            steps::intend(entry, change, &state, &wanted);
            self.save(entry)?;
            match self.nvml.call(address, Call::Change(change.clone()), self.nvml.timeout) {
                Ok(()) => self.is_changed = true,
                Err(cause @ Failure::Unanswered(_)) => return Err(error(change, &state, &cause)),
                Err(cause) => {
                    // If an instance is at that placement now, someone else was quicker to make it.
                    entry
                        .made
                        .retain(|made| *change != Change::CreateGpuInstance(made.spot.clone()));
                    self.save(entry)?;
                    failures.push(error(change, &state, &cause));
                }
            }
            tried.push(change.clone());
            state = self.inspect(address, entry)?;
        }
        self.save(entry)?;
        if state.is_enabled && self.desired.held.contains_key(&whole.name) {
            failures.push(Failed("it is in MIG mode, so it cannot be used whole".into()));
        }
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    fn set_time_slice(&mut self, uuid: &str, entry: &mut Entry) -> Result<(), ArrangeError> {
        let wanted = self.desired.settings.get(time_slice::SETTING.name);
        let done = wanted.map(|length| TimeSlice { length: length.clone(), is_set: true });
        if entry.time_slice == done || (wanted.is_none() && self.desired.keeps_settings) {
            return Ok(());
        }
        let length = wanted.map_or(time_slice::DEFAULT, String::as_str);
        let fail =
            |cause: String| Failed(format!("cannot set its time slice to {length}: {cause}"));
        let install = self.install.as_ref().map_err(|cause| fail(cause.to_string()))?;
        entry.time_slice = Some(TimeSlice { length: length.into(), is_set: false });
        self.save(entry)?;
        time_slice::set(self.host, install, uuid, length, self.nvml.timeout).map_err(fail)?;
        (entry.time_slice, self.is_changed) = (done, true);
        self.save(entry)
    }
}

/// The error for a failed change. It is `Busy` only for an instance in use, because that keeps its
/// claim prepared. A change of mode can also be blocked by a mere monitor that has the GPU open.
fn error(change: &Change, state: &MigState, cause: &Failure) -> ArrangeError {
    let message = format!("cannot {}: {cause}", steps::describe(change, state));
    match (change, cause) {
        (Change::DestroyComputeInstance(_) | Change::DestroyGpuInstance(_), Failure::InUse) => {
            Busy(message)
        }
        _ => Failed(message),
    }
}

fn address_in(name: &str) -> Option<Address> {
    let (rest, function) = name.strip_prefix(NAME)?.strip_prefix('-')?.rsplit_once('-')?;
    format!("{}.{function}", rest.replace('-', ":")).parse().ok()
}

/// The IDs of an instance that we made. The journal has them as soon as the instance exists,
/// whichever agent made it.
pub fn ids_of(
    host: &Host,
    journal: &Journal,
    whole: &Device,
    name: &str,
) -> Result<MigIds, String> {
    let (entry, epoch) = (Entry::read(journal, &whole.name)?, epoch(host)?);
    let made = entry.made.iter().find(|made| entry.is_of(&epoch) && made.spot.name(whole) == name);
    let ids = made.and_then(|made| {
        Some(MigIds {
            gpu_instance: made.gpu_instance?,
            compute_instance: made.compute.as_ref()?.id,
        })
    });
    ids.ok_or_else(|| "its MIG instance has not been made; another may be in its place".into())
}
