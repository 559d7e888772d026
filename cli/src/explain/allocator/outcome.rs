//! The result of a search on one node.

use super::faults::{Crash, Miss};
use crate::cluster::WITHOUT_CRASHES;
use crate::explain::report::{Cause, Finding};

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Fits,
    DoesNotFit,
    /// A selector fails on a device, and the scheduler gives up on the pod on every node.
    SelectorError(String),
    /// A request can never be met, and the scheduler gives up on the pod on every node.
    Refused(String),
    /// The answer depends on something that we cannot evaluate.
    Unsure(String),
    /// The search ran out of steps.
    TooHard,
    /// A set of devices exists, but the scheduler does not find it.
    Missed(Miss),
    /// The scheduler crashes on this node, and so places no pod at all.
    Crashes(Crash),
}

impl From<Crash> for Outcome {
    fn from(crash: Crash) -> Self {
        Self::Crashes(crash)
    }
}

impl Outcome {
    /// Of the outcomes on all nodes, the one with the highest precedence is the pod's.
    pub(super) fn precedence(&self) -> u8 {
        match self {
            Self::DoesNotFit => 0,
            Self::Missed(_) => 1,
            Self::Unsure(_) | Self::TooHard => 2,
            Self::Fits => 3,
            Self::SelectorError(_) | Self::Refused(_) => 4,
            Self::Crashes(_) => 5,
        }
    }

    /// What to tell the user, or `None` for a plain yes or no.
    pub fn finding(&self) -> Option<Finding> {
        let (cause, message) = match self {
            Self::Fits | Self::DoesNotFit => return None,
            Self::SelectorError(error) => (
                Cause::SelectorError,
                format!(
                    "{error}. One such device stops the pod on every node; test with has() first"
                ),
            ),
            Self::Refused(reason) => (Cause::Unallocatable, reason.clone()),
            Self::Unsure(reason) => (Cause::CannotEvaluate, reason.clone()),
            Self::TooHard => {
                (Cause::CannotEvaluate, "cannot evaluate it: there are too many sets to try".into())
            }
            Self::Missed(miss) => (
                Cause::SchedulerFault,
                format!("the devices are there, but the scheduler misses them: {miss}"),
            ),
            Self::Crashes(crash) => (
                Cause::SchedulerFault,
                format!(
                    "the scheduler crashes on this pod for as long as it waits, so delete it: \
                     {crash}, or upgrade to {WITHOUT_CRASHES}"
                ),
            ),
        };
        Some(Finding { cause, message })
    }
}
