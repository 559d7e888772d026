//! The handle through which the engine asks for a ResourceClaim's `status.devices` to be written.
//!
//! A request never waits and never fails, so that it cannot delay a prepare. If the queue is full,
//! the request is dropped, and the next repair of the CDI specs, or the next look at the pods that
//! wait for a partition, repeats it.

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

/// What the scheduler is told about a claim's partitions. Each text is a cause, for the claim's
/// owner to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// The partitions exist.
    Made,
    /// Another device would not help, so the pod may be bound and is judged when it is prepared.
    Deferred(String),
    /// Another holder is in the way, and should soon end.
    Waiting(String),
    /// The claim should get other devices.
    Failed(String),
}

/// The answer to a scheduler that waits for a claim's partitions.
pub struct BindingAnswer {
    /// It names the claim, and its grants name the partitions.
    pub record: Record,
    pub readiness: Readiness,
}

/// A request to bring one claim's status up to date.
pub enum Request {
    Facts { record: Record, trigger: Trigger },
    Binding(BindingAnswer),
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
        drop(self.0.try_send(Request::Facts { record, trigger: Trigger::Prepared }));
    }

    /// Queues a check of a holder's status, if the holder is a claim whose name is known.
    pub fn still_held(&self, record: &Record) {
        if HolderKind::of(&record.uid) == HolderKind::Claim && !record.name.is_empty() {
            let (record, trigger) = (record.clone(), Trigger::StillHeld);
            drop(self.0.try_send(Request::Facts { record, trigger }));
        }
    }

    /// Queues a write of the binding conditions of a claim's partitions.
    pub fn answer(&self, answer: BindingAnswer) {
        drop(self.0.try_send(Request::Binding(answer)));
    }
}
