//! The way to DRA or to our device plugin, from the other or from a vendor's plugin.

use std::time::Duration;

use kube::ResourceExt;
use polydra_api::node_status::{FamilyState, FamilyStatus, MODE_LABEL, Mode};

use super::args::Goal;
use super::daemon_set::{self, SourceChange};
use super::status::ServedBy;
use super::step::{Action, Edit, Step};
use super::view::{self, View, takeover_label};

/// For the scheduler to see the taint, and the kubelet to admit what was bound before it.
pub const TAINT_DELAY: Duration = Duration::from_secs(2);
/// How the agent words its problem with the label `dra`. Without a match we wait for the timeout.
const REFUSAL: &str = "cannot move to DRA";

/// What remains to be written.
#[derive(Default)]
pub struct Work<'a> {
    pub edit: Edit,
    /// The DaemonSets whose affinity must change first, each with its family.
    pub to_exclude: Vec<(&'a str, &'a str)>,
}

pub fn is_needed(family: &FamilyStatus) -> bool {
    family.state != FamilyState::Served || !family.daemon_sets.is_empty()
}

pub fn blockers(goal: &Goal, view: &View) -> Vec<String> {
    let mut all = Vec::new();
    for family in view.families(goal).filter(|family| is_needed(family)) {
        let name = &family.name;
        all.extend(family.refusals.iter().map(|refusal| format!("{name}: {refusal}")));
        all.extend(family.dra_drivers.iter().map(|driver| {
            format!(
                "{name}: the DRA driver {driver} has slices or claims here; let its claims end, \
                 then take it off the node"
            )
        }));
    }
    for (key, family) in work(goal, view).to_exclude {
        let change =
            view.daemon_sets.get(key).and_then(|set| daemon_set::source_change(set, family));
        all.extend(change.map(|SourceChange { owner, .. }| {
            format!(
                "{family}: {owner} owns the node affinity of DaemonSet {key}; apply the plan's \
                 values through it, then run this again"
            )
        }));
    }
    all
}

/// What the sources of the vendors' DaemonSets lack, for the families that are or will be taken over.
pub fn source_changes(goal: &Goal, view: &View) -> Vec<SourceChange> {
    let mut all = Vec::new();
    for family in view.families(goal) {
        let recorded = view::record(&view.node, &family.name).unwrap_or_default().daemon_sets;
        let sets = view.daemon_sets.iter().filter(|(key, set)| {
            (family.daemon_sets.contains(*key) || recorded.contains(*key))
                && daemon_set::switch(set, goal.stack(&family.name)).is_none()
        });
        all.extend(sets.filter_map(|(_, set)| daemon_set::source_change(set, &family.name)));
    }
    all
}

pub fn work<'a>(goal: &'a Goal, view: &'a View) -> Work<'a> {
    let mut work = Work::default();
    let mut wanted = vec![(MODE_LABEL.to_owned(), goal.to.mode().as_str())];
    for family in view.families(goal) {
        let (name, old) = (family.name.as_str(), view::record(&view.node, &family.name));
        // With a record, the status may predate a hand-back that has just been interrupted.
        if !is_needed(family) && old.is_none() {
            continue;
        }
        let mut record = old.clone().unwrap_or_default();
        if old.is_none() && family.state != FamilyState::Served {
            record.replicas = super::replicas::of_vendor(view, name);
        }
        wanted.push((takeover_label(name), "true"));
        for (key, set) in &view.daemon_sets {
            let switch = daemon_set::switch(set, goal.stack(name));
            // An operator parks its plugin with a third value, and will bring it back.
            let is_parked = switch.as_ref().is_some_and(|switch| {
                let value = view.node.labels().get(switch.key);
                value.is_some_and(|value| value != switch.on && value != switch.off)
            });
            let is_known = family.daemon_sets.contains(key) || record.daemon_sets.contains(key);
            if !is_known && !is_parked {
                continue;
            }
            record.daemon_sets.insert(key.clone());
            if let Some(switch) = switch {
                record.labels.insert(switch.key.into(), switch.on.into());
                wanted.push((switch.key.into(), switch.off));
            } else {
                work.to_exclude.extend(daemon_set::exclusion(set, name).map(|_| (&**key, name)));
            }
        }
        if old.as_ref() != Some(&record) {
            work.edit.records.insert(name.into(), Some(record));
        }
    }
    wanted.retain(|(key, value)| !view.has_label(key, value));
    work.edit.labels = wanted.into_iter().map(|(key, value)| (key, Some(value.into()))).collect();
    work
}

pub fn next(goal: &Goal, view: &View) -> Step {
    let blockers = blockers(goal, view);
    if !blockers.is_empty() {
        return Step::Now(Action::Fail(blockers.join("; ")));
    }
    let work = work(goal, view);
    if view.is_held() {
        // The change of affinity restarts the plugin, so it too happens under the taint.
        let action = match work.to_exclude.first() {
            Some(&(set, family)) => {
                Action::Exclude { daemon_set: set.into(), family: family.into() }
            }
            None => Action::Edit(work.edit),
        };
        return Step::After("the taint to take effect".into(), TAINT_DELAY, action);
    }
    if !work.to_exclude.is_empty() || work.edit.labels.keys().any(|key| key != MODE_LABEL) {
        return Step::Now(Action::Edit(Edit { hold: true, ..Edit::default() }));
    }
    if work.edit != Edit::default() {
        return Step::Now(Action::Edit(work.edit));
    }
    await_mode(goal, view).unwrap_or_else(|| await_devices(goal, view))
}

pub fn await_mode(goal: &Goal, view: &View) -> Option<Step> {
    let mode = goal.to.mode();
    if view.status.mode == Some(mode) {
        return None;
    }
    let what = format!("the agent to act on {MODE_LABEL}={}", mode.as_str());
    let refusal = view.status.problems.iter().find(|p| p.message.contains(REFUSAL));
    Some(match refusal {
        // Not at once: the agent may not have looked at the cluster again yet.
        Some(problem) => Step::After(what, goal.period, Action::Fail(problem.message.clone())),
        None => Step::Wait(what),
    })
}

fn await_devices(goal: &Goal, view: &View) -> Step {
    let is_behind = |family: &&FamilyStatus| {
        is_needed(family) || family.takeover != view::is_taken_over(&view.node, &family.name)
    };
    if let Some(family) = view.families(goal).find(is_behind) {
        return Step::Wait(explained(format!("the agent to serve {}", family.name), family));
    }
    if !view.is_settled() {
        return Step::Wait("the free devices to move".into());
    }
    let (old, new) = match goal.to.mode() {
        Mode::Dra => (ServedBy::DevicePlugin, "DRA"),
        Mode::DevicePlugin => (ServedBy::Dra, "the device plugin"),
    };
    let mut text = match view.status.devices.iter().filter(|d| d.served_by == old).count() {
        0 => format!("served through {new}"),
        1 => format!("served through {new}; 1 held device follows when its pod ends"),
        held => format!("served through {new}; {held} held devices follow when their pods end"),
    };
    for (resource, why) in view.families(goal).flat_map(|family| &family.unserved_resources) {
        text += &format!("; {resource}: {why}");
    }
    Step::Now(Action::Finish(text))
}

/// With the agent's own words, if it has any.
pub fn explained(what: String, family: &FamilyStatus) -> String {
    if family.message.is_empty() { what } else { format!("{what} ({})", family.message) }
}
