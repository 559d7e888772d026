//! Which sources are failing, and for how long each has been.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use polydra_model::describe;
use tokio::time::Instant;

/// For how long a failing source keeps every pod from counting as ended.
///
/// This is a heuristic: after it, the plugin does without that source, so that a lasting fault
/// does not keep every device for ever. Moving a device to another API or taking it over from a
/// vendor always needs every source.
const OUTAGE_GRACE: Duration = Duration::from_secs(60);

/// Something that a snapshot reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Pods,
    Checkpoint,
    PodResources,
    Runtime,
    /// The lookup of the device nodes of the family with this name.
    DeviceNodes(&'static str),
}

/// The sources that failed in one snapshot, each with a message.
#[derive(Default)]
pub struct Failures(BTreeMap<Source, String>);

impl Failures {
    pub fn record(&mut self, source: Source, error: &anyhow::Error) {
        self.0.insert(source, describe(error.as_ref()));
    }

    /// Returns what the source said, or records its failure and returns an empty value.
    pub fn or_default<T: Default>(&mut self, source: Source, reading: Result<T>) -> T {
        reading.inspect_err(|error| self.record(source, error)).unwrap_or_default()
    }

    pub fn into_messages(self) -> Vec<String> {
        self.0.into_values().collect()
    }

    fn contains(&self, source: &Source) -> bool {
        self.0.contains_key(source)
    }
}

/// When the present outage of each failing source began.
#[derive(Default)]
pub struct Outages(BTreeMap<Source, Instant>);

impl Outages {
    /// Records one snapshot's failures, and returns whether any of them is within its grace. The
    /// outage of a `skipped` source neither ends nor counts.
    pub fn update(&mut self, failures: &Failures, skipped: Option<Source>, now: Instant) -> bool {
        self.0.retain(|source, _| failures.contains(source) || skipped == Some(*source));
        for source in failures.0.keys() {
            self.0.entry(*source).or_insert(now);
        }
        let mut failing = self.0.iter().filter(|(source, _)| failures.contains(source));
        failing.any(|(_, since)| now - *since < OUTAGE_GRACE)
    }
}

#[cfg(test)]
mod tests {
    use Source::{PodResources, Runtime};

    use super::*;

    fn failing(sources: &[Source]) -> Failures {
        Failures(sources.iter().map(|source| (*source, String::new())).collect())
    }

    #[test]
    fn a_source_that_fails_beside_a_long_outage_gets_its_grace_each_time() {
        let (mut outages, mut now) = (Outages::default(), Instant::now());
        assert!(outages.update(&failing(&[PodResources]), None, now));
        for _ in 0..2 {
            now += OUTAGE_GRACE;
            assert!(!outages.update(&failing(&[]), Some(PodResources), now));
            assert!(!outages.update(&failing(&[PodResources]), None, now));
            assert!(outages.update(&failing(&[PodResources, Runtime]), None, now));
            now += OUTAGE_GRACE;
            assert!(!outages.update(&failing(&[PodResources, Runtime]), None, now));
        }
    }
}
