//! Everything that `plan` remembers from one call to the next.

use std::collections::BTreeSet;

use polydra_api::node_status::{FamilyState, Mode};
use polydra_families::Families;
use polydra_ledger::HolderKind;
use tokio::time::Instant;

use super::facts::Facts;
use super::memory::{Reregistration, Snapshots, TaintTimers, Vendors, Withdrawals};
use super::mode::{self, ModeChoice};
use crate::state::serving::{Serving, Stored};

/// What does not change while the agent runs.
pub struct Settings {
    /// The value of `--mode`, or `None` for `auto`.
    pub mode_flag: Option<Mode>,
    /// The key of the taint that new nodes start with.
    pub startup_taint: String,
    pub families: Families,
}

/// The reconciler's state. Only `serving.stored` survives a restart: every timer starts over, which
/// can only make a wait longer.
pub struct State {
    pub(super) settings: Settings,
    /// The decision of the last pass.
    pub(super) serving: Serving,
    pub(super) vendors: Vendors,
    pub(super) snapshots: Snapshots,
    pub(super) withdrawals: Withdrawals,
    pub(super) reregistration: Reregistration,
    pub(super) taint_timers: TaintTimers,
    /// A message for each action of the last pass that failed. The next pass reports them.
    pub apply_failures: Vec<String>,
}

impl State {
    /// Returns the state of an agent that has just started with `serving`.
    pub fn new(settings: Settings, serving: Serving, now: Instant) -> Self {
        Self {
            settings,
            serving,
            vendors: Vendors::new(now),
            snapshots: Snapshots::new(now),
            withdrawals: Withdrawals::default(),
            reregistration: Reregistration::default(),
            taint_timers: TaintTimers::default(),
            apply_failures: Vec::new(),
        }
    }

    /// Takes over what the leader has stored, and returns what a standby acts on.
    pub fn follow_leader(&mut self, stored: Stored) -> Serving {
        self.serving = Serving::provisional(stored);
        self.serving.clone()
    }

    pub(super) fn choose_mode(&self, facts: &Facts) -> ModeChoice {
        mode::choose(
            &facts.node.labels,
            self.settings.mode_flag,
            Some(self.serving.mode()),
            facts.dra_problem.as_deref(),
            facts.cdi_problem.as_deref(),
        )
    }

    /// Returns the families that are being taken over, being handed back, or fenced.
    pub(super) fn waiting_families(&self) -> BTreeSet<String> {
        (self.serving.families.iter())
            .filter(|family| {
                !matches!(family.state, FamilyState::Served | FamilyState::LeftToVendor)
            })
            .map(|family| family.name.clone())
            .collect()
    }

    /// Returns whether the node is tainted, or a vendor's plugin may be about to register.
    pub(super) fn is_busy(&self, now: Instant) -> bool {
        self.serving.migrating || self.vendors.is_registration_expected(now)
    }

    /// Returns whether anything on this node has to do with a device plugin. If not, the agent
    /// neither watches the node's pods nor takes snapshots.
    pub(super) fn needs_snapshots(&self, facts: &Facts) -> bool {
        let stored = &self.serving.stored;
        let wanted_mode = if facts.is_leader { self.choose_mode(facts).mode } else { stored.mode };
        let uses_plugin = [wanted_mode, stored.mode].contains(&Mode::DevicePlugin);
        let mut holders = facts.availability.holders.values().flatten();
        (uses_plugin && !stored.families.is_empty())
            || holders.any(|holder| HolderKind::of(&holder.uid) != HolderKind::Claim)
            || stored.families.values().any(|record| record.vendor_seen)
            || stored.device_apis.values().any(|api| *api == Mode::DevicePlugin)
            || !stored.listed.is_empty()
            || stored
                .ever_listed
                .iter()
                .any(|resource| facts.node.allocatable.contains_key(resource))
    }
}
