//! Figures that take more than one reading of a driver's counters.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Shared;

/// Over a shorter time, a counter of milliseconds gives only noise.
const SHORTEST_SPAN: Duration = Duration::from_millis(200);
/// More memory than a driver keeps for itself, firmware included.
const MOST_OWN_BYTES: u64 = 256 << 20;

struct Sample {
    at: Instant,
    value: f64,
    rate: Option<f64>,
}

/// How fast counters grow.
#[derive(Default)]
pub struct Rates(Shared<BTreeMap<(String, String), Sample>>);

impl Rates {
    /// The counter's growth per second since it was last read. It is `None` the first time, and
    /// after the counter has started again.
    pub fn of(&self, device: &str, counter: &str, value: f64, at: Instant) -> Option<f64> {
        let (key, mut samples) = ((device.to_owned(), counter.to_owned()), self.0.lock());
        let last = samples.get(&key).filter(|last| last.value <= value);
        let rate = match last.map(|last| (last, at.saturating_duration_since(last.at))) {
            Some((last, span)) if span < SHORTEST_SPAN => return last.rate,
            Some((last, span)) => Some((value - last.value) / span.as_secs_f64()),
            None => None,
        };
        samples.insert(key, Sample { at, value, rate });
        rate
    }

    /// Drops a device's samples. Call it when the counters stand still, as they do in sleep.
    pub fn forget(&self, device: &str) {
        self.0.lock().retain(|(of, _), _| of != device);
    }
}

/// Separates a driver's own memory from that of workloads, for drivers that report only the sum.
#[derive(Default)]
pub struct OwnMemory(Shared<BTreeMap<String, u64>>);

impl OwnMemory {
    /// The part of `used` that workloads have. The driver's part is taken to be the least that has
    /// ever been in use, if that was little.
    pub fn taken_from(&self, device: &str, used: u64) -> u64 {
        let mut least = self.0.lock();
        let least = least.entry(device.to_owned()).or_insert(used);
        *least = used.min(*least);
        if *least <= MOST_OWN_BYTES { used - *least } else { used }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_needs_two_readings_some_time_apart_and_no_reset_between() {
        let (rates, start) = (Rates::default(), Instant::now());
        let rate = |value, ms| rates.of("a", "idle", value, start + Duration::from_millis(ms));
        assert_eq!([rate(100.0, 0), rate(101.0, 10)], [None, None]);
        assert_eq!([rate(600.0, 2000), rate(900.0, 2001)], [Some(250.0); 2]);
        assert_eq!([rate(5.0, 3000), rate(5.0, 4000)], [None, Some(0.0)]);
        rates.forget("a");
        assert_eq!(rate(5.0, 5000), None);
    }

    #[test]
    fn a_workload_that_was_there_first_is_not_taken_for_the_driver() {
        let driver_memory = OwnMemory::default();
        let mib = |used: u64| driver_memory.taken_from("a", used << 20) >> 20;
        assert_eq!([mib(4130), mib(34), mib(4130), mib(30)], [4130, 0, 4096, 0]);
    }
}
