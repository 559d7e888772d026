//! Tells the instances of others that a reboot took from those that someone destroyed.
//!
//! A container keeps the nodes of a destroyed instance, and they would open the next instance that
//! gets the same IDs. No container outlasts a reboot. So a file for each GPU has the last boot in
//! which the agent saw an instance that it did not make.

use std::collections::BTreeSet;

use polydra_model::{Context, Discovery, Host, Journal, Problem, physical_name, versioned};
use serde::{Deserialize, Serialize};

use crate::common::changes::boot_id;
use crate::family::nvidia::mig::placement::is_ours;

const VERSION: u64 = 1;

/// The field names are a stored format.
#[derive(Serialize, Deserialize)]
struct Sighting {
    version: u64,
    boot: String,
}

/// Records the GPUs on which `found` has instances of others. On each other GPU that we split, it
/// passes over the held instances that a reboot took.
pub fn follow(host: &Host, context: &Context, found: &mut Discovery) {
    let Some((journal, boot)) = context.journal.as_ref().zip(boot_id(host).ok()) else { return };
    let is_foreign = |name: &&String| physical_name(name) != *name && !is_ours(name);
    let names = found.devices.iter().map(|device| &device.name).filter(is_foreign);
    let seen = BTreeSet::from_iter(names.map(|name| physical_name(name)));
    // Only the agent listens for events, and no other caller may write.
    for whole in seen.iter().filter(|_| context.notify.is_some()) {
        if let Err(message) = record(&file(journal, whole), &boot) {
            found.problems.push(Problem { device: None, message });
        }
    }
    for name in context.held.iter().filter(is_foreign) {
        let whole = physical_name(name);
        let is_split_by_us = found.layouts_due.contains_key(whole) || journal.has(whole);
        let is_of_earlier_boot =
            || last_boot(&file(journal, whole)).is_some_and(|last| last != boot);
        if is_split_by_us && !seen.contains(whole) && is_of_earlier_boot() {
            found.passed_over.insert(name.clone());
        }
    }
}

fn file(journal: &Journal, whole: &str) -> versioned::File {
    versioned::File::new(journal.path(whole).with_extension("seen"), VERSION)
}

/// A file that cannot be read proves no reboot.
fn last_boot(file: &versioned::File) -> Option<String> {
    file.read::<Sighting>().ok().flatten().map(|sighting| sighting.boot)
}

fn record(file: &versioned::File, boot: &str) -> Result<(), String> {
    if last_boot(file).is_some_and(|last| last == boot) {
        return Ok(());
    }
    // The old file goes first, so that it proves nothing if a full disk refuses the new one.
    let sighting = Sighting { version: VERSION, boot: boot.into() };
    let written = file.remove().and_then(|()| file.write(&sighting));
    written.map_err(|cause| format!("cannot write {}: {cause}", file.path().display()))
}
