//! Makes the families discover at the same moments, so that they share one reading of the PCI bus.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use polydra_model::Host;
use tokio::time::Instant;

/// Discoveries that start within this time of each other share a reading of the bus. It is less
/// than the scanner's wait after a kernel event, so that such a discovery sees what has changed.
const BUS_READING_LIFETIME: Duration = Duration::from_millis(50);

/// The schedule of periodic discoveries, which all families share.
pub struct Rounds {
    start: Instant,
    interval: Duration,
    latest: Mutex<BusReading>,
}

struct BusReading {
    created_at: Instant,
    /// Reads the bus when it is first asked, and then repeats the result.
    host: Host,
}

impl Rounds {
    pub fn new(host: &Host, interval: Duration) -> Self {
        let start = Instant::now();
        let latest = BusReading { created_at: start, host: host.reading_the_bus_once() };
        Self { start, interval, latest: Mutex::new(latest) }
    }

    /// Returns when the next round begins.
    pub(super) fn next(&self) -> Instant {
        let past_rounds = self.start.elapsed().as_secs() / self.interval.as_secs().max(1);
        self.start + Duration::from_secs((past_rounds + 1) * self.interval.as_secs())
    }

    /// Returns the host for a discovery that starts now.
    pub(super) fn host(&self) -> Host {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.created_at.elapsed() > BUS_READING_LIFETIME {
            let host = latest.host.reading_the_bus_once();
            *latest = BusReading { created_at: Instant::now(), host };
        }
        latest.host.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_round_begins_at_each_multiple_of_the_interval() {
        let start = Instant::now();
        let rounds = Rounds::new(&Host::new("/nonexistent"), Duration::from_secs(10));
        for (second, next) in [(0, 10), (9, 10), (10, 20), (35, 40)] {
            tokio::time::sleep_until(start + Duration::from_secs(second)).await;
            assert_eq!(rounds.next() - start, Duration::from_secs(next));
        }
    }
}
