//! The latest reading of each device, and which devices hang.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use polydra_api::node_status::{DeviceTelemetry, ShareTelemetry};
use polydra_model::{Reading, physical_name};
use tokio::time::Instant;

/// A device counts as hung if a read takes longer than this. Its earlier reading is then withheld.
pub const HUNG_AFTER: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub struct Sample {
    pub taken_at: Instant,
    pub reading: Reading,
    pub shares: Vec<ShareTelemetry>,
}

#[derive(Clone, Debug, Default)]
pub struct Cache {
    /// The latest sample of each device, by its name.
    pub(super) samples: BTreeMap<String, Sample>,
    /// When each unfinished read began, by physical device.
    pub(super) reads_in_flight: BTreeMap<String, Instant>,
    /// The physical devices whose last read ended late, for example because their family gave up.
    pub(super) late: BTreeSet<String>,
    /// `None` until the first round has ended.
    pub(super) round_ended_at: Option<Instant>,
}

impl Cache {
    /// Whether the current or the last read of the device's hardware has taken too long.
    pub fn is_hung(&self, device: &str, now: Instant) -> bool {
        let physical = physical_name(device);
        self.late.contains(physical)
            || self.reads_in_flight.get(physical).is_some_and(|began| now - *began > HUNG_AFTER)
    }

    /// Returns the device's latest reading, or `None` if it has none or is hung.
    pub fn reading(&self, device: &str, now: Instant) -> Option<&Reading> {
        self.current(device, now).map(|sample| &sample.reading)
    }

    /// Returns the latest use of the device's limited shares, or none if the device is hung.
    pub fn shares(&self, device: &str, now: Instant) -> &[ShareTelemetry] {
        self.current(device, now).map_or(&[], |sample| &sample.shares)
    }

    fn current(&self, device: &str, now: Instant) -> Option<&Sample> {
        self.samples.get(device).filter(|_| !self.is_hung(device, now))
    }

    /// Returns the latest reading of every device that is not hung.
    pub fn devices(&self, now: Instant) -> Vec<DeviceTelemetry> {
        let current = self.samples.iter().filter(|(name, _)| !self.is_hung(name, now));
        let entry = |(name, sample): (&String, &Sample)| DeviceTelemetry {
            name: name.clone(),
            age_seconds: (now - sample.taken_at).as_millis() as f64 / 1000.0,
            reading: sample.reading.clone(),
            shares: sample.shares.clone(),
        };
        current.map(entry).collect()
    }
}
