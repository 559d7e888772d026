//! The signs of a broken GPU.

use std::io;

use polydra_model::pci::Function;
use polydra_model::{Device, Discovery, Reason, Severity, Signal};

use super::driver::card_dir;

pub const CODES: &[&str] = &["wedged", "survivability-mode", "error-state"];

/// Adds to the device's vitals. `refusal` is how the driver failed a query, if it did.
pub fn examine(
    function: &Function,
    refusal: Option<io::Error>,
    device: &mut Device,
    found: &mut Discovery,
) {
    match refusal {
        Some(error) if error.raw_os_error() == Some(libc::ECANCELED) => {
            let detail = "its driver has given it up; rebind or reset it";
            device.vitals.signals.push(Signal::fatal(Reason::NeedsReset, "wedged", detail));
        }
        // No driver is behind the node, so the GPU cannot be wedged.
        Some(error) if error.raw_os_error() == Some(libc::ENXIO) => {}
        // A missing node is reported as the device's fault.
        Some(error) if error.kind() == io::ErrorKind::NotFound => device.vitals.partial = true,
        Some(error) => {
            found.lacks_health_source(device, format!("its driver cannot be asked: {error}"))
        }
        None => {}
    }
    let vitals = &mut device.vitals;
    // The file's existence decides, because only root may read it and its wording varies.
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
}
