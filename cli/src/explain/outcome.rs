//! What a search of one node can come to.

use super::fleet::Fleet;
use super::report::{Cause, Finding};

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
    Lost(Fault),
}

/// Faults of the scheduler's allocator, as its source has them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    LeakedCounters,
    WrongCapacity,
    ShortSlice,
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
        };
        Some(Finding { cause, message })
    }
}

impl Fault {
    fn describe(self) -> &'static str {
        match self {
            Self::LeakedCounters => {
                "it keeps the counters of a partition that a taint or a constraint made it pass over; exclude those partitions with a selector"
            }
            Self::WrongCapacity => {
                "1.34 checks the capacity of another device of the same slice; publish each shared device in a slice of its own, or upgrade to 1.35"
            }
            Self::ShortSlice => {
                "1.34 crashes on a count that is larger than a device's slice, as with shared devices; write one request for each device, or upgrade to 1.35"
            }
        }
    }
}

impl Fleet {
    /// 1.34 compares the values' addresses, so only one device taken twice is ever equal.
    pub fn enforces_distinct(&self) -> bool {
        self.minor != 34
    }
}
