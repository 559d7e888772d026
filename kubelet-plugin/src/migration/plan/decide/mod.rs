//! The next stored state, from the last one and a view of the node. Time plays no part here.
//!
//! A family's role changes like this, where "the label" is the takeover label:
//!
//! ```text
//!        the vendor was never seen, or the label is set and the vendor has gone
//!   Off ────────────────────────────────────────────────────────────────► Serving
//!    ▲                                                                      │ ▲
//!    │                                    the vendor was seen, and no label │ │ the label
//!    │                                                                      ▼ │
//!    └───────────────────── no claim is allocated ─────────────────────── Releasing
//! ```
//!
//! A conflict is not a role. While the vendor is here and the role is not `Off`, the family is
//! fenced: the node is tainted, and our endpoints take their resource names back.

mod decision;
mod devices;
mod family;
mod resources;
#[cfg(test)]
mod tests;

use polydra_api::node_status::Mode;

pub use decision::Decision;

use super::view::View;
use crate::state::serving::Stored;

/// Decides what follows the state `before`.
pub fn decide(before: &Stored, view: &View) -> Decision {
    let mut next = Decision::unchanged(before);
    let ours: Vec<_> = view.families.iter().filter(|family| before.is_ours(family.name)).collect();
    // Each device's API is stored before the mode can change under it.
    for family in &ours {
        devices::pin_apis(&mut next.stored, family, before.mode);
    }
    if view.wanted_mode != before.mode && view.is_complete {
        // While the holders are in doubt, the plugin's devices would be withdrawn and never move.
        let can_devices_follow = before.mode == Mode::Dra || view.doubt.is_none();
        if ours.is_empty() || (can_devices_follow && next.begin_move(view)) {
            next.stored.mode = view.wanted_mode;
        }
    }
    for family in &view.families {
        family::decide(&mut next, family, view);
    }
    // The view's counts are those of the state before, so only a pass that changes nothing can show
    // that they are right.
    let is_quiet = view.is_complete && !next.needs_taint && next.stored == *before;
    if is_quiet
        && next.endpoints.is_subset(&view.registered)
        && view.families.iter().all(|family| devices::is_settled(&next.stored, family, view))
    {
        next.stored.moving = false;
    }
    next.needs_taint |= next.stored.moving;
    next
}
