//! Whether a device is active and useful. Each verdict is an API write, so it rises at once and
//! falls only after a fifth of the window, or with the device's release.

use std::collections::VecDeque;
use std::time::Duration;

use polydra_api::node_status::{Activity, UsefulWhen};
use polydra_model::Reading;
use tokio::time::Instant;

/// A window is kept in about this many pieces, however often it is sampled.
const PIECES: u32 = 30;
/// A sample says nothing of the time further from it than this.
const REACH: Duration = Duration::from_secs(90);
/// How much of the window must have been seen to call a device idle.
const ENOUGH: f64 = 0.9;

#[derive(Default)]
pub struct History {
    last: Option<Last>,
    spans: VecDeque<Span>,
    active: Damped,
    useful: Damped,
    was_held: bool,
}

#[derive(Clone, Copy)]
struct Last {
    at: Instant,
    utilization: Option<f64>,
    busy_seconds: Option<f64>,
}

struct Span {
    start: Instant,
    end: Instant,
    busy_seconds: f64,
}

impl History {
    /// Also completes the reading's utilization, and drops one that makes no sense.
    pub fn record(&mut self, at: Instant, reading: &mut Reading, rule: UsefulWhen) {
        let counted = self.last.and_then(|last| {
            let busy = reading.busy_seconds? - last.busy_seconds?;
            // A counter that has fallen has been reset.
            (busy >= 0.0).then(|| busy / (at - last.at).as_secs_f64())
        });
        let sensible = |part: &f64| part.is_finite() && *part >= 0.0;
        reading.utilization = (reading.utilization.or(counted).or(reading.asleep.then_some(0.0)))
            .filter(sensible)
            .map(|part| part.min(1.0));
        // A momentary figure holds until the next, so that one sample alone proves nothing.
        if let Some(last) = self.last
            && let Some(part) = counted.filter(sensible).or(last.utilization)
        {
            self.add(last.at, at.min(last.at + REACH), part.min(1.0), window(rule));
        }
        let Reading { utilization, busy_seconds, .. } = *reading;
        self.last = Some(Last { at, utilization, busy_seconds });
    }

    fn add(&mut self, start: Instant, end: Instant, utilization: f64, window: Duration) {
        let busy_seconds = utilization * (end - start).as_secs_f64();
        match self.spans.back_mut() {
            Some(span) if span.end == start && span.end - span.start < window / PIECES => {
                (span.end, span.busy_seconds) = (end, span.busy_seconds + busy_seconds);
            }
            _ => self.spans.push_back(Span { start, end, busy_seconds }),
        }
        self.spans.retain(|span| end - span.end < window);
    }

    /// `None` while too little of the window has been seen to tell.
    fn is_sustained(&self, now: Instant, rule: UsefulWhen) -> Option<bool> {
        let (mut seen, mut busy) = (0.0, 0.0);
        for span in self.spans.iter().filter(|span| span.end > span.start) {
            let length = span.end - span.start;
            let inside = length.min(window(rule).saturating_sub(now - span.end));
            seen += inside.as_secs_f64();
            busy += span.busy_seconds * inside.div_duration_f64(length);
        }
        let window = window(rule).as_secs_f64();
        let is_above = busy > rule.utilization * window * (1.0 + 1e-9);
        (is_above || seen >= ENOUGH * window).then_some(is_above)
    }

    pub fn conclude(
        &mut self,
        now: Instant,
        reading: Option<&Reading>,
        is_held: bool,
        rule: UsefulWhen,
    ) -> Activity {
        let is_released = std::mem::replace(&mut self.was_held, is_held) && !is_held;
        let delay = if is_released { Duration::ZERO } else { window(rule) / 5 };
        let is_measured = reading.is_some_and(|reading| reading.utilization.is_some());
        let sustained = self.is_sustained(now, rule).filter(|_| is_measured);
        let active = reading.and_then(|reading| is_active(reading, rule));
        let was_active = self.active.shown;
        let active = self.active.follow(active.or(sustained.filter(|is| *is)), now, delay);
        let useful = if active == Some(false) {
            // The next workload does not inherit this one's work.
            self.spans.iter_mut().for_each(|span| span.busy_seconds = 0.0);
            Some(false)
        } else {
            sustained.or(self.useful.shown.filter(|_| is_measured))
        };
        // The object is written for the one anyway.
        let delay = if active == was_active { delay } else { Duration::ZERO };
        Activity { active, useful: self.useful.follow(useful, now, delay) }
    }
}

fn window(rule: UsefulWhen) -> Duration {
    Duration::from_secs(rule.for_seconds)
}

/// A lack of work alone does not show that nothing is on it.
fn is_active(reading: &Reading, rule: UsefulWhen) -> Option<bool> {
    let signs = [
        reading.asleep.then_some(false),
        reading.processes.map(|count| count > 0),
        reading.memory_used_bytes.map(|bytes| bytes > 0),
        reading.utilization.filter(|part| *part > rule.utilization).map(|_| true),
    ];
    signs.into_iter().flatten().max()
}

/// Unknown is below false, which is below true.
#[derive(Default)]
struct Damped {
    shown: Option<bool>,
    lower_since: Option<Instant>,
}

impl Damped {
    fn follow(&mut self, value: Option<bool>, now: Instant, delay: Duration) -> Option<bool> {
        if value >= self.shown || now - *self.lower_since.get_or_insert(now) >= delay {
            (self.shown, self.lower_since) = (value, None);
        }
        self.shown
    }
}
