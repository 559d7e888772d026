//! The last reading of each device.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use polydra_api::node_status::DeviceTelemetry;
use polydra_model::{Reading, physical_name};
use tokio::time::Instant;

/// A read that takes longer is hung, and what the device said before no longer counts.
pub const HUNG_AFTER: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default)]
pub struct Cache {
    pub(super) samples: BTreeMap<String, (Instant, Reading)>,
    /// When each read that is under way began, by physical device.
    pub(super) under_way: BTreeMap<String, Instant>,
    /// The physical devices whose last read ended late, as when their family gave up on it.
    pub(super) late: BTreeSet<String>,
    pub(super) round_ended: Option<Instant>,
}

impl Cache {
    pub fn is_hung(&self, device: &str, now: Instant) -> bool {
        let physical = physical_name(device);
        self.late.contains(physical)
            || self.under_way.get(physical).is_some_and(|began| now - *began > HUNG_AFTER)
    }

    pub fn reading(&self, device: &str, now: Instant) -> Option<&Reading> {
        let (_, reading) = self.samples.get(device)?;
        (!self.is_hung(device, now)).then_some(reading)
    }

    pub fn devices(&self, now: Instant) -> Vec<DeviceTelemetry> {
        let current = self.samples.iter().filter(|(name, _)| !self.is_hung(name, now));
        let entry = |(name, (at, reading)): (&String, &(Instant, Reading))| DeviceTelemetry {
            name: name.clone(),
            age_seconds: (now - *at).as_millis() as f64 / 1000.0,
            reading: reading.clone(),
        };
        current.map(entry).collect()
    }
}
