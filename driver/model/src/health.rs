//! What a family can tell of a device's health. Families only report; the agent remembers and judges.

use std::fmt;
use std::path::Path;

use crate::Reason;
use crate::host::read_fact;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Fatal,
    /// Routine for a while, as a reset is, and a fault if it lasts.
    Passing,
    /// An application's own error, or one that the hardware has dealt with.
    Harmless,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signal {
    pub severity: Severity,
    pub reason: Reason,
    /// The vendor's raw code, in one of the forms of [`Family::health_codes`](crate::Family::health_codes).
    pub code: String,
    pub detail: String,
}

impl Signal {
    pub fn fatal(reason: Reason, code: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Fatal, reason, code: code.into(), detail: detail.into() }
    }

    pub fn of_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.detail, self.code)
    }
}

/// A device's state at one discovery.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    /// Those that hold now. Each is reported for as long as it does.
    pub signals: Vec<Signal>,
    /// A source could not be read, so a signal that is absent may still hold.
    pub partial: bool,
    /// A counter that only grows until the device is reset, which ends the faults that were events.
    pub since_reset: Option<u64>,
    /// The driver says that the device needs no recovery, which ends them too.
    pub vouched_for: bool,
}

impl Vitals {
    /// The text of a health file. `None` if it is absent or blank, or cannot be read.
    pub fn read(&mut self, path: &Path) -> Option<String> {
        let text = read_fact(path);
        self.partial |= text.is_err();
        text.ok().flatten()
    }
}

/// What a family tells between discoveries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Something has changed that a discovery would show.
    LookAgain,
    /// A signal that is given only once. One for a whole device covers its partitions.
    Signal { device: String, signal: Signal },
}
