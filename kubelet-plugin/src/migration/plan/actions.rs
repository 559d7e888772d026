//! The outcome of a pass.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use polydra_api::node_status::{FamilyState, FamilyStatus, Mode};

use crate::device_plugin::allocations::Snapshot;
use crate::state::serving::Serving;

/// What to do at the end of a pass, in the order of the fields.
pub struct Actions {
    pub announcements: Vec<Announcement>,
    /// The decision to publish to the rest of the agent.
    pub serving: Serving,
    pub node_edits: NodeEdits,
    /// The snapshot by which to update the adopted CDI names, or `None` to leave them as they are.
    pub adopt_names_from: Option<Arc<Snapshot>>,
    /// The pause before the next pass, unless something changes first.
    pub next_pass_in: Duration,
}

/// The changes to make to the Node. In most passes there are none.
pub struct NodeEdits {
    pub node_name: String,
    pub migration_taint: Option<TaintChange>,
    /// The key of the start-up taint, if the node still has that and is now served.
    pub startup_taint_to_remove: Option<String>,
    /// The extended resources to remove from the Node's status.
    pub resources_to_remove: Vec<String>,
}

/// What to do with the migration taint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaintChange {
    Add,
    Remove,
}

/// A change that deserves an event on the Node. It displays as the event's message.
#[derive(Debug)]
pub enum Announcement {
    ModeChanged(Mode),
    /// A vendor's plugin has come while Polydra serves the family.
    Fenced(FamilyStatus),
    /// The family has entered any other state.
    ServingChanged(FamilyStatus),
}

impl Announcement {
    /// Returns what has changed from one decision to the next. A family's first state is no change
    /// unless it is a fence, so that a restart of the agent announces nothing.
    pub fn between(last: &Serving, next: &Serving) -> Vec<Self> {
        let of_mode = (last.mode() != next.mode()).then(|| Self::ModeChanged(next.mode()));
        let of_families = next.families.iter().filter_map(|family| {
            let before = last.families.iter().find(|before| before.name == family.name);
            match (before.map(|before| before.state), family.state) {
                (Some(before), state) if before == state => None,
                (_, FamilyState::Fenced) => Some(Self::Fenced(family.clone())),
                (Some(_), _) => Some(Self::ServingChanged(family.clone())),
                (None, _) => None,
            }
        });
        of_mode.into_iter().chain(of_families).collect()
    }
}

impl fmt::Display for Announcement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ModeChanged(mode) => write!(formatter, "devices move to {}", mode.as_str()),
            Self::Fenced(family) | Self::ServingChanged(family) => {
                write!(formatter, "{}: {:?}. {}", family.name, family.state, family.message)
            }
        }
    }
}
