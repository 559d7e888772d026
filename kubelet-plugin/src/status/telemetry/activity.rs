//! Decides from a device's readings whether it is active, and whether it is useful.
//!
//! A device is active while a process, memory or work is on it. It is useful while its mean
//! utilization over a window is above a threshold. Each change costs a write of the
//! AcceleratorNode, so a value rises at once, but falls only after a fifth of the window, or when
//! the device is released.

use std::collections::VecDeque;
use std::time::Duration;

use polydra_api::node_status::{Activity, UsefulWhen};
use polydra_model::Reading;
use tokio::time::Instant;

/// A window is stored as about this many spans, however often it is sampled.
const SPANS_PER_WINDOW: u32 = 30;
/// The longest time that one sample accounts for. The rest of a longer gap is unobserved.
const MAX_SAMPLE_SPAN: Duration = Duration::from_secs(90);
/// The fraction of the window that must have been observed to call a device not useful.
const MIN_COVERAGE: f64 = 0.9;

/// One device's recent utilization, and the activity that was last reported for it.
#[derive(Default)]
pub struct History {
    last: Option<LastSample>,
    spans: VecDeque<Span>,
    active: Damped,
    useful: Damped,
    was_held: bool,
}

#[derive(Clone, Copy)]
struct LastSample {
    at: Instant,
    utilization: Option<f64>,
    busy_seconds: Option<f64>,
}

/// A stretch of observed time, and how much of it the device was busy.
struct Span {
    start: Instant,
    end: Instant,
    busy_seconds: f64,
}

impl History {
    /// Adds a reading, and corrects its utilization: a missing one is derived from the
    /// busy counter, and a negative or infinite one is removed.
    pub fn record(&mut self, at: Instant, reading: &mut Reading, rule: UsefulWhen) {
        let from_counter = self.last.and_then(|last| {
            let busy = reading.busy_seconds? - last.busy_seconds?;
            // A counter that has fallen has been reset.
            (busy >= 0.0).then(|| busy / (at - last.at).as_secs_f64())
        });
        let is_valid = |ratio: &f64| ratio.is_finite() && *ratio >= 0.0;
        reading.utilization =
            (reading.utilization.or(from_counter).or(reading.asleep.then_some(0.0)))
                .filter(is_valid)
                .map(|ratio| ratio.min(1.0));
        // A momentary utilization counts for the time until the next sample, so a single sample
        // proves nothing.
        if let Some(last) = self.last
            && let Some(ratio) = from_counter.filter(is_valid).or(last.utilization)
        {
            self.add(last.at, at.min(last.at + MAX_SAMPLE_SPAN), ratio.min(1.0), window(rule));
        }
        let Reading { utilization, busy_seconds, .. } = *reading;
        self.last = Some(LastSample { at, utilization, busy_seconds });
    }

    fn add(&mut self, start: Instant, end: Instant, utilization: f64, window: Duration) {
        let busy_seconds = utilization * (end - start).as_secs_f64();
        match self.spans.back_mut() {
            Some(span)
                if span.end == start && span.end - span.start < window / SPANS_PER_WINDOW =>
            {
                (span.end, span.busy_seconds) = (end, span.busy_seconds + busy_seconds);
            }
            _ => self.spans.push_back(Span { start, end, busy_seconds }),
        }
        self.spans.retain(|span| end - span.end < window);
    }

    /// Whether the mean utilization over the window is above the threshold. Returns `None` while
    /// too little of the window has been observed to tell.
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
        (is_above || seen >= MIN_COVERAGE * window).then_some(is_above)
    }

    /// Returns the activity to report now. `reading` is `None` if the device is hung.
    pub fn activity(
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
        let was_active = self.active.reported;
        let active = self.active.update(
            active.or(sustained.filter(|is_sustained| *is_sustained)),
            now,
            delay,
        );
        let useful = if active == Some(false) {
            // The next workload does not inherit this one's work.
            self.spans.iter_mut().for_each(|span| span.busy_seconds = 0.0);
            Some(false)
        } else {
            sustained.or(self.useful.reported.filter(|_| is_measured))
        };
        // A change of `active` causes a write anyway, so `useful` may fall along with it.
        let delay = if active == was_active { delay } else { Duration::ZERO };
        Activity { active, useful: self.useful.update(useful, now, delay) }
    }
}

fn window(rule: UsefulWhen) -> Duration {
    Duration::from_secs(rule.for_seconds)
}

/// Returns `None` if the reading does not tell. Low utilization alone does not make a device
/// inactive, because an idle process may still be on it.
fn is_active(reading: &Reading, rule: UsefulWhen) -> Option<bool> {
    let evidence = [
        reading.asleep.then_some(false),
        reading.processes.map(|count| count > 0),
        reading.memory_used_bytes.map(|bytes| bytes > 0),
        reading.utilization.filter(|ratio| *ratio > rule.utilization).map(|_| true),
    ];
    evidence.into_iter().flatten().max()
}

/// A value that rises at once and falls only after a delay. Unknown is below false, which is below
/// true.
#[derive(Default)]
struct Damped {
    reported: Option<bool>,
    lower_since: Option<Instant>,
}

impl Damped {
    fn update(&mut self, value: Option<bool>, now: Instant, delay: Duration) -> Option<bool> {
        if value >= self.reported || now - *self.lower_since.get_or_insert(now) >= delay {
            (self.reported, self.lower_since) = (value, None);
        }
        self.reported
    }
}
