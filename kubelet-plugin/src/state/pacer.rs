//! Spaces out a request to the API server whose answer may stay the same for days.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);

/// Grants turns at an interval that grows by half each time, from five seconds up to a limit.
///
/// Unlike a retry's back-off, it goes on after a success. It reads no clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pacer {
    longest_interval: Duration,
    interval: Duration,
    last_turn: Option<Instant>,
}

impl Pacer {
    /// Returns a pacer whose first turn is due at once.
    pub fn up_to(longest_interval: Duration) -> Self {
        Self { longest_interval, interval: SHORTEST_INTERVAL, last_turn: None }
    }

    /// Makes the next turn due after the shortest interval.
    pub fn hurry(&mut self) {
        self.interval = SHORTEST_INTERVAL;
    }

    /// Makes the next turn due no later than `interval` after the last one.
    pub fn limit(&mut self, interval: Duration) {
        self.interval = self.interval.min(interval);
    }

    /// Makes the next turn due after the longest interval.
    pub fn rest(&mut self) {
        self.interval = self.longest_interval;
    }

    /// Takes a turn if one is due, and returns whether it did.
    pub fn take_turn(&mut self, now: Instant) -> bool {
        match self.last_turn {
            None => self.start_over(now),
            Some(last_turn) if now - last_turn < self.interval => return false,
            Some(_) => {
                self.last_turn = Some(now);
                self.interval = (self.interval * 3 / 2).min(self.longest_interval);
            }
        }
        true
    }

    /// Takes a turn whether or not one is due, and goes back to the shortest interval.
    pub fn start_over(&mut self, now: Instant) {
        self.last_turn = Some(now);
        self.interval = SHORTEST_INTERVAL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_grows_by_half_up_to_its_limit() {
        let (start, mut pacer) = (Instant::now(), Pacer::up_to(Duration::from_secs(10)));
        let turns = (0..40).filter(|second| pacer.take_turn(start + Duration::from_secs(*second)));
        assert_eq!(Vec::from_iter(turns), [0, 5, 13, 23, 33]);
    }
}
