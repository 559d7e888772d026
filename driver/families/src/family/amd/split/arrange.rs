//! Brings one GPU to the mode that its holders or its layout need.

use std::collections::BTreeSet;
use std::io;

use polydra_model::ArrangeError::{self, Busy, Failed};
use polydra_model::host::{entry_names, fact, read_fact};
use polydra_model::pci::Function;
use polydra_model::{DesiredState, Host, Journal, Partitioning};

use super::Splitter;
use super::entry::Entry;
use super::modes::{Choices, MODE_FILE, Mode, switches_gpus_singly};
use crate::common::changes::{function_named, read_entry, save_entry, store};
use crate::common::lost_layouts::is_held_as_it_stands;
use crate::family::amd::driver::{KERNEL_DRIVER, NAME};
use crate::family::amd::{gpu, kfd};

const IN_RESET: &str = "it is being reset";
/// How many of the processes that block a switch are named.
const MOST_NAMED: usize = 4;

/// Why the GPU should have a mode.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    NewLayout,
    UndoLayout,
    Holders,
    /// Nothing holds it, so it returns to its layout or to the mode in which we found it.
    Rest,
}

impl Partitioning for Splitter {
    fn arrange(
        &self,
        host: &Host,
        desired: &DesiredState,
        journal: &Journal,
    ) -> Result<bool, ArrangeError> {
        self.changes.conclude(&desired.device, self.attempt(host, desired, journal))
    }
}

impl Splitter {
    fn attempt(
        &self,
        host: &Host,
        desired: &DesiredState,
        journal: &Journal,
    ) -> Result<bool, ArrangeError> {
        let DesiredState { device, held, layout, .. } = desired;
        let mut stored: Option<Entry> = read_entry(journal, device).map_err(Failed)?;
        let is_whole = held.keys().all(|name| Mode::of_device(name) == Mode::Spx);
        if stored.is_none() && layout.is_none() && is_whole {
            return Ok(false);
        }
        let Some(function) = function_named(host, NAME, device, &[KERNEL_DRIVER]) else {
            // The entry stays, for when the GPU or its driver returns.
            let gone = || Failed(format!("it is not on the bus with the {KERNEL_DRIVER} driver"));
            return if held.is_empty() { Ok(false) } else { Err(gone()) };
        };
        let choices = Choices::of(&function).map_err(Failed)?;
        if choices.modes.is_empty() {
            // Another kind of GPU has taken its place.
            return save_entry::<Entry>(journal, device, None).map(|()| stored.is_some());
        }
        let current = current_mode(&function)?;
        let found = stored;
        let is_taken = is_held_as_it_stands(held.keys(), |name| Mode::of_device(name) == current);
        let entry = stored.map(|entry| entry.settled(current));
        let entry = entry.filter(|entry| !(is_taken && entry.has_lost_layout(current)));
        let entry = entry.unwrap_or(Entry::new(current));
        let (target, purpose) = target(desired, entry, current, &choices)?;
        let mut save = |entry: Option<Entry>| {
            let is_new = std::mem::replace(&mut stored, entry) != entry;
            if is_new { save_entry(journal, device, entry.as_ref()) } else { Ok(()) }
        };

        let is_for_layout = matches!(purpose, Purpose::NewLayout | Purpose::UndoLayout);
        let intent = Entry { next: is_for_layout.then_some(target), ..entry };
        let (mut written, mut reached) = (Ok(()), current);
        if target != current {
            save(Some(intent))?;
            let value = target.name().to_ascii_uppercase();
            written = self.changes.make(journal, || store(&function.dir.join(MODE_FILE), value))?;
            reached = current_mode(&function)?;
        }
        let is_ruled_out = written.as_ref().is_err_and(|error| code(error) == libc::EINVAL);
        let entry = intent.settled(reached);
        let is_over = match purpose {
            // After a change of the memory mode, there may be no way back.
            Purpose::UndoLayout | Purpose::Rest if is_ruled_out => true,
            Purpose::UndoLayout if reached == target => true,
            _ => entry.layout.is_none() && reached == entry.before,
        };
        save((!is_over).then_some(entry))?;
        let is_changed = reached != current || stored != found;
        if is_changed {
            self.changes.announce();
        }

        let cause = match written {
            Ok(()) if reached == target => return Ok(is_changed),
            Ok(()) => format!("the driver accepted {target}, and stayed in {reached}"),
            Err(error) if code(&error) == libc::EBUSY => {
                let cause = format!("its switch to {target} waits for {}", users(host, &function));
                // A claim that has ended need not wait. The next holder's set-up does.
                return Err(if purpose == Purpose::Rest { Failed(cause) } else { Busy(cause) });
            }
            Err(error) if code(&error) == libc::EPERM => return Err(Failed(IN_RESET.into())),
            Err(_) if is_ruled_out => choices.ruled_out(target),
            Err(error) => format!("cannot switch it to {target}: {error}"),
        };
        if purpose == Purpose::NewLayout {
            self.changes.refuse(device, choices.attempt(target), cause.clone());
        }
        Err(Failed(cause))
    }
}

