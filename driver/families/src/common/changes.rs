//! What a family needs in order to split its devices by writing to sysfs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use polydra_model::pci::{self, Function};
use polydra_model::{ArrangeError, Context, Device, Event, Host, Journal, Notify, versioned};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lost_layouts::Failures;
use super::shared::Shared;

/// Keeps one family's changes apart from each other and from its discoveries, and remembers the
/// layouts that the driver has refused.
///
/// A driver takes a device's files away while it changes the device, which a discovery would report
/// as a fault. The lock is a file beside the journal's entries, because two agents may be running.
pub struct Changes {
    family: &'static str,
    notify: Shared<Option<Notify>>,
    refusals: Shared<BTreeMap<String, Refusal>>,
    pub failures: Failures,
}

struct Refusal {
    layout: String,
    cause: String,
}

impl Changes {
    pub fn new(family: &'static str) -> Self {
        Self {
            family,
            notify: Shared::default(),
            refusals: Shared::default(),
            failures: Failures::default(),
        }
    }

    fn lock_path(&self, journal: &Journal) -> PathBuf {
        journal.path(self.family).with_extension("lock")
    }

    /// Runs a discovery while no change is under way.
    pub fn observe<T>(&self, host: &Host, context: &Context, discover: impl Fn(&Host) -> T) -> T {
        self.notify.lock().clone_from(&context.notify);
        let Some(path) = context.journal.as_ref().map(|journal| self.lock_path(journal)) else {
            return discover(host);
        };
        // The file is made for the first change, which may begin during this discovery.
        if let Some(found) = (!path.exists()).then(|| discover(host)).filter(|_| !path.exists()) {
            return found;
        }
        // Without the lock, the worst outcome is a fault that the next discovery ends.
        let _lock = File::open(&path).and_then(|file| file.lock_shared().map(|()| file));
        // The caller's list of PCI functions may be from before the last change.
        discover(&Host::new(host.path("/")))
    }

    /// Makes a change while no discovery and no other change is under way. Its intent must be in
    /// the journal already, so that a new holder waits for it.
    pub fn make<T>(
        &self,
        journal: &Journal,
        change: impl FnOnce() -> T,
    ) -> Result<T, ArrangeError> {
        let path = self.lock_path(journal);
        let file = File::options().create(true).append(true).open(&path);
        let _lock = file.and_then(|file| file.lock().map(|()| file)).map_err(|cause| {
            ArrangeError::Failed(format!("cannot lock {}: {cause}", path.display()))
        })?;
        Ok(change())
    }

    /// Asks the agent for a new discovery.
    pub fn announce(&self) {
        let notify = self.notify.lock().clone();
        notify.iter().for_each(|notify| notify(Event::LookAgain));
    }

    /// Remembers how an attempt to arrange a device has ended, and passes the outcome on.
    pub fn conclude<T>(
        &self,
        device: &str,
        outcome: Result<T, ArrangeError>,
    ) -> Result<T, ArrangeError> {
        if self.failures.record(device, &outcome) {
            self.announce();
        }
        outcome
    }

    /// Remembers why the driver refused a layout. Each new attempt would withdraw the device.
    pub fn refuse(&self, device: &str, layout: String, cause: String) {
        self.refusals.lock().insert(device.into(), Refusal { layout, cause });
        self.announce();
    }

    /// Why the driver refused the layout that the device should have. A refusal is forgotten as
    /// soon as another layout is wanted, or none.
    pub fn refusal(&self, device: &str, wanted: Option<&str>) -> Option<String> {
        let mut refusals = self.refusals.lock();
        refusals.retain(|name, refusal| name != device || Some(refusal.layout.as_str()) == wanted);
        refusals.get(device).map(|refusal| refusal.cause.clone())
    }
}

pub fn boot_id(host: &Host) -> Result<String, String> {
    host.boot_id().map_err(|error| error.to_string())
}

/// Writes a value to a file of sysfs. The error is the driver's own.
pub fn store(file: &Path, value: impl ToString) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(value.to_string().as_bytes())
}

/// The PCI function of the whole device with this name, if it is bound to one of `drivers`.
pub fn function_named(host: &Host, family: &str, name: &str, drivers: &[&str]) -> Option<Function> {
    pci::functions(host).into_iter().find(|function| {
        function.is_bound_to(drivers) && Device::on_pci(family, function.address).name == name
    })
}

/// The format of the entries that [`read_entry`] and [`save_entry`] keep.
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u64,
    #[serde(flatten)]
    entry: T,
}

/// Reads a whole device's journal entry, if it has one.
pub fn read_entry<T: DeserializeOwned>(
    journal: &Journal,
    device: &str,
) -> Result<Option<T>, String> {
    let file = versioned::File::new(journal.path(device), VERSION);
    let stored = file.read::<Stored<T>>();
    let stored = stored.map_err(|cause| format!("cannot read {}: {cause}", file.path().display()));
    Ok(stored?.map(|stored| stored.entry))
}

/// Durably replaces a whole device's journal entry, or removes it.
pub fn save_entry<T: Serialize>(
    journal: &Journal,
    device: &str,
    entry: Option<&T>,
) -> Result<(), ArrangeError> {
    let file = versioned::File::new(journal.path(device), VERSION);
    let saved = match entry {
        Some(entry) => file.write(&Stored { version: VERSION, entry }),
        None => file.remove(),
    };
    let path = file.path().display();
    saved.map_err(|cause| ArrangeError::Failed(format!("cannot write {path}: {cause}")))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn node() -> (tempfile::TempDir, Journal, Context) {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::new(dir.path().into());
        (dir, journal.clone(), Context { journal: Some(journal), ..Context::default() })
    }

    #[test]
    fn a_discovery_that_the_first_change_interrupts_is_made_again() {
        let ((dir, journal, context), changes) = (node(), Changes::new("acme"));
        let is_changed = Cell::new(false);
        let saw_the_change = changes.observe(&Host::new(dir.path()), &context, |_| {
            let seen = is_changed.get();
            if !seen {
                changes.make(&journal, || is_changed.set(true)).unwrap();
            }
            seen
        });
        assert!(saw_the_change);
        assert_eq!(journal.devices(), [""; 0]);
    }

    #[test]
    fn another_agent_can_neither_discover_during_a_change_nor_change_during_a_discovery() {
        let ((dir, journal, context), changes) = (node(), Changes::new("acme"));
        let other = || File::open(changes.lock_path(&journal)).unwrap();
        assert!(changes.make(&journal, || other().try_lock_shared().is_err()).unwrap());
        assert!(changes.observe(&Host::new(dir.path()), &context, |_| other().try_lock().is_err()));
    }

    #[test]
    fn a_refusal_lasts_while_the_same_layout_is_wanted() {
        let changes = Changes::new("acme");
        changes.refuse("acme-1", "four".into(), "no room".into());
        assert_eq!(changes.refusal("acme-2", None), None);
        assert_eq!(changes.refusal("acme-1", Some("four")).as_deref(), Some("no room"));
        assert_eq!(changes.refusal("acme-1", Some("two")), None);
        assert_eq!(changes.refusal("acme-1", Some("four")), None);
    }
}
