//! The way back to a vendor's plugin, one family after another.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use polydra_api::node_status::{FamilyState, FamilyStatus, MODE_LABEL};

use super::args::Goal;
use super::daemon_set;
use super::status::ServedBy;
use super::step::{Action, Edit, Step};
use super::takeover::{TAINT_DELAY, await_mode, explained};
use super::view::{self, Record, View, takeover_label};

/// In status periods: how long a running plugin may show no devices before it is restarted.
const COUNT_PATIENCE: u32 = 3;

pub fn is_needed(view: &View, family: &FamilyStatus) -> bool {
    view::is_taken_over(&view.node, &family.name)
        || view::record(&view.node, &family.name).is_some()
        || family.state == FamilyState::HandingBack
}

/// The DaemonSets that will return, and the labels that let them. After a takeover by hand there is
/// no record, so they are known by their images.
pub fn way_back(goal: &Goal, view: &View, family: &str) -> Record {
    let mut record = view::record(&view.node, family).unwrap_or_default();
    let stack = goal.stack(family);
    let is_driver = |set| stack.is_some_and(|stack| daemon_set::is_driver(set, stack));
    if record.daemon_sets.is_empty() {
        let drivers = view.daemon_sets.values().filter(|set| is_driver(set));
        let switches = drivers.filter_map(|set| daemon_set::switch(set, stack));
        let off = switches.filter(|switch| view.has_label(switch.key, switch.off));
        record.labels.extend(off.map(|switch| (switch.key.into(), switch.on.into())));
    }
    let mut labels = view.node.labels().clone();
    labels.remove(&takeover_label(family));
    labels.extend(record.labels.clone());
    let returning = view.daemon_sets.iter().filter(|(key, set)| {
        (record.daemon_sets.contains(*key) || is_driver(set))
            && daemon_set::selects(set, &view.node.name_any(), &labels)
    });
    Record { daemon_sets: returning.map(|(key, _)| key.clone()).collect(), ..record }
}

pub fn next(goal: &Goal, view: &View, restarted: bool) -> Step {
    let step = unguarded(goal, view, restarted);
    let stops_plugin = |edit: &Edit| edit.labels.values().any(Option::is_none);
    match (step, view.is_held()) {
        // With the vendor's DaemonSet back, the agent stops its plugin at once.
        (Step::Now(Action::Edit(last)), true) if stops_plugin(&last) => {
            Step::After("the taint to take effect".into(), TAINT_DELAY, Action::Edit(last))
        }
        (Step::Now(Action::Edit(last)), false) if stops_plugin(&last) => {
            edit(Edit { hold: true, ..Edit::default() })
        }
        (_, true) => edit(Edit::default()),
        (step, false) => step,
    }
}

fn unguarded(goal: &Goal, view: &View, restarted: bool) -> Step {
    match view.families(goal).find(|family| is_needed(view, family)) {
        Some(family) if view::is_taken_over(&view.node, &family.name) => let_go(goal, view, family),
        Some(family) => let_vendor_on(goal, view, family, restarted),
        None => {
            let left = view.families(goal).filter(|f| f.state == FamilyState::LeftToVendor);
            let left: Vec<_> = left.map(|family| family.name.as_str()).collect();
            Step::Now(Action::Finish(match left.as_slice() {
                [] => "nothing to hand back".into(),
                names => format!("{} left to the vendor", names.join(", ")),
            }))
        }
    }
}

/// The vendor's plugin would not know of our claims, so they end first.
fn let_go(goal: &Goal, view: &View, family: &FamilyStatus) -> Step {
    let (name, mode) = (&family.name, goal.to.mode().as_str());
    if !view.has_label(MODE_LABEL, mode) {
        return edit(Edit::label(MODE_LABEL, Some(mode)));
    }
    if let Some(step) = await_mode(goal, view) {
        return step;
    }
    let claims = view.status.holders_of(name).filter(|holder| holder.is_claim());
    let claims: BTreeSet<_> = claims.map(|holder| holder.describe()).collect();
    if !claims.is_empty() {
        return Step::Wait(format!("the end of {}", Vec::from_iter(claims).join(", ")));
    }
    // In any other state the node may never settle.
    let is_moving = family.state == FamilyState::Served && view.status.migrating;
    if is_moving || view.status.devices_of(name).any(|device| device.served_by == ServedBy::Dra) {
        return Step::Wait("the devices to leave DRA".into());
    }
    let mut record = way_back(goal, view, name);
    if family.state == FamilyState::Fenced {
        let pods = record.daemon_sets.iter().flat_map(|set| view.pods_of(set));
        record.fenced_pods = pods.filter_map(ResourceExt::uid).collect();
    }
    let records = [(name.clone(), Some(record))].into();
    edit(Edit { records, ..Edit::label(&takeover_label(name), None) })
}

fn let_vendor_on(goal: &Goal, view: &View, family: &FamilyStatus, restarted: bool) -> Step {
    let (name, record) = (&family.name, way_back(goal, view, &family.name));
    let letting_go = Step::Wait(explained(format!("the agent to let go of {name}"), family));
    let is_left = family.state == FamilyState::LeftToVendor;
    // An agent that has never seen a rival lets go only when it sees one.
    if family.takeover || (!is_left && family.rival_seen) {
        return letting_go;
    }
    let labels = record.labels.iter().filter(|(key, value)| !view.has_label(key, value));
    let labels = labels.map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
    let switch_on = Edit { labels, ..Edit::default() };
    if !switch_on.labels.is_empty() {
        return edit(switch_on);
    }
    let forget = Edit { records: [(name.clone(), None)].into(), ..Edit::default() };
    if record.daemon_sets.is_empty() {
        return edit(forget);
    }
    if !is_left {
        return letting_go;
    }
    let pods = record.daemon_sets.iter().flat_map(|set| view.pods_of(set));
    let running: Vec<_> = pods.filter(|pod| is_running(pod)).collect();
    let is_fenced = |pod: &&&Pod| pod.uid().is_some_and(|uid| record.fenced_pods.contains(&uid));
    // The kubelet drops the newer of two connections when the older closes.
    if let Some(pod) = running.iter().find(is_fenced) {
        return Step::Now(restart(pod));
    }
    let Some(pod) = running.first() else {
        let sets = Vec::from_iter(record.daemon_sets.iter().cloned()).join(", ");
        return Step::Wait(format!("a running pod of DaemonSet {sets}"));
    };
    let is_counted = view.allocatable().any(|resource| {
        family.resources.iter().any(|ours| ours == resource)
            || goal.stack(name).is_some_and(|stack| stack.has_resource(resource))
    });
    let what = format!("the vendor's plugin to offer {name} devices");
    match (is_counted || !family.dra_drivers.is_empty(), restarted) {
        (true, _) if !view.is_settled() => Step::Wait("the agent to remove its taint".into()),
        // Until the kubelet's next report, the count may still be that of our own plugin.
        (true, _) => {
            Step::After("the count to hold".into(), goal.period * 6 / 5, Action::Edit(forget))
        }
        (false, false) => Step::After(what, goal.period * COUNT_PATIENCE, restart(pod)),
        (false, true) => Step::Wait(what),
    }
}

fn edit(edit: Edit) -> Step {
    Step::Now(Action::Edit(edit))
}

fn restart(pod: &Pod) -> Action {
    let (namespace, uid) = (pod.namespace().unwrap_or_default(), pod.uid().unwrap_or_default());
    Action::Restart { namespace, pod: pod.name_any(), uid }
}

fn is_running(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    phase == Some("Running") && pod.metadata.deletion_timestamp.is_none()
}
