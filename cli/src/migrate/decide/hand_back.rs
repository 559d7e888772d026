//! The way back to a vendor's plugin, one family after another.
//!
//! The node first moves to device-plugin mode, and its claims end. Then the takeover label is
//! removed under the taint, the vendor's DaemonSet is let back on, and its plugin is watched until
//! it offers devices. Only then is the takeover's record removed.

use std::collections::BTreeSet;

use polydra_api::node_status::{FamilyState, FamilyStatus, MODE_LABEL, ServedBy};
use polydra_kubernetes::objects::Pod;

use super::step::{Action, Edit, Step};
use super::takeover::{await_mode, with_agents_message};
use crate::migrate::goal::Goal;
use crate::migrate::observed::daemon_set::DaemonSet;
use crate::migrate::observed::status::describe;
use crate::migrate::observed::view::{self, Record, View, takeover_label};

/// For how many status periods a running plugin may offer no devices before it is restarted.
const PERIODS_BEFORE_RESTART: u32 = 3;

/// Whether the family is taken over, or its hand-back has not finished.
pub fn is_needed(view: &View, family: &FamilyStatus) -> bool {
    view::is_taken_over(&view.node, &family.name)
        || view.record(&family.name).is_some()
        || family.state == FamilyState::HandingBack
}

/// The DaemonSets that will return to the node, and the labels that let them. After a takeover by
/// hand there is no record, so they are recognised by their images.
pub fn way_back(goal: &Goal, view: &View, family: &str) -> Record {
    let mut record = view.record(family).unwrap_or_default();
    let stack = goal.stack(family);
    let is_driver = |set: &DaemonSet| stack.is_some_and(|stack| set.is_driver(stack));
    if record.daemon_sets.is_empty() {
        let drivers = view.daemon_sets.values().filter(|set| is_driver(set));
        let switches = drivers.filter_map(|set| set.switch(stack));
        let off = switches.filter(|switch| view.has_label(switch.key, switch.off));
        record.labels.extend(off.map(|switch| (switch.key.into(), switch.on.into())));
    }
    let mut labels = view.labels().clone();
    labels.remove(&takeover_label(family));
    labels.extend(record.labels.clone());
    let returning = view.daemon_sets.iter().filter(|(key, set)| {
        (record.daemon_sets.contains(*key) || is_driver(set)) && set.selects(view.name(), &labels)
    });
    Record { daemon_sets: returning.map(|(key, _)| key.clone()).collect(), ..record }
}

pub fn next(goal: &Goal, view: &View, has_restarted: bool) -> Step {
    let stops_plugin = |edit: &Edit| edit.labels.values().any(Option::is_none);
    match next_apart_from_taint(goal, view, has_restarted) {
        // Once the vendor's DaemonSet selects the node again, the agent stops its own plugin at
        // once. So the label that allows that is removed only under the taint.
        Step::Now(Action::Edit(edit)) if stops_plugin(&edit) => {
            if view.is_held() {
                Step::under_taint(Action::Edit(edit))
            } else {
                Step::hold_taint()
            }
        }
        _ if view.is_held() => Step::edit(Edit::default()),
        step => step,
    }
}

fn next_apart_from_taint(goal: &Goal, view: &View, has_restarted: bool) -> Step {
    match view.families(goal).find(|family| is_needed(view, family)) {
        Some(family) if view::is_taken_over(&view.node, &family.name) => {
            end_takeover(goal, view, family)
        }
        Some(family) => let_vendor_on(goal, view, family, has_restarted),
        None => {
            let left =
                view.families(goal).filter(|family| family.state == FamilyState::LeftToVendor);
            let left: Vec<_> = left.map(|family| family.name.as_str()).collect();
            Step::Now(Action::Finish(match left.as_slice() {
                [] => "nothing to hand back".into(),
                names => format!("{} left to the vendor", names.join(", ")),
            }))
        }
    }
}

