//! Which API serves each device, and whether we serve its family at all.
//!
//! ```text
//! labels, rivals, holders ─► View ─► decide ─► serving.json ─► Serving ─┬─► slices
//!                                       └─► taint                       └─► device plugin
//! ```
//!
//! A device is offered only on its stored side, and only while that is the mode. So a change of
//! mode withdraws it, and it is offered again once its side has followed.

pub mod backoff;
mod census;
mod conductor;
mod decide;
mod disks;
mod gather;
mod mode;
mod node_edits;
mod old_manifests;
mod refusals;
pub mod release;
mod retakes;
pub mod rivals;
mod scout;
mod selects;
mod served;
mod stored;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::node_status::{FamilyStatus, Mode};
use polydra_model::is_of_family;

pub use conductor::Conductor;
pub use node_edits::set_taint;
pub use stored::{File, Role, Stored};

use crate::device_plugin::holding::Survey;
use crate::state::node::NodeFacts;

/// What the rest of the agent acts on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Serving {
    stored: Stored,
    /// Another instance decides, or this one has yet to.
    pub is_provisional: bool,
    pub migrating: bool,
    /// Whether the node is on DRA and is asked to move. It then takes no more old manifests, or a
    /// steady flow of them would hold up the move for ever.
    pub is_leaving_dra: bool,
    pub families: Vec<FamilyStatus>,
    pub problems: Vec<String>,
    /// The resources to run a device plugin for.
    pub endpoints: BTreeSet<String>,
    pub retakes: u64,
    /// The IDs that the kubelet has assigned, by resource.
    pub assigned: BTreeMap<String, BTreeSet<String>>,
    /// Devices that a pod has without the kubelet's knowledge.
    pub hidden: BTreeSet<String>,
    /// Why the device plugin could record no answer.
    pub disk_obstacle: Option<String>,
}

impl Serving {
    pub fn provisional(stored: Stored) -> Self {
        Self {
            migrating: stored.moving,
            stored,
            is_provisional: true,
            is_leaving_dra: false,
            families: Vec::new(),
            problems: Vec::new(),
            endpoints: BTreeSet::new(),
            retakes: 0,
            assigned: BTreeMap::new(),
            hidden: BTreeSet::new(),
            disk_obstacle: None,
        }
    }

    fn note_holders(&mut self, survey: &Survey) {
        self.hidden = survey.holdings.values().flat_map(|own| own.hidden.clone()).collect();
        self.assigned.clear();
        for (own, _) in survey.assignments() {
            let ids = self.assigned.entry(own.admission.resource.clone()).or_default();
            ids.extend(own.admission.ids.clone());
        }
    }

    pub fn mode(&self) -> Mode {
        self.stored.mode
    }

    pub fn side(&self, device: &str) -> Mode {
        self.stored.sides.get(device).copied().unwrap_or(self.stored.mode)
    }

    /// `None` until that is decided. A standby assumes the best, so that it can check itself.
    pub fn role(&self, family: &str) -> Option<Role> {
        self.stored.role(family).or(self.is_provisional.then_some(Role::Serving))
    }

    pub fn role_of(&self, device: &str) -> Option<Role> {
        let family = self.stored.families.keys().find(|family| is_of_family(device, family));
        self.role(family.map_or("", String::as_str))
    }

    pub fn is_published(&self, device: &str) -> bool {
        self.role_of(device) == Some(Role::Serving)
            && (self.mode(), self.side(device)) == (Mode::Dra, Mode::Dra)
    }

    /// Whether a claim can be allocated here, or may have been.
    pub fn needs_dra(&self) -> bool {
        self.mode() == Mode::Dra || self.stored.sides.values().any(|side| *side == Mode::Dra)
    }
}

/// The state of a node that has stored none. `in_use` is the API on which it has holders already.
/// An autoscaler that expects an extended resource gets one, unless the label or the flag says DRA.
pub fn first_state(
    node: &NodeFacts,
    flag: Option<Mode>,
    no_dra: Option<&str>,
    in_use: Option<Mode>,
) -> Stored {
    let fresh = flag.or(node.autoscaler.map(|_| Mode::DevicePlugin));
    Stored::new(in_use.unwrap_or_else(|| mode::choose(&node.labels, flag, fresh, no_dra, None).0))
}
