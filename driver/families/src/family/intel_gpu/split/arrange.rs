//! Gives one GPU the virtual functions of its layout.

use std::io;

use polydra_model::ArrangeError::{self, Busy, Failed};
use polydra_model::host::fact;
use polydra_model::pci::{self, Function};
use polydra_model::{DesiredState, Host, Journal, Partitioning};

use super::Splitter;
use super::entry::{Entry, Made};
use super::sriov::{self, COUNT_FILE, virtual_functions};
use crate::common::changes::{boot_id, function_named, read_entry, save_entry, store};
use crate::common::lost_layouts::is_held_as_it_stands;
use crate::family::intel_gpu::driver::{DRIVERS, NAME};
use crate::family::intel_gpu::{memory, vendor};

/// How long a function may run while others wait, and how long it has to give way. These are the
/// values that later kernels choose by themselves. Earlier ones leave 0, which means no limit.
const TURN_LIMITS: [(&str, u32); 2] = [("exec_quantum_ms", 16), ("preempt_timeout_us", 16_000)];

struct Arranger<'a> {
    splitter: &'a Splitter,
    host: &'a Host,
    journal: &'a Journal,
    device: &'a str,
    function: Function,
    boot: String,
    entry: Entry,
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
        let device = desired.device.as_str();
        let entry: Option<Entry> = read_entry(journal, device).map_err(Failed)?;
        if entry.is_none() && desired.layout.is_none() {
            return Ok(false);
        }
        // The entry of a GPU that is gone stays, for when the GPU or its driver returns.
        let Some(function) = function_named(host, NAME, device, DRIVERS) else { return Ok(false) };
        let (before, boot) = (sriov::count(&function), boot_id(host).map_err(Failed)?);
        let entry = entry.unwrap_or_default();
        let found = entry.clone();
        let mut gpu = Arranger { splitter: self, host, journal, device, function, boot, entry };
        let outcome = gpu.run(desired);
        let is_changed = gpu.entry != found || sriov::count(&gpu.function) != before;
        if is_changed {
            self.changes.announce();
        }
        outcome.map(|()| is_changed)
    }
}

impl Arranger<'_> {
    fn run(&mut self, desired: &DesiredState) -> Result<(), ArrangeError> {
        let count = self.count()?;
        let Some(laid_out) = self.entry.laid_out(count, &self.boot) else {
            return self.save(Entry::default());
        };
        if self.entry.next.is_some() {
            self.record()?;
        }
        let is_taken = is_held_as_it_stands(desired.held.keys(), |name| name == self.device);
        match &desired.layout {
            Some(layout) => {
                self.change(laid_out, sriov::count_for(&self.function, layout).map_err(Failed)?)?
            }
            None if count == laid_out => {}
            None if count == 0 && is_taken => self.save(Entry::default())?,
            None if desired.held.contains_key(self.device) => {
                return Err(Failed("its layout leaves only virtual functions to hold".into()));
            }
            None => self.restore(laid_out, desired.held.is_empty())?,
        }
        self.limit_turns()
    }

    /// Goes from one layout to another. If the driver refuses the new one, the old is made again.
    fn change(&mut self, old: usize, new: usize) -> Result<(), ArrangeError> {
        if self.count()? == new {
            return self.record();
        }
        self.check_unused()?;
        let Err(error) = self.set_count(new, Some(new))? else { return self.record() };
        let mut cause = format!("the driver refuses {new} virtual functions: {error}");
        if self.count()? != old
            && let Err(error) = self.set_count(old, Some(old))?
        {
            cause += &format!("; it also refuses the {old} that it had: {error}");
        }
        self.record()?;
        // This comes last, because it puts the GPU on offer again.
        self.splitter.changes.refuse(self.device, new.to_string(), cause.clone());
        Err(Failed(cause))
    }

    /// Makes the layout again after a reboot. If that fails and nobody waits for it, the layout is
    /// forgotten, so that the whole GPU is served.
    fn restore(&mut self, count: usize, is_free: bool) -> Result<(), ArrangeError> {
        let outcome = self.set_count(count, None)?;
        if outcome.is_ok() || is_free {
            self.record()?;
        }
        outcome.map_err(|error| Failed(format!("cannot enable its virtual functions: {error}")))
    }

    /// Writes down the intent and then sets the count. The inner result is the driver's answer.
    fn set_count(
        &mut self,
        count: usize,
        next: Option<usize>,
    ) -> Result<io::Result<()>, ArrangeError> {
        self.save(Entry { boot: self.boot.clone(), next, ..self.entry.clone() })?;
        let steps = [(self.count()? != 0).then_some(0), (count != 0).then_some(count)];
        let file = self.function.dir.join(COUNT_FILE);
        let write = || steps.into_iter().flatten().try_for_each(|count| store(&file, count));
        self.splitter.changes.make(self.journal, write)
    }

    /// The kernel would take a function away even from a virtual machine that has it.
    fn check_unused(&self) -> Result<(), ArrangeError> {
        for vf in self.functions().into_iter().flatten() {
            if let Some(driver) = vf.driver.as_ref().filter(|_| !vf.is_bound_to(DRIVERS)) {
                let address = vf.address;
                return Err(Busy(format!(
                    "its new layout waits for {driver} to let go of {address}"
                )));
            }
        }
        Ok(())
    }

    /// Records the functions that exist now as the layout.
    fn record(&mut self) -> Result<(), ArrangeError> {
        let made = |vf: Function| Made {
            address: vf.address.to_string(),
            memory_bytes: memory::query(self.host, &vf).ok().map(|memory| memory.bytes),
            listed_as: vendor::listing(&vf).map(|listing| listing.id),
        };
        let functions = self.functions().into_iter().map(|vf| vf.map(made).unwrap_or_default());
        let mut functions = Vec::from_iter(functions);
        functions.resize(self.count()?, Made::default());
        self.save(Entry { boot: self.boot.clone(), functions, next: None })
    }

    /// Keeps one function from having the GPU for as long as it likes. An admin's own limits stay,
    /// and the driver drops all limits when the functions are disabled.
    fn limit_turns(&self) -> Result<(), ArrangeError> {
        for number in 1..=self.entry.functions.len() {
            for (name, limit) in TURN_LIMITS {
                let file = self.function.dir.join(format!("sriov_admin/vf{number}/profile/{name}"));
                if fact(&file).is_none_or(|value| value != "0") {
                    continue;
                }
                // EPERM means that this hardware or firmware has no such limit.
                if let Err(error) = store(&file, limit)
                    && error.raw_os_error() != Some(libc::EPERM)
                {
                    return Err(Failed(format!("cannot set {name} of vf{number}: {error}")));
                }
            }
        }
        Ok(())
    }

    fn count(&self) -> Result<usize, ArrangeError> {
        sriov::count(&self.function).map_err(Failed)
    }

    fn functions(&self) -> Vec<Option<Function>> {
        let addresses = virtual_functions(&self.function).into_iter();
        addresses.map(|(_, address)| pci::function(self.host, address?)).collect()
    }

    /// An entry with no layout and no change under way is removed.
    fn save(&mut self, entry: Entry) -> Result<(), ArrangeError> {
        let is_needed = !entry.functions.is_empty() || entry.next.is_some();
        save_entry(self.journal, self.device, is_needed.then_some(&entry))?;
        self.entry = if is_needed { entry } else { Entry::default() };
        Ok(())
    }
}
