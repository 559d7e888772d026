//! The signs of a broken GPU.

use std::io;

use polydra_model::pci::Function;
use polydra_model::{Reason, Severity, Signal, Vitals};

use super::card_dir;

pub const CODES: &[&str] = &["wedged", "survivability-mode", "error-state"];

/// `refusal` is how the driver failed a query, if it did.
pub fn read(function: &Function, refusal: Option<io::Error>) -> Vitals {
    let mut vitals = Vitals::default();
    match refusal.map(|error| error.raw_os_error()) {
        Some(Some(libc::ECANCELED)) => {
            let detail = "its driver has given it up; rebind or reset it";
            vitals.signals.push(Signal::fatal(Reason::NeedsReset, "wedged", detail));
        }
        // No driver is behind the node, so none holds it wedged.
        None | Some(Some(libc::ENXIO)) => {}
        Some(_) => vitals.partial = true,
    }
    // Only root may read it, and its wording varies.
    if function.dir.join("survivability_mode").exists() {
        let detail = "its firmware must be flashed again";
        vitals.signals.push(Signal::fatal(Reason::Hardware, "survivability-mode", detail));
    }
    let dump = card_dir(function).and_then(|card| vitals.read(&card.join("error")));
    if dump.is_some_and(|text| !text.starts_with("No error state collected")) {
        let hang = Signal::fatal(
            Reason::Hardware,
            "error-state",
            "a job hung, and its driver kept a dump",
        );
        vitals.signals.push(hang.of_severity(Severity::Harmless));
    }
    vitals
}
