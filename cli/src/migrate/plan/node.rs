//! What a migration would do to one node. Its JSON is a public contract.

use std::collections::BTreeSet;

use polydra_api::autoscaler::Autoscaler;
use polydra_api::node_status::{FamilyState, FamilyStatus, MODE_LABEL, Mode};
use serde::Serialize;

use super::workloads::{self, DraResources, Stranded};
use crate::migrate::args::Target;
use crate::migrate::decide::affinity::SourceChange;
use crate::migrate::decide::step::{Action, Edit, Step};
use crate::migrate::decide::{self, hand_back, replicas, takeover};
use crate::migrate::goal::Goal;
use crate::migrate::observed::daemon_set::DaemonSet;
use crate::migrate::observed::owner;
use crate::migrate::observed::status::describe;
use crate::migrate::observed::view::{self, View, takeover_label};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePlan {
    pub name: String,
    pub families: Vec<FamilyPlan>,
    /// The writes that the run would make.
    pub changes: Vec<String>,
    /// The workloads that make the run skip the node, unless it is forced.
    pub stranded: BTreeSet<Stranded>,
    /// What else makes the run skip the node.
    pub blockers: Vec<String>,
    pub source_changes: Vec<SourceChange>,
    /// What the admin should know, but does not stop the run.
    pub notes: Vec<String>,
    pub outcome: Outcome,
    /// How the node's migration ended, or why it was skipped.
    pub message: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FamilyPlan {
    pub name: String,
    pub state: FamilyState,
    /// `vendor`, or the node's mode.
    pub served_by: &'static str,
    pub devices: usize,
    /// How many of the devices have a holder.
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
    /// Plans for one node. If the admin asked for it by name, as `is_named` says, having nothing to
    /// hand back is an error.
    pub fn new(goal: &Goal, view: &View, dra: &DraResources, is_named: bool) -> Self {
        let families = view.status.families.iter().map(|family| FamilyPlan::new(view, family));
        let mut plan =
            Self { name: view.name().into(), families: families.collect(), ..Self::default() };
        if let Err(unavailable) = view.check_available() {
            plan.blockers.push(unavailable.to_string());
        } else if view.families(goal).next().is_none() {
            let family = goal.family.as_deref().unwrap_or("accelerator");
            plan.blockers.push(format!("it has no {family} devices"));
        } else if goal.to == Target::Vendor {
            plan.hand_back(goal, view, is_named);
        } else {
            plan.take_over(goal, view, dra);
        }
        if !plan.changes.is_empty() {
            plan.stranded = workloads::stranded(goal, view, dra);
        }
        (plan.outcome, plan.message) = if !plan.blockers.is_empty() {
            (Outcome::Skipped, plan.blockers.join("; "))
        } else if !plan.stranded.is_empty() && !goal.force {
            let cause = "its workloads could not schedule there again; change them, or use --force";
            (Outcome::Skipped, cause.into())
        } else if let Step::Now(Action::Finish(text)) = decide::next(goal, view, false) {
            (Outcome::Done, text)
        } else {
            (Outcome::Pending, String::new())
        };
        plan
    }

    fn take_over(&mut self, goal: &Goal, view: &View, dra: &DraResources) {
        self.blockers = takeover::blockers(goal, view);
        let work = takeover::work(goal, view);
        if view.status.families.iter().any(|family| workloads::enters_dra(goal, view, family)) {
            self.check_autoscaler(goal, view);
        }
        self.source_changes = takeover::source_changes(goal, view);
        for exclusion in work.to_exclude {
            let key = &exclusion.daemon_set;
            if self.source_changes.iter().any(|change| change.daemon_set == *key) {
                continue;
            }
            if let Some(set) = view.daemon_sets.get(key) {
                self.explain_exclusion(key, set);
            }
            self.changes.push(Action::Exclude(exclusion).describe());
        }
        if !work.edit.labels.is_empty() {
            self.changes.push(work.edit.describe());
        }
        for family in &view.status.families {
            let name = &family.name;
            let record = work.edit.records.get(name).and_then(Option::as_ref);
            let is_unmanaged = family.state == FamilyState::LeftToVendor
                && family.daemon_sets.is_empty()
                && record.is_none_or(|record| record.daemon_sets.is_empty())
                && family.dra_drivers.is_empty();
            if is_unmanaged && goal.covers(name) {
                let advice =
                    how_to_stop(goal, view, name).map(|how| format!(": {how}")).unwrap_or_default();
                self.notes.push(format!(
                    "{name}: no vendor's DaemonSet selects the node; a plugin that runs some \
                     other way is yours to stop{advice}"
                ));
            }
            if workloads::enters_dra(goal, view, family) {
                self.explain_extended_resources(view, family, dra);
            }
        }
    }

    /// Says what else a change to the affinity of the DaemonSet `key` does, and what may undo it.
    fn explain_exclusion(&mut self, key: &str, set: &DaemonSet) {
        if set.rolls() {
            self.notes.push(format!(
                "changing {key} restarts its pods on every node; a pod scheduled just then can be \
                 refused"
            ));
        }
        if let Some(controller) = owner::controller(set) {
            self.notes.push(format!("{controller} manages {key}, and may undo the change"));
        }
        if let Some(tool) = owner::tool(set) {
            self.notes.push(format!(
                "{tool} applies {key} with no required node affinity, and so keeps our rule; if \
                 you give it one, put the rule in it"
            ));
        }
    }

    /// Says what becomes of new pods that ask for the family's extended resources in DRA mode.
    fn explain_extended_resources(
        &mut self,
        view: &View,
        family: &FamilyStatus,
        dra: &DraResources,
    ) {
        for resource in family.resources.iter().filter(|name| dra.resources.contains(*name)) {
            match dra.check(view, resource) {
                Err(cause) => self
                    .notes
                    .push(format!("new pods cannot run here if they ask for {resource}, {cause}")),
                Ok(()) if dra.waits_for_the_kubelet => self.notes.push(format!(
                    "new pods that ask for {resource} run here only from about five minutes after \
                     the last device has left the plugin"
                )),
                Ok(()) => {}
            }
        }
    }

    /// `--force` gets past this, because a cloud provider's label is also on nodes that are not
    /// autoscaled.
    fn check_autoscaler(&mut self, goal: &Goal, view: &View) {
        match Autoscaler::expecting_resource(view.labels(), &view.node.metadata.annotations) {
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
            if view.status.claims_of(name).next().is_some() {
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
            _ => status.mode.known().map_or("", Mode::as_str),
        };
        Self {
            name: name.clone(),
            state: family.state,
            served_by,
            devices: status.devices_of(name).count(),
            held: status.devices_of(name).filter(|device| !device.holders.is_empty()).count(),
            holders: status.holders_of(name).map(describe).collect(),
        }
    }
}

/// The way to stop a family's plugin, if the node's platform runs that as a service of the host.
fn how_to_stop(goal: &Goal, view: &View, family: &str) -> Option<&'static str> {
    let os_image = &view.node.status.node_info.os_image;
    let mut services = goal.stack(family)?.host_services.iter();
    Some(services.find(|service| (service.is_on)(os_image, view.labels()))?.how_to_stop)
}
