//! The way to DRA or to our device plugin, from the other of the two or from a vendor's plugin.
//!
//! A change of mode is one label. A takeover also stops the vendor's plugin, so it has three steps:
//! hold the taint, keep the vendor's DaemonSets off the node, and then set the labels and release
//! the taint in one patch.

use polydra_api::node_status::{
    CANNOT_MOVE_TO_DRA, FamilyState, FamilyStatus, MODE_LABEL, Mode, ServedBy,
};

use super::affinity::{self, Exclusion, SourceChange};
use super::replicas;
use super::step::{Action, Edit, Step};
use crate::migrate::goal::Goal;
use crate::migrate::observed::view::{self, View, takeover_label};

/// What remains to be written.
#[derive(Default)]
pub struct Work {
    pub edit: Edit,
    /// The rules that must be added to DaemonSets before the edit.
    pub to_exclude: Vec<Exclusion>,
}

/// Whether the family has yet to be taken over, or a vendor's DaemonSet still selects the node.
pub fn is_needed(family: &FamilyStatus) -> bool {
    family.state != FamilyState::Served || !family.daemon_sets.is_empty()
}

/// What stops the takeover and will not go away by itself. `--force` does not get past these.
pub fn blockers(goal: &Goal, view: &View) -> Vec<String> {
    let mut blockers = Vec::new();
    for family in view.families(goal).filter(|family| is_needed(family)) {
        let name = &family.name;
        blockers.extend(family.refusals.iter().map(|refusal| format!("{name}: {refusal}")));
        blockers.extend(family.dra_drivers.iter().map(|driver| {
            format!(
                "{name}: the DRA driver {driver} has slices or claims here; let its claims end, \
                 then take it off the node"
            )
        }));
    }
    for Exclusion { daemon_set: key, family } in &work(goal, view).to_exclude {
        let change = view.daemon_sets.get(key).and_then(|set| affinity::source_change(set, family));
        blockers.extend(change.map(|SourceChange { owner, .. }| {
            format!(
                "{family}: {owner} owns the node affinity of DaemonSet {key}; apply the plan's \
                 values through it, then run this again"
            )
        }));
    }
    blockers
}

/// What the sources of the vendors' DaemonSets lack, for the families that are or will be taken
/// over.
pub fn source_changes(goal: &Goal, view: &View) -> Vec<SourceChange> {
    let mut changes = Vec::new();
    for family in view.families(goal) {
        let recorded = view.record(&family.name).unwrap_or_default().daemon_sets;
        let sets = view.daemon_sets.iter().filter(|(key, set)| {
            (family.daemon_sets.contains(*key) || recorded.contains(*key))
                && set.switch(goal.stack(&family.name)).is_none()
        });
        changes.extend(sets.filter_map(|(_, set)| affinity::source_change(set, &family.name)));
    }
    changes
}

/// Compares the node and the DaemonSets with the goal.
pub fn work(goal: &Goal, view: &View) -> Work {
    let mut work = Work::default();
    let mut wanted = vec![(MODE_LABEL.to_owned(), goal.to.mode().as_str())];
    for family in view.families(goal) {
        let (name, old) = (family.name.as_str(), view.record(&family.name));
        // A family that looks served but has a record is checked anyway, because its status may be
        // from before a hand-back that has just been interrupted.
        if !is_needed(family) && old.is_none() {
            continue;
        }
        let mut record = old.clone().unwrap_or_default();
        if old.is_none() && family.state != FamilyState::Served {
            record.replicas = replicas::of_vendor(view, name);
        }
        wanted.push((takeover_label(name), "true"));
        for (key, set) in &view.daemon_sets {
            let switch = set.switch(goal.stack(name));
            // An operator pauses its plugin by giving the switch a third value, and will bring the
            // plugin back.
            let is_parked = switch.as_ref().is_some_and(|switch| {
                let value = view.labels().get(switch.key);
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
            } else if affinity::exclusion(set, name).is_some() {
                work.to_exclude.push(Exclusion { daemon_set: key.clone(), family: name.into() });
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
        // A change of affinity restarts the plugin, so it too is made under the taint.
        let action = match work.to_exclude.into_iter().next() {
            Some(exclusion) => Action::Exclude(exclusion),
            None => Action::Edit(work.edit),
        };
        return Step::under_taint(action);
    }
    if !work.to_exclude.is_empty() || work.edit.labels.keys().any(|key| key != MODE_LABEL) {
        return Step::hold_taint();
    }
    if work.edit != Edit::default() {
        return Step::edit(work.edit);
    }
    await_mode(goal, view).unwrap_or_else(|| await_devices(goal, view))
}

/// The step to take while the agent has not reported the goal's mode, or `None` once it has.
pub fn await_mode(goal: &Goal, view: &View) -> Option<Step> {
    let mode = goal.to.mode();
    if view.status.mode == mode {
        return None;
    }
    let awaited = format!("the agent to act on {MODE_LABEL}={}", mode.as_str());
    let refusal =
        view.status.problems.iter().find(|problem| problem.message.contains(CANNOT_MOVE_TO_DRA));
    Some(match refusal {
        // The failure waits for one period, because the agent may not have looked at the cluster
        // again yet.
        Some(problem) => {
            let action = Action::Fail(problem.message.clone());
            Step::After { awaited, delay: goal.period, action }
        }
        None => Step::Wait(awaited),
    })
}

/// Waits for the agent to serve each family, and to move the free devices. A held device is not
/// awaited.
fn await_devices(goal: &Goal, view: &View) -> Step {
    let is_behind = |family: &&FamilyStatus| {
        is_needed(family) || family.takeover != view::is_taken_over(&view.node, &family.name)
    };
    if let Some(family) = view.families(goal).find(is_behind) {
        return Step::Wait(with_agents_message(
            format!("the agent to serve {}", family.name),
            family,
        ));
    }
    if !view.is_settled() {
        return Step::Wait("the free devices to move".into());
    }
    let (old, new) = match goal.to.mode() {
        Mode::Dra => (ServedBy::DevicePlugin, "DRA"),
        Mode::DevicePlugin => (ServedBy::Dra, "the device plugin"),
    };
    let mut text = match view.status.devices.iter().filter(|device| device.served_by == old).count()
    {
        0 => format!("served through {new}"),
        1 => format!("served through {new}; 1 held device follows when its pod ends"),
        held => format!("served through {new}; {held} held devices follow when their pods end"),
    };
    for (resource, cause) in view.families(goal).flat_map(|family| &family.unserved_resources) {
        text += &format!("; {resource}: {cause}");
    }
    Step::Now(Action::Finish(text))
}

/// Adds the agent's message about the family, if it has one.
pub fn with_agents_message(awaited: String, family: &FamilyStatus) -> String {
    if family.message.is_empty() { awaited } else { format!("{awaited} ({})", family.message) }
}
