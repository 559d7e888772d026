//! Every rule and timer of the migration, as one pure function.
//!
//! [`plan`] does no I/O and reads no clock. The reconciler calls it several times in each pass:
//! `plan` returns the next [`Step`], and the reconciler does that step and reports the [`Answer`].
//! The steps always come in this order, and any but the last may be skipped:
//!
//! 1. Look for vendors' plugins.
//! 2. Take a snapshot of the pods' devices. It comes second, so that it has every pod that a
//!    vendor's plugin admitted before that plugin was seen to have gone.
//! 3. List the cluster's claims, if a device has been withdrawn from DRA for long enough.
//! 4. Store the decision.
//! 5. Apply it. Of a decision that could not be stored, only a fence is applied.
//!
//! A [`Source`] that cannot be read is unknown, which is not the same as empty: it never frees a
//! device and never ends a fence.
//!
//! Each timer says whether it is a heuristic. None of them is the last defence. The ledger refuses
//! whichever of a claim and a plugin's pod comes second, unless a vendor's plugin bypasses it.

mod actions;
mod decide;
mod draft;
mod evidence;
mod extended_resources;
mod facts;
mod memory;
mod mode;
mod proposal;
mod refusals;
mod startup_taint;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod view;

use tokio::time::Instant;

pub use actions::{Actions, Announcement, NodeEdits, TaintChange};
pub use facts::{Facts, Source};
pub use memory::{ClaimList, SocketId, VendorDaemonSet, VendorReading, VendorRequest};
pub use mode::first_state;
pub use state::{Settings, State};
pub use step::{Answer, Observed, Step};

use draft::Draft;
use proposal::Proposal;

/// Takes in what has been observed, and returns the next step of the pass.
pub fn plan(state: &mut State, observed: Observed, now: Instant) -> Step {
    let Observed { facts, answer } = observed;
    match answer {
        Answer::Start { has_changed } => {
            if has_changed {
                state.snapshots.record_change(now);
            }
            detect_vendors_if_due(state, facts, now)
        }
        Answer::Vendors(reading) => {
            state.vendors.record(reading, now);
            if facts.is_leader { take_snapshot_if_due(state, facts, now) } else { Step::StandBy }
        }
        Answer::Snapshot(snapshot) => {
            state.snapshots.record(snapshot, now);
            list_claims_if_due(state, facts, now)
        }
        Answer::Claims(draft, claims) => {
            state.withdrawals.record(claims);
            store_if_changed(state, facts, *draft, now)
        }
        Answer::Stored(proposal) => Step::Apply(proposal.adopt(state, facts).into()),
        Answer::NotStored(proposal, cause) => {
            Step::Apply(proposal.adopt_only_fences(cause, state, facts).into())
        }
    }
}

fn detect_vendors_if_due(state: &mut State, facts: &Facts, now: Instant) -> Step {
    let needs_snapshots = state.needs_snapshots(facts);
    if needs_snapshots && facts.vendor_pods.is_none() {
        return Step::WatchPods;
    }
    let has_devices = facts.inventory.devices().next().is_some();
    let should_detect = if facts.is_leader { has_devices } else { needs_snapshots };
    if should_detect {
        Step::DetectVendors(state.vendors.request(facts, state.waiting_families(), now))
    } else if facts.is_leader {
        take_snapshot_if_due(state, facts, now)
    } else {
        Step::StandBy
    }
}

fn take_snapshot_if_due(state: &mut State, facts: &Facts, now: Instant) -> Step {
    let is_urgent = state.is_busy(now)
        || !state.waiting_families().is_empty()
        || state.choose_mode(facts).mode != state.serving.mode();
    if !state.needs_snapshots(facts) {
        state.snapshots.forget();
    } else if is_urgent || state.snapshots.is_due(&state.serving, now) {
        return Step::TakeSnapshot;
    }
    list_claims_if_due(state, facts, now)
}

fn list_claims_if_due(state: &mut State, facts: &Facts, now: Instant) -> Step {
    let draft = Draft::new(state, facts, now);
    state.withdrawals.track(&draft.view, &state.serving.stored, &facts.pools, now);
    if state.withdrawals.take_turn_to_list(now) {
        return Step::ListClaims(draft.into());
    }
    store_if_changed(state, facts, draft, now)
}

fn store_if_changed(state: &mut State, facts: &Facts, draft: Draft, now: Instant) -> Step {
    let proposal = Proposal::new(state, facts, draft, now);
    if state.serving.is_provisional || *proposal.stored() != state.serving.stored {
        return Step::Store(proposal.into());
    }
    Step::Apply(proposal.adopt(state, facts).into())
}
