//! The vendors' own error codes, whether or not they are faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use polydra_model::Discovery;

use super::page::{Page, labels};
use super::rows::Row;

/// For each device. Any further code counts as `other`.
const MOST_CODES: usize = 32;

#[derive(Default)]
struct Seen {
    counts: BTreeMap<String, u64>,
    /// Those that held at the last discovery.
    lasting: BTreeSet<String>,
}

static BY_DEVICE: Mutex<BTreeMap<String, Seen>> = Mutex::new(BTreeMap::new());

fn by_device() -> MutexGuard<'static, BTreeMap<String, Seen>> {
    BY_DEVICE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Seen {
    fn count(&mut self, code: &str) {
        let has_room = self.counts.len() < MOST_CODES || self.counts.contains_key(code);
        *self.counts.entry(if has_room { code } else { "other" }.into()).or_default() += 1;
    }
}

pub fn count_signal(device: &str, code: &str) {
    by_device().entry(device.into()).or_default().count(code);
}

/// A signal that lasts counts once, when it begins.
pub fn count_vitals(found: &Discovery) {
    let mut all = by_device();
    for device in &found.devices {
        let codes: BTreeSet<_> = device.vitals.signals.iter().map(|own| own.code.clone()).collect();
        if codes.is_empty() && !all.contains_key(&device.name) {
            continue;
        }
        let seen = all.entry(device.name.clone()).or_default();
        (&codes - &seen.lasting).iter().for_each(|code| seen.count(code));
        if !device.vitals.partial {
            seen.lasting.clear();
        }
        seen.lasting.extend(codes);
    }
}

pub fn add(page: &mut Page, rows: &[Row]) {
    let mut series = Vec::new();
    for (device, seen) in by_device().iter() {
        let is_its = |row: &&Row| row.name() == device || row.physical() == device;
        let Some(row) = rows.iter().find(is_its) else { continue };
        let own = row.labels_as(device);
        series.extend(
            seen.counts.iter().map(|(code, n)| (labels(&own, [("code", code)]), *n as f64)),
        );
    }
    page.counter("polydra_device_signals", "Health signals, by the vendor's code", series);
}

#[cfg(test)]
mod tests {
    use polydra_model::{Device, Reason, Signal};

    use super::*;

    #[test]
    fn a_lasting_signal_counts_once_and_codes_are_bounded() {
        let discover = |holds: bool| {
            let mut device = Device::new("signals", "a");
            device.vitals.signals.extend(holds.then(|| Signal::fatal(Reason::Link, "down", "")));
            count_vitals(&Discovery { devices: vec![device], ..Discovery::default() });
        };
        [true, true, false, true].into_iter().for_each(discover);
        (0..100).for_each(|code| count_signal("signals-a", &code.to_string()));
        let counts = by_device()["signals-a"].counts.clone();
        assert_eq!((counts["down"], counts["other"], counts.len()), (2, 69, MOST_CODES + 1));
    }
}
