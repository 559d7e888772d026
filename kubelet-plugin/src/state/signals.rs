//! Counts the vendors' error codes for each device, whether or not they are faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use polydra_model::Discovery;

/// How many codes one device has counters for. Any further code counts as `other`.
const MAX_CODES: usize = 32;

/// How often each code has occurred.
pub type CountsByCode = BTreeMap<String, u64>;

#[derive(Default)]
struct DeviceSignals {
    counts: CountsByCode,
    /// The codes that the device showed at the last discovery.
    ongoing: BTreeSet<String>,
}

static BY_DEVICE: Mutex<BTreeMap<String, DeviceSignals>> = Mutex::new(BTreeMap::new());

fn by_device() -> MutexGuard<'static, BTreeMap<String, DeviceSignals>> {
    BY_DEVICE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DeviceSignals {
    fn count(&mut self, code: &str) {
        let has_room = self.counts.len() < MAX_CODES || self.counts.contains_key(code);
        *self.counts.entry(if has_room { code } else { "other" }.into()).or_default() += 1;
    }
}

/// Counts a signal that the driver reported as a single event.
pub fn count_event(device: &str, code: &str) {
    by_device().entry(device.into()).or_default().count(code);
}

/// Counts the signals that a discovery read. A signal that lasts counts once, when it begins.
pub fn count_vitals(found: &Discovery) {
    let mut by_device = by_device();
    for device in &found.devices {
        let codes: BTreeSet<_> =
            device.vitals.signals.iter().map(|signal| signal.code.clone()).collect();
        if codes.is_empty() && !by_device.contains_key(&device.name) {
            continue;
        }
        let signals = by_device.entry(device.name.clone()).or_default();
        (&codes - &signals.ongoing).iter().for_each(|code| signals.count(code));
        // A partial reading does not show that a signal has ended.
        if !device.vitals.partial {
            signals.ongoing.clear();
        }
        signals.ongoing.extend(codes);
    }
}

/// Returns the counts since the agent started, by device name.
pub fn counts() -> Vec<(String, CountsByCode)> {
    by_device().iter().map(|(device, signals)| (device.clone(), signals.counts.clone())).collect()
}

#[cfg(test)]
mod tests {
    use polydra_model::{Device, Reason, Signal};

    use super::*;

    #[test]
    fn a_lasting_signal_counts_once_and_codes_are_bounded() {
        let discover = |is_down: bool| {
            let mut device = Device::new("signals", "a");
            device.vitals.signals.extend(is_down.then(|| Signal::fatal(Reason::Link, "down", "")));
            count_vitals(&Discovery { devices: vec![device], ..Discovery::default() });
        };
        [true, true, false, true].into_iter().for_each(discover);
        (0..100).for_each(|code| count_event("signals-a", &code.to_string()));
        let counts = by_device()["signals-a"].counts.clone();
        assert_eq!((counts["down"], counts["other"], counts.len()), (2, 69, MAX_CODES + 1));
    }
}
