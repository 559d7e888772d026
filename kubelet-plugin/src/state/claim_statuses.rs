//! The handle through which the engine asks for a ResourceClaim's `status.devices` to be written.
//!
//! A request never waits and never fails, so that it cannot delay a prepare. If the queue is full,
//! the request is dropped, and the next repair of the CDI specs repeats it.

use tokio::sync::mpsc;

use polydra_ledger::{HolderKind, Record};

const QUEUE_CAPACITY: usize = 512;

/// Why a claim's status should be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The claim was just prepared. It may have been allocated again since the last write, which
    /// empties its status, so what was written before proves nothing.
    Prepared,
    /// The claim still holds its devices. It needs a write only if their facts have changed.
    StillHeld,
}

/// A request to bring one claim's status up to date.
pub struct Request {
    pub record: Record,
    pub trigger: Trigger,
}

/// The sending end of the queue of requests.
#[derive(Clone)]
pub struct ClaimStatuses(mpsc::Sender<Request>);

impl ClaimStatuses {
    /// Returns the handle, and the queue for the task that does the writing.
    pub fn channel() -> (Self, mpsc::Receiver<Request>) {
        let (sender, queue) = mpsc::channel(QUEUE_CAPACITY);
        (Self(sender), queue)
    }

    /// Queues a write for a claim that has just been prepared.
    pub fn prepared(&self, record: Record) {
        drop(self.0.try_send(Request { record, trigger: Trigger::Prepared }));
    }

    /// Queues a check of a holder's status, if the holder is a claim whose name is known.
    pub fn still_held(&self, record: &Record) {
        if HolderKind::of(&record.uid) == HolderKind::Claim && !record.name.is_empty() {
            drop(self.0.try_send(Request { record: record.clone(), trigger: Trigger::StillHeld }));
        }
    }
}
