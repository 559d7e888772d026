//! What `plan` and the reconciler say to each other during a pass.

use std::sync::Arc;

use super::actions::Actions;
use super::draft::Draft;
use super::facts::{Facts, Source};
use super::memory::{ClaimList, VendorReading, VendorRequest};
use super::proposal::Proposal;
use crate::device_plugin::allocations::Snapshot;

/// What the reconciler must do next.
pub enum Step {
    /// Start to watch the node's pods, and answer with [`Answer::Start`] again.
    WatchPods,
    /// Look for vendors' plugins, and answer with [`Answer::Vendors`].
    DetectVendors(VendorRequest),
    /// Take a snapshot and update the ledger, and answer with [`Answer::Snapshot`].
    TakeSnapshot,
    /// List the cluster's claims, and hand the draft back in [`Answer::Claims`].
    ListClaims(Box<Draft>),
    /// Write the proposed state to `serving.json`, and hand the proposal back in
    /// [`Answer::Stored`] or [`Answer::NotStored`].
    Store(Box<Proposal>),
    /// Carry out the actions. This ends the leader's pass.
    Apply(Box<Actions>),
    /// Do nothing more. This ends a standby's pass.
    StandBy,
}

/// The result of the previous step.
pub enum Answer {
    /// A pass begins. `has_changed` says that a change on the node started it, and not a timer.
    Start {
        has_changed: bool,
    },
    Vendors(VendorReading),
    Snapshot(Source<Arc<Snapshot>>),
    Claims(Box<Draft>, Source<ClaimList>),
    /// The proposed state is durable.
    Stored(Box<Proposal>),
    /// The proposed state could not be written, for the reason in the message.
    NotStored(Box<Proposal>, String),
}

/// The input of one call of `plan`.
pub struct Observed<'a> {
    pub facts: &'a Facts,
    pub answer: Answer,
}
