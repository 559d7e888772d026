//! Paces a question to the API server that may have the same answer for days.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_secs(5);

pub struct Backoff {
    longest: Duration,
    wait: Duration,
    last: Option<Instant>,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { longest, wait: SHORTEST, last: None }
    }

    /// The next turn comes as early as any may.
    pub fn hurry(&mut self) {
        self.wait = SHORTEST;
    }

    /// The next turn comes no later than this after the last.
    pub fn limit(&mut self, longest: Duration) {
        self.wait = self.wait.min(longest);
    }

    pub fn rest(&mut self) {
        self.wait = self.longest;
    }

    /// Whether it is time, which then counts as a turn taken.
    pub fn take_turn(&mut self) -> bool {
        let Some(last) = self.last else { return self.start_over() };
        let is_due = last.elapsed() >= self.wait;
        if is_due {
            (self.last, self.wait) = (Some(Instant::now()), (self.wait * 3 / 2).min(self.longest));
        }
        is_due
    }

    /// Takes a turn now.
    pub fn start_over(&mut self) -> bool {
        (self.last, self.wait) = (Some(Instant::now()), SHORTEST);
        true
    }
}
