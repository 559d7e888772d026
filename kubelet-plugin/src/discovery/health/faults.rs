//! The faults of devices. These types are a stored format, which later releases must read whole.

use std::collections::BTreeMap;
use std::time::Instant;

use polydra_model::{Device, Reason, ResetProgress, Vitals, pci};
use serde::{Deserialize, Serialize};

/// The records by device name. A whole device's record also applies to each of its partitions.
pub type Records = BTreeMap<String, Record>;

/// The current faults of one device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The serial number of the whole device, or empty if it is not known.
    pub id: String,
    /// The key of the config's declaration of the device, if the config is what makes it exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declaration: Option<String>,
    /// How many times in a row the device has failed soon after it recovered.
    pub relapses: u32,
    /// The faults, by the code of the signal that raised each.
    pub faults: BTreeMap<String, Fault>,
}

impl Record {
    /// Returns a record that has no fault yet.
    pub fn new(device: &Device, relapses: u32) -> Self {
        Self {
            id: serial(device).unwrap_or_default().to_owned(),
            declaration: device.declaration.clone(),
            relapses,
            faults: BTreeMap::new(),
        }
    }

    /// Whether `device` is known to have replaced the hardware that had these faults.
    pub fn is_of_other_hardware(&self, device: &Device) -> bool {
        !self.id.is_empty() && serial(device).is_some_and(|serial| serial != self.id)
    }
}

/// Returns the serial number of the whole device. While that cannot be read, the device's ID is its
/// PCI address, and this returns `None` so that the change is not taken for new hardware.
pub fn serial(device: &Device) -> Option<&str> {
    let id = device.parent.as_ref().unwrap_or(&device.id);
    id.parse::<pci::Address>().is_err().then_some(id)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    pub reason: Reason,
    /// The latest signal's description, for people.
    pub detail: String,
    /// Whether the fault ends only with a reset. That holds for a signal that the driver reports
    /// only once, because its absence afterwards is no evidence of recovery.
    pub awaits_reset: bool,
    /// The device's counter of time or work since its last reset, when the fault was raised.
    pub since_reset: Option<u64>,
    /// Since when the device has shown no evidence of the fault.
    #[serde(skip)]
    pub absent_since: Option<Instant>,
    /// Whether no discovery has ended since the fault's event. The next one may find that the
    /// driver vouches for the device.
    #[serde(skip)]
    pub is_fresh: bool,
}

impl Fault {
    pub fn new(reason: Reason) -> Self {
        Self {
            reason,
            detail: String::new(),
            awaits_reset: false,
            since_reset: None,
            absent_since: None,
            is_fresh: false,
        }
    }

    /// Follows a reset that the agent makes. Closing a device can restart its counter too, so only
    /// the reset's outcome says whether there was one.
    pub fn follow_reset(&mut self, progress: ResetProgress) {
        self.since_reset = None;
        self.awaits_reset &= progress != ResetProgress::Succeeded;
    }

    /// Whether a device with these vitals still gives evidence of the fault.
    pub fn persists(&self, code: &str, vitals: &Vitals) -> bool {
        vitals.signals.iter().any(|signal| signal.code == code)
            || (self.awaits_reset && !vitals.vouched_for && !self.is_fresh)
    }

    /// Compares the device's current counter with the fault's. A lower one shows a reset.
    pub fn detect_reset(&mut self, since_reset: Option<u64>) {
        self.since_reset = self.since_reset.or(since_reset);
        if since_reset.is_some() && since_reset < self.since_reset {
            self.awaits_reset = false;
        }
    }
}
