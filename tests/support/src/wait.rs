//! Polling for a value that another process or thread will produce.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// How long to wait, and how often to look meanwhile. Every wait looks at least once.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    timeout: Duration,
    shortest_pause: Duration,
    longest_pause: Duration,
}

impl Wait {
    /// Two minutes, which is enough for a local process on loaded cores.
    pub const DEFAULT: Self = Self::up_to(Duration::from_secs(120));

    /// Gives up after `timeout`, and pauses for 20 ms between looks.
    pub const fn up_to(timeout: Duration) -> Self {
        let pause = Duration::from_millis(20);
        Self { timeout, shortest_pause: pause, longest_pause: pause }
    }

    /// Pauses for this long between looks.
    pub const fn every(self, pause: Duration) -> Self {
        Self { shortest_pause: pause, longest_pause: pause, ..self }
    }

    /// Lets the pause grow to a tenth of the time waited so far, up to `longest_pause`. This
    /// spares the cores where each look is expensive.
    pub const fn slowing_to(self, longest_pause: Duration) -> Self {
        Self { longest_pause, ..self }
    }

    /// Returns the first value that is accepted, or as the error the last one before the timeout.
    pub fn poll<T>(self, mut look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> Result<T, T> {
        let started = Instant::now();
        loop {
            let seen = look();
            if accept(&seen) {
                return Ok(seen);
            }
            let Some(pause) = self.pause_after(started.elapsed()) else { return Err(seen) };
            std::thread::sleep(pause);
        }
    }

    /// Does what [`poll`](Self::poll) does, on Tokio's clock and without blocking the thread.
    pub async fn poll_async<T>(
        self,
        mut look: impl AsyncFnMut() -> T,
        accept: impl Fn(&T) -> bool,
    ) -> Result<T, T> {
        let started = tokio::time::Instant::now();
        loop {
            let seen = look().await;
            if accept(&seen) {
                return Ok(seen);
            }
            let Some(pause) = self.pause_after(started.elapsed()) else { return Err(seen) };
            tokio::time::sleep(pause).await;
        }
    }

    /// The pause before the next look, or `None` once the time is up.
    fn pause_after(self, waited: Duration) -> Option<Duration> {
        let pause = (waited / 10).min(self.longest_pause).max(self.shortest_pause);
        (waited < self.timeout).then_some(pause)
    }

    /// Returns the first success, or the last error before the timeout.
    pub fn for_ok<T, E>(self, attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        self.poll(attempt, Result::is_ok).unwrap_or_else(|last| last)
    }

    /// Returns the first value that is accepted. At the timeout it panics, with `what` was awaited
    /// and the last value.
    #[track_caller]
    pub fn for_value<T: Debug>(
        self,
        what: &str,
        look: impl FnMut() -> T,
        accept: impl Fn(&T) -> bool,
    ) -> T {
        match self.poll(look, accept) {
            Ok(accepted) => accepted,
            Err(last) => panic!("timed out waiting for {what}; last saw {last:#?}"),
        }
    }

    /// Returns once the condition holds. At the timeout it panics, with `what` was awaited.
    #[track_caller]
    pub fn until(self, what: &str, holds: impl FnMut() -> bool) {
        self.for_value(what, holds, |holds| *holds);
    }
}

/// [`Wait::for_value`] with [`Wait::DEFAULT`].
#[track_caller]
pub fn wait_for<T: Debug>(what: &str, look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    Wait::DEFAULT.for_value(what, look, accept)
}

/// [`Wait::until`] with [`Wait::DEFAULT`].
#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    Wait::DEFAULT.until(what, holds);
}
