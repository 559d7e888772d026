//! The output of `decide`.

use std::collections::BTreeSet;

use polydra_api::node_status::FamilyStatus;

use crate::migration::plan::view::View;
use crate::state::serving::Stored;

/// The next state, and what follows from it.
#[derive(Debug)]
pub struct Decision {
    pub stored: Stored,
    /// Whether the node must have the migration taint.
    pub needs_taint: bool,
    pub families: Vec<FamilyStatus>,
    /// The extended resources to run a device plugin for.
    pub endpoints: BTreeSet<String>,
    /// Whether a vendor's plugin may hold a resource name that must be ours.
    pub must_reregister: bool,
    /// Whether a takeover is waiting to hear of the claims of a vendor's DRA driver.
    pub needs_claims: bool,
}

impl Decision {
    pub(super) fn unchanged(stored: &Stored) -> Self {
        Self {
            stored: stored.clone(),
            needs_taint: false,
            families: Vec::new(),
            endpoints: BTreeSet::new(),
            must_reregister: false,
            needs_claims: false,
        }
    }

    /// Asks for the taint, and returns whether it is effective, so that counts may change now.
    pub(super) fn begin_move(&mut self, view: &View) -> bool {
        self.needs_taint = true;
        self.stored.moving |= view.is_taint_effective;
        view.is_taint_effective
    }
}