/// The steps up to the removal of the takeover label. Our claims must end first, because the
/// vendor's plugin would not know of them.
fn end_takeover(goal: &Goal, view: &View, family: &FamilyStatus) -> Step {
    let (name, mode) = (&family.name, goal.to.mode().as_str());
    if !view.has_label(MODE_LABEL, mode) {
        return Step::edit(Edit::label(MODE_LABEL, Some(mode)));
    }
    if let Some(step) = await_mode(goal, view) {
        return step;
    }
    let claims: BTreeSet<_> = view.status.claims_of(name).map(describe).collect();
    if !claims.is_empty() {
        return Step::Wait(format!("the end of {}", Vec::from_iter(claims).join(", ")));
    }
    // In any state but `Served`, the agent may go on reporting that it is migrating for good.
    let is_moving = family.state == FamilyState::Served && view.status.migrating;
    if is_moving || view.status.devices_of(name).any(|device| device.served_by == ServedBy::Dra) {
        return Step::Wait("the devices to leave DRA".into());
    }
    let mut record = way_back(goal, view, name);
    if family.state == FamilyState::Fenced {
        let pods = record.daemon_sets.iter().flat_map(|set| view.pods_of(set));
        record.fenced_pods = pods.map(|pod| pod.metadata.uid.clone()).collect();
    }
    let records = [(name.clone(), Some(record))].into();
    Step::edit(Edit { records, ..Edit::label(&takeover_label(name), None) })
}

/// The steps after the removal of the takeover label.
fn let_vendor_on(goal: &Goal, view: &View, family: &FamilyStatus, has_restarted: bool) -> Step {
    let (name, record) = (&family.name, way_back(goal, view, &family.name));
    let letting_go =
        Step::Wait(with_agents_message(format!("the agent to let go of {name}"), family));
    let is_left = family.state == FamilyState::LeftToVendor;
    // An agent that has never seen a vendor's plugin goes on serving until it sees one, so it is
    // not waited for here.
    if family.takeover || (!is_left && family.rival_seen) {
        return letting_go;
    }
    let labels = record.labels.iter().filter(|(key, value)| !view.has_label(key, value));
    let labels = labels.map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
    let switch_on = Edit { labels, ..Edit::default() };
    if !switch_on.labels.is_empty() {
        return Step::edit(switch_on);
    }
    let remove_record = Edit { records: [(name.clone(), None)].into(), ..Edit::default() };
    if record.daemon_sets.is_empty() {
        return Step::edit(remove_record);
    }
    if !is_left {
        return letting_go;
    }
    let pods = record.daemon_sets.iter().flat_map(|set| view.pods_of(set));
    let running: Vec<_> = pods.filter(|pod| is_running(pod)).collect();
    let registered_beside_ours = |pod: &&&Pod| record.fenced_pods.contains(&pod.metadata.uid);
    // A plugin that registered while ours was connected must restart. The kubelet drops the newer
    // of two connections when the older one closes.
    if let Some(pod) = running.iter().find(registered_beside_ours) {
        return Step::Now(restart(pod));
    }
    let Some(pod) = running.first() else {
        let sets = Vec::from_iter(record.daemon_sets.iter().cloned()).join(", ");
        return Step::Wait(format!("a running pod of DaemonSet {sets}"));
    };
    let is_counted = view.allocatable().any(|resource| {
        family.resources.iter().any(|offered| offered == resource)
            || goal.stack(name).is_some_and(|stack| stack.has_resource(resource))
    });
    let awaited = format!("the vendor's plugin to offer {name} devices");
    match (is_counted || !family.dra_drivers.is_empty(), has_restarted) {
        (true, _) if !view.is_settled() => Step::Wait("the agent to remove its taint".into()),
        // Until the kubelet's next report, the count may still be that of our own plugin.
        (true, _) => Step::After {
            awaited: "the count to hold".into(),
            delay: goal.period * 6 / 5,
            action: Action::Edit(remove_record),
        },
        (false, false) => Step::After {
            awaited,
            delay: goal.period * PERIODS_BEFORE_RESTART,
            action: restart(pod),
        },
        (false, true) => Step::Wait(awaited),
    }
}

fn restart(Pod { metadata, .. }: &Pod) -> Action {
    Action::Restart {
        namespace: metadata.namespace.clone(),
        pod: metadata.name.clone(),
        uid: metadata.uid.clone(),
    }
}

fn is_running(pod: &Pod) -> bool {
    pod.status.phase == "Running" && pod.metadata.deletion_timestamp.is_none()
}
