//! What a family can tell about a device's health. A family only reports signals. The agent
//! remembers them, and decides when a device goes out of service and comes back.

use std::fmt;
use std::path::Path;

use crate::Reason;
use crate::host::read_fact;

/// What a signal means for its device, unless the node's config says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The device must go out of service.
    Fatal,
    /// The state is routine for a while, as a reset is, and becomes a fault if it lasts.
    Passing,
    /// The error is an application's own, or the hardware has dealt with it.
    Harmless,
}

/// One sign of trouble that a device or its driver gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signal {
    /// What it means for the device.
    pub severity: Severity,
    /// The value of the taint, if the device goes out of service.
    pub reason: Reason,
    /// The vendor's raw code, in one of the forms that
    /// [`FamilyInfo::health_codes`](crate::FamilyInfo::health_codes) lists.
    pub code: String,
    /// What has happened, for a person to read.
    pub detail: String,
}

impl Signal {
    /// A signal that takes its device out of service.
    pub fn fatal(reason: Reason, code: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Fatal, reason, code: code.into(), detail: detail.into() }
    }

    /// The same signal with another severity.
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
    /// The signals that hold now. A family reports each one for as long as it holds.
    pub signals: Vec<Signal>,
    /// Whether a source could not be read, so that a signal which is absent may still hold.
    pub partial: bool,
    /// A counter that only grows until the device is reset. When it falls, the faults that were
    /// reported as events are over.
    pub since_reset: Option<u64>,
    /// Whether the driver says that the device needs no recovery. That also ends the faults that
    /// were reported as events.
    pub vouched_for: bool,
}

impl Vitals {
    /// Reads a health file. Returns `None` if it is absent or blank, or if it cannot be read, which
    /// also marks the vitals as partial.
    pub fn read(&mut self, path: &Path) -> Option<String> {
        let text = read_fact(path);
        self.partial |= text.is_err();
        text.ok().flatten()
    }
}

/// What a family tells the agent between discoveries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Something has changed that a discovery would show.
    LookAgain,
    /// A signal that is given only once. One for a whole device covers its partitions.
    Signal {
        /// The device's name.
        device: String,
        /// What has happened to it.
        signal: Signal,
    },
}
