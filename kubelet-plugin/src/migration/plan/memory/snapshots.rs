//! The last snapshot of the pods' devices, and when the next is due.
//!
//! These timers only save work. While a device or a family is moving, every pass takes a snapshot.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::device_plugin::allocations::Snapshot;
use crate::migration::plan::facts::Source;
use crate::migration::plan::view::Doubt;
use crate::state::serving::Serving;

/// The time between snapshots on a quiet node.
const INTERVAL_AT_REST: Duration = Duration::from_secs(10);
/// For how long after a change on the node every pass takes a snapshot.
const AFTER_CHANGE: Duration = Duration::from_secs(10);
/// Replaces [`AFTER_CHANGE`] while a device is hidden, because no watch reports the end of a pod
/// that was deleted by force.
const AFTER_CHANGE_WHILE_HIDDEN: Duration = Duration::from_secs(60);

/// What is known of the holders of devices through a device plugin.
pub struct Snapshots {
    /// `None` while nothing on the node has to do with a device plugin.
    last: Option<Attempt>,
    /// When the Node, the inventory, the ledger or a pod last changed.
    last_change: Instant,
}

struct Attempt {
    ended: Instant,
    snapshot: Source<Arc<Snapshot>>,
}

impl Snapshots {
    pub fn new(now: Instant) -> Self {
        Self { last: None, last_change: now }
    }

    pub fn record_change(&mut self, now: Instant) {
        self.last_change = now;
    }

    pub fn record(&mut self, snapshot: Source<Arc<Snapshot>>, now: Instant) {
        self.last = Some(Attempt { ended: now, snapshot });
    }

    pub fn forget(&mut self) {
        self.last = None;
    }

    /// Returns whether a snapshot is due even though nothing is moving.
    pub fn is_due(&self, serving: &Serving, now: Instant) -> bool {
        let after_change =
            if serving.hidden.is_empty() { AFTER_CHANGE } else { AFTER_CHANGE_WHILE_HIDDEN };
        now - self.last_change < after_change
            || self.last.as_ref().is_none_or(|last| now - last.ended > INTERVAL_AT_REST)
    }

    /// Returns the snapshot, unless there is none or the last attempt failed.
    pub fn known(&self) -> Option<&Snapshot> {
        self.last.as_ref()?.snapshot.known().map(Arc::as_ref)
    }

    /// Like [`Self::known`], for a caller that keeps the snapshot.
    pub fn shared(&self) -> Option<Arc<Snapshot>> {
        self.last.as_ref()?.snapshot.known().cloned()
    }

    /// Returns why the last attempt failed, or why one of its sources did.
    pub fn failure(&self) -> Option<&String> {
        match &self.last.as_ref()?.snapshot {
            Source::Known(snapshot) => snapshot.source_failures.first(),
            Source::Unknown { cause, .. } => Some(cause),
        }
    }

    /// Returns why the holders are not certain, if they are not.
    pub fn doubt(&self) -> Option<Doubt> {
        let failed = self.failure().cloned().map(Doubt::SourceFailed);
        failed.or(self.last.is_none().then_some(Doubt::NoSnapshot))
    }
}
