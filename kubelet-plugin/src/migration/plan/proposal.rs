//! A decision on its way to `serving.json`, and the actions that follow once it is or is not there.

use std::time::Duration;

use polydra_api::node_status::{FamilyState, Mode};
use tokio::time::Instant;

use super::actions::{Actions, Announcement, NodeEdits, TaintChange};
use super::decide::{Decision, decide};
use super::draft::Draft;
use super::facts::Facts;
use super::startup_taint::{self, StartupObstacle};
use super::state::State;
use super::view::View;
use super::{extended_resources, mode};
use crate::state::serving::{Serving, Stored};

/// The pause between passes while something is under way.
const PAUSE_WHILE_BUSY: Duration = Duration::from_millis(500);
/// The pause between passes otherwise. It bounds how long a vendor's new socket goes unseen.
const PAUSE_AT_REST: Duration = Duration::from_secs(2);

/// A decision that has not taken effect.
pub struct Proposal {
    decision: Decision,
    view: View,
    /// The next `Serving`, except for the parts that depend on whether the decision is stored.
    serving: Serving,
    /// Whether an endpoint may be started. Until the holders are known, a new list might offer a
    /// device that is held.
    may_list: bool,
    startup_taint: StartupTaint,
    is_busy: bool,
}

/// What becomes of the taint that a new node starts with.
enum StartupTaint {
    Absent,
    Keep(StartupObstacle),
    Remove,
}

impl Proposal {
    pub(super) fn new(state: &mut State, facts: &Facts, draft: Draft, now: Instant) -> Self {
        let Draft { mut view, mut serving, mode_refusal } = draft;
        let is_device_moving =
            state.withdrawals.confirm(&mut view, serving.mode(), &state.settings.families, now);
        let decision = decide(&serving.stored, &view);
        state.withdrawals.ask_for_vendor_claims(decision.needs_claims, now);

        let counts_differ =
            serving.endpoints.iter().any(|resource| !view.count_is_current(resource));
        serving.registration_round += u64::from(state.reregistration.is_due(
            decision.must_reregister,
            state.vendors.may_have_registered(now),
            counts_differ,
            now,
        ));
        let startup_taint = if facts.node.taint_keys.contains(&state.settings.startup_taint) {
            startup_taint::obstacle(facts, &view, &decision)
                .map_or(StartupTaint::Remove, StartupTaint::Keep)
        } else {
            StartupTaint::Absent
        };
        // On DRA an endpoint lists no healthy ID, so a fence need not wait for a snapshot.
        let may_list = state.snapshots.known().is_some()
            || !serving.endpoints.is_empty()
            || (decision.must_reregister && serving.mode() == Mode::Dra);
        let is_busy = is_device_moving || state.is_busy(now);
        serving.is_provisional = false;
        serving.problems = Vec::from_iter(mode_refusal.map(|refusal| refusal.to_string()));
        let mut proposal = Self { decision, view, serving, may_list, startup_taint, is_busy };
        proposal.add_problems(state, facts);
        proposal
    }

    /// Returns the state that must be durable before the decision takes effect.
    pub fn stored(&self) -> &Stored {
        &self.decision.stored
    }

    fn add_problems(&mut self, state: &State, facts: &Facts) {
        let has_endpoints = !self.decision.endpoints.is_empty();
        let daemon_sets = (state.vendors.list_failure())
            .map(|cause| format!("cannot list DaemonSets to look for vendors' plugins: {cause}"));
        let snapshot = (state.snapshots.failure())
            .map(|cause| format!("no device can change API or driver: {cause}"));
        let cdi = facts.cdi_problem.as_ref().filter(|_| has_endpoints).map(|cause| {
            format!(
                "containers get plain nodes and mounts, with no links, groups or network \
                 interfaces: {cause}"
            )
        });
        let disk = (self.serving.disk_problem.as_ref().filter(|_| has_endpoints))
            .map(|cause| format!("no device is offered: {cause}"));
        let startup = match &self.startup_taint {
            StartupTaint::Keep(obstacle) => Some(format!(
                "the node keeps its taint {} while {obstacle}",
                state.settings.startup_taint
            )),
            StartupTaint::Absent | StartupTaint::Remove => None,
        };
        let autoscaler =
            mode::autoscaler_problem(&facts.node, state.settings.mode_flag, self.stored().mode)
                .filter(|_| !self.view.families.is_empty());
        let problems = [daemon_sets, snapshot, cdi, disk, startup, autoscaler];
        self.serving.problems.extend(problems.into_iter().flatten());
    }

    /// Puts the whole decision into effect. Its state must be in `serving.json` by now.
    pub(super) fn adopt(mut self, state: &mut State, facts: &Facts) -> Actions {
        if self.may_list {
            self.serving.endpoints.clone_from(&self.decision.endpoints);
        }
        self.serving.stored.clone_from(&self.decision.stored);
        self.serving.families.clone_from(&self.decision.families);
        self.into_actions(state, facts)
    }

    /// Puts into effect only the start and the end of a fence, because the decision could not be
    /// stored. A fence needs no disk, since it gives no device to anybody.
    pub(super) fn adopt_only_fences(
        mut self,
        cause: String,
        state: &mut State,
        facts: &Facts,
    ) -> Actions {
        let Self { decision, view, serving, may_list, .. } = &mut self;
        serving.problems.push(cause);
        serving.stored.moving |= decision.stored.moving;
        if decision.must_reregister && *may_list {
            serving.endpoints.extend(decision.endpoints.iter().cloned());
        }
        for status in &decision.families {
            let had_conflict = view
                .families
                .iter()
                .any(|family| family.name == status.name && family.had_conflict);
            if status.state == FamilyState::Fenced || had_conflict {
                match serving.families.iter_mut().find(|shown| shown.name == status.name) {
                    Some(shown) => shown.clone_from(status),
                    None => serving.families.push(status.clone()),
                }
            }
        }
        self.into_actions(state, facts)
    }

    fn into_actions(self, state: &mut State, facts: &Facts) -> Actions {
        let Self { decision, view, mut serving, startup_taint, is_busy, .. } = self;
        extended_resources::explain_unserved(&mut serving, facts);
        let taint_value = facts.node.migrating_taint.as_deref();
        let has_our_taint = taint_value == Some("");
        serving.migrating = decision.needs_taint || has_our_taint;
        serving.problems.extend(state.apply_failures.iter().cloned());

        // Nothing is undone until the first discovery of every family has ended.
        let snapshot = state.snapshots.shared().filter(|_| view.is_complete);
        let migration_taint = match decision.needs_taint {
            true if taint_value.is_none() => Some(TaintChange::Add),
            false if has_our_taint && view.is_complete => Some(TaintChange::Remove),
            _ => None,
        };
        let node_edits = NodeEdits {
            node_name: facts.node.owner.name.clone(),
            migration_taint,
            startup_taint_to_remove: matches!(startup_taint, StartupTaint::Remove)
                .then(|| state.settings.startup_taint.clone()),
            resources_to_remove: (snapshot.as_ref())
                .map(|snapshot| extended_resources::leftovers(&serving, &facts.node, snapshot))
                .unwrap_or_default(),
        };
        let last = std::mem::replace(&mut state.serving, serving.clone());
        Actions {
            announcements: Announcement::between(&last, &serving),
            next_pass_in: if is_busy || serving != last { PAUSE_WHILE_BUSY } else { PAUSE_AT_REST },
            serving,
            node_edits,
            adopt_names_from: snapshot,
        }
    }
}