fn target(
    desired: &DesiredState,
    entry: Entry,
    current: Mode,
    choices: &Choices,
) -> Result<(Mode, Purpose), ArrangeError> {
    let held = BTreeSet::from_iter(desired.held.keys().map(|name| Mode::of_device(name)));
    let may_have = |mode| entry.follows_holders() || [current, entry.at_rest()].contains(&mode);
    match (desired.layout.as_deref(), &Vec::from_iter(held)[..]) {
        (Some([]), _) => Ok((entry.before, Purpose::UndoLayout)),
        (Some(layout), _) => Ok((choices.choose(layout).map_err(Failed)?, Purpose::NewLayout)),
        (None, []) => Ok((entry.at_rest(), Purpose::Rest)),
        (None, &[mode]) if may_have(mode) => Ok((mode, Purpose::Holders)),
        (None, _) => Err(Failed(format!("it stays in the mode {current}, which a holder lacks"))),
    }
}

fn current_mode(function: &Function) -> Result<Mode, ArrangeError> {
    let text = read_fact(&function.dir.join(MODE_FILE)).map_err(|error| match code(&error) {
        libc::EPERM => Failed(IN_RESET.into()),
        _ => Failed(format!("cannot read {MODE_FILE}: {error}")),
    })?;
    let text = text.unwrap_or_default();
    Mode::named(&text).ok_or_else(|| Failed(format!("{text:?} is no known compute mode")))
}

fn code(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(0)
}

/// The processes that keep the driver from switching this GPU. KFD gives each process a file for
/// every GPU that its device cgroup allows, whether or not it uses that GPU.
fn users(host: &Host, function: &Function) -> String {
    let topology = kfd::read(host);
    let gpu = gpu::join(host, std::slice::from_ref(function), &topology).remove(&function.address);
    let nodes = gpu.unwrap_or_default().nodes;
    let (processes, is_single) = (host.path(kfd::PROCESSES), switches_gpus_singly(host));
    let blocks = |process: &String| {
        let has = |id| processes.join(process).join(format!("vram_{id}")).exists();
        !is_single || nodes.iter().filter_map(|node| node.gpu_id).any(has)
    };
    let describe = |process: String| match fact(&host.path(format!("/proc/{process}/comm"))) {
        Some(name) => format!("process {process} ({name})"),
        None => format!("process {process}"),
    };
    let mut blocking = entry_names(&processes).into_iter().filter(blocks);
    let mut named = Vec::from_iter(blocking.by_ref().take(MOST_NAMED).map(describe));
    named
        .extend(Some(blocking.count()).filter(|more| *more > 0).map(|more| format!("{more} more")));
    match (named.join(", "), is_single) {
        (named, _) if named.is_empty() => "the driver to finish with a process or a reset".into(),
        (named, true) => format!("{named} to close /dev/kfd"),
        (named, false) => format!(
            "{named} to close /dev/kfd, since this driver switches no GPU while any is in use"
        ),
    }
}
