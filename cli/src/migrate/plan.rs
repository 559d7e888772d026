//! What a migration would do to one node. As JSON it is a public contract.

use std::collections::BTreeSet;

use kube::ResourceExt;
use polydra_api::autoscaler::Autoscaler;
use polydra_api::node_status::{FamilyState, FamilyStatus, MODE_LABEL, Mode};
use serde::Serialize;

use super::args::{Goal, Target};
use super::daemon_set::SourceChange;
use super::step::{self, Action, Edit, Step};
use super::view::{self, Record, View, takeover_label};
use super::workloads::{self, Bridge, Stranded};
use super::{daemon_set, hand_back, owner, replicas, takeover};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePlan {
    pub name: String,
    pub families: Vec<FamilyPlan>,
    pub changes: Vec<String>,
    pub stranded: BTreeSet<Stranded>,
    pub blockers: Vec<String>,
    pub source_changes: Vec<SourceChange>,
    pub notes: Vec<String>,
    pub outcome: Outcome,
    /// How it ended, or why it was skipped.
    pub message: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FamilyPlan {
    pub name: String,
    pub state: FamilyState,
    pub served_by: &'static str,
    pub devices: usize,
    pub held: usize,
    pub holders: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    #[default]
    Pending,
    Skipped,
    Done,
    Failed,
}

impl NodePlan {
    /// `is_named`: the admin asked for this node, so having nothing to migrate is an error.
    pub fn new(goal: &Goal, view: &View, bridge: &Bridge, is_named: bool) -> Self {
        let families = view.status.families.iter().map(|family| FamilyPlan::new(view, family));
        let mut plan =
            Self { name: view.node.name_any(), families: families.collect(), ..Self::default() };
        if let Some(why) = view.unavailable() {
            plan.blockers.push(why);
        } else if view.families(goal).next().is_none() {
            let family = goal.family.as_deref().unwrap_or("accelerator");
            plan.blockers.push(format!("it has no {family} devices"));
        } else if goal.to == Target::Vendor {
            plan.hand_back(goal, view, is_named);
        } else {
            plan.take_over(goal, view, bridge);
        }
        if !plan.changes.is_empty() {
            plan.stranded = workloads::stranded(goal, view, bridge);
        }
        (plan.outcome, plan.message) = if !plan.blockers.is_empty() {
            (Outcome::Skipped, plan.blockers.join("; "))
        } else if !plan.stranded.is_empty() && !goal.force {
            let why = "its workloads could not schedule there again; change them, or use --force";
            (Outcome::Skipped, why.into())
        } else if let Step::Now(Action::Finish(text)) = step::next(goal, view, false) {
            (Outcome::Done, text)
        } else {
            (Outcome::Pending, String::new())
        };
        plan
    }

    fn take_over(&mut self, goal: &Goal, view: &View, bridge: &Bridge) {
        self.blockers = takeover::blockers(goal, view);
        let work = takeover::work(goal, view);
        if view.status.families.iter().any(|family| workloads::enters_dra(goal, view, family)) {
            self.mind_autoscaler(goal, view);
        }
        self.source_changes = takeover::source_changes(goal, view);
        for (key, family) in work.to_exclude {
            if self.source_changes.iter().any(|change| change.daemon_set == key) {
                continue;
            }
            let exclude = Action::Exclude { daemon_set: key.into(), family: family.into() };
            self.changes.push(exclude.describe());
            let set = view.daemon_sets.get(key);
            if set.is_some_and(daemon_set::rolls) {
                self.notes.push(format!(
                    "changing {key} restarts its pods on every node; a pod scheduled just then \
                     can be refused"
                ));
            }
            if let Some(manager) = set.and_then(daemon_set::manager) {
                self.notes.push(format!("{manager} manages {key}, and may undo the change"));
            }
            if let Some(tool) = set.and_then(owner::tool) {
                self.notes.push(format!(
                    "{tool} applies {key} with no required node affinity, and so keeps our rule; \
                     if you give it one, put the rule in it"
                ));
            }
        }
        if !work.edit.labels.is_empty() {
            self.changes.push(work.edit.describe());
        }
        let has_sets = |record: &Record| !record.daemon_sets.is_empty();
        for family in &view.status.families {
            let is_unmanaged = family.state == FamilyState::LeftToVendor
                && family.daemon_sets.is_empty()
                && !work
                    .edit
                    .records
                    .get(&family.name)
                    .and_then(Option::as_ref)
                    .is_some_and(has_sets)
                && family.dra_drivers.is_empty();
            if is_unmanaged && goal.covers(&family.name) {
                let name = &family.name;
                let advice =
                    how_to_stop(goal, view, name).map(|how| format!(": {how}")).unwrap_or_default();
                self.notes.push(format!(
                    "{name}: no vendor's DaemonSet selects the node; a plugin that runs some \
                     other way is yours to stop{advice}"
                ));
            }
            let resources = family.resources.iter().filter(|name| bridge.resources.contains(*name));
            for resource in resources.filter(|_| workloads::enters_dra(goal, view, family)) {
                match bridge.obstacle(view, resource) {
                    Some(obstacle) => self.notes.push(format!(
                        "new pods cannot run here if they ask for {resource}, {obstacle}"
                    )),
                    None if bridge.waits_for_the_kubelet => self.notes.push(format!(
                        "new pods that ask for {resource} run here only from about five minutes \
                         after the last device has left the plugin"
                    )),
                    None => {}
                }
            }
        }
    }

    /// A provider's label is on nodes that are not autoscaled too, so the admin may know better.
    fn mind_autoscaler(&mut self, goal: &Goal, view: &View) {
        match Autoscaler::expecting_resource(view.node.labels(), view.node.annotations()) {
            None => {}
            Some(autoscaler) if !autoscaler.minds_dra() => self.notes.push(format!(
                "{autoscaler}; this one is initialized, but leave new ones in device-plugin mode"
            )),
            Some(autoscaler) if goal.force => self.notes.push(autoscaler.to_string()),
            Some(autoscaler) => self.blockers.push(format!(
                "{autoscaler}; leave it in device-plugin mode, or use --force if it is not \
                 autoscaled"
            )),
        }
    }

    fn hand_back(&mut self, goal: &Goal, view: &View, is_named: bool) {
        let mode = goal.to.mode().as_str();
        let (needed, others): (Vec<_>, Vec<_>) =
            view.families(goal).partition(|family| hand_back::is_needed(view, family));
        let is_all_ours = others.iter().all(|family| family.state == FamilyState::Served);
        if is_named && needed.is_empty() && is_all_ours {
            self.blockers.push("nothing on it was taken over from a vendor".into());
        }
        let is_taken = |family: &&FamilyStatus| view::is_taken_over(&view.node, &family.name);
        if needed.iter().any(is_taken) && !view.has_label(MODE_LABEL, mode) {
            self.changes.push(Edit::label(MODE_LABEL, Some(mode)).describe());
        }
        for family in needed {
            let (name, record) = (&family.name, hand_back::way_back(goal, view, &family.name));
            if is_taken(&family) {
                self.changes.push(Edit::label(&takeover_label(name), None).describe());
                if record.daemon_sets.is_empty() && !goal.force {
                    self.blockers.push(format!(
                        "{name}: no vendor's DaemonSet would return to the node; install one, or \
                         use --force"
                    ));
                }
                if !goal.force {
                    self.blockers.extend(replicas::blockers(goal, view, name));
                }
            }
            let labels = record.labels.iter().filter(|(key, value)| !view.has_label(key, value));
            self.changes.extend(labels.map(|(key, on)| Edit::label(key, Some(on)).describe()));
            if view.status.holders_of(name).any(|holder| holder.is_claim()) {
                self.notes.push(format!("{name}: the hand-back waits until its claims have ended"));
            }
        }
    }
}

impl FamilyPlan {
    fn new(view: &View, family: &FamilyStatus) -> Self {
        let (status, name) = (&view.status, &family.name);
        let served_by = match family.state {
            FamilyState::LeftToVendor | FamilyState::TakingOver => "vendor",
            _ => status.mode.map_or("", Mode::as_str),
        };
        Self {
            name: name.clone(),
            state: family.state,
            served_by,
            devices: status.devices_of(name).count(),
            held: status.devices_of(name).filter(|device| !device.holders.is_empty()).count(),
            holders: status.holders_of(name).map(|holder| holder.describe()).collect(),
        }
    }
}

/// The way to stop a family's plugin, if the node's platform runs that as a service of the host.
fn how_to_stop(goal: &Goal, view: &View, family: &str) -> Option<&'static str> {
    let info = view.node.status.as_ref().and_then(|status| status.node_info.as_ref());
    let os_image = info.map_or("", |info| info.os_image.as_str());
    let mut services = goal.stack(family)?.host_services.iter();
    Some(services.find(|service| (service.is_on)(os_image, view.node.labels()))?.how_to_stop)
}
