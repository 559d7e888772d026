//! What a search of one node can come to.

use super::report::{Cause, Finding};
use crate::cluster::WITHOUT_CRASHES;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Fits,
    No,
    /// These two make the scheduler give up on the pod, on every node.
    SelectorError(String),
    Refused(String),
    /// It fits if an expression that we cannot evaluate is true.
    Unsure(String),
    /// The search ran out of steps.
    TooHard,
    /// It fits, but the scheduler does not find the set.
    Lost(Miss),
    /// The scheduler crashes on this node, and so places no pod at all.
    Crashes(Crash),
}

/// Why an allocator misses a set that exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Miss {
    LeakedCounters,
    WrongCapacity,
}

/// What an allocator crashes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    ShortSlice,
    AllWithCounters,
}

impl Outcome {
    /// `None` for a plain yes or no.
    pub fn finding(&self) -> Option<Finding> {
        let (cause, message) = match self {
            Self::Fits | Self::No => return None,
            Self::SelectorError(why) => (
                Cause::SelectorError,
                format!(
                    "{why}. One such device stops the pod on every node; test with has() first"
                ),
            ),
            Self::Refused(why) => (Cause::Unallocatable, why.clone()),
            Self::Unsure(why) => (Cause::CannotEvaluate, why.clone()),
            Self::TooHard => {
                (Cause::CannotEvaluate, "cannot evaluate it: there are too many sets to try".into())
            }
            Self::Lost(fault) => (
                Cause::SchedulerFault,
                format!(
                    "the devices are there, but the scheduler misses them: {}",
                    fault.describe()
                ),
            ),
            Self::Crashes(crash) => (
                Cause::SchedulerFault,
                format!(
                    "the scheduler crashes on this pod for as long as it waits, so delete it: {}, \
                     or upgrade to {WITHOUT_CRASHES}",
                    crash.describe()
                ),
            ),
        };
        Some(Finding { cause, message })
    }
}

impl Miss {
    fn describe(self) -> String {
        match self {
            Self::LeakedCounters => "it keeps the counters of a partition that a taint or a \
                                     constraint made it pass over; exclude those partitions with \
                                     a selector, or upgrade to 1.36.3 or later"
                .into(),
            Self::WrongCapacity => format!(
                "1.34 checks the capacity of another device of the same slice; publish each \
                 shared device in a slice of its own, or upgrade to {WITHOUT_CRASHES}"
            ),
        }
    }
}

impl Crash {
    fn describe(self) -> &'static str {
        match self {
            Self::ShortSlice => {
                "1.34 cannot take a count that is larger than a device's slice, as with shared \
                 devices; write one request for each device"
            }
            Self::AllWithCounters => {
                "this release cannot take allocationMode: All for devices that consume counters; \
                 ask for a count"
            }
        }
    }
}
