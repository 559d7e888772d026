//! The entry that the node's label chooses, as it applies to the GPUs of one discovery.

use std::collections::BTreeMap;

use polydra_model::host::fact;
use polydra_model::pci::{self, Function};
use polydra_model::{Context, Device, Discovery, Host, PartitionPolicy, Problem};

use super::decision::{self, Decision, Target};
use super::file::{Item, MigPartedConfig};
use super::manager::{self, LeftToManager};
use crate::family::nvidia::catalog::NAME;
use crate::family::nvidia::nvml::Gpu;
use crate::family::nvidia::offer::inspect::Inspection;

const LABEL: &str = "nvidia.com/mig.config";
const STATE_LABEL: &str = "nvidia.com/mig.config.state";
const VENDOR_ID: u32 = 0x10de;

/// The values of the state label. The node has the last that any of its GPUs has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Success,
    Pending,
    Failed,
}

#[derive(Default)]
pub struct Selection {
    /// The label, as `key=value`.
    label: String,
    /// The GPUs that no rule under `partitions` matches, by name, until each has been settled.
    targets: BTreeMap<String, Target>,
    /// `None` unless the state label is ours to write.
    state: Option<State>,
    problems: Vec<Problem>,
    left_to_manager: LeftToManager,
}

impl Selection {
    /// Without a file or without the label, the selection concerns no GPU.
    pub fn new(
        file: Option<&MigPartedConfig>,
        host: &Host,
        context: &Context,
        functions: &[Function],
        wholes: &[(Device, &Gpu)],
    ) -> Self {
        let name = context.labels.get(LABEL).filter(|name| !name.is_empty());
        let Some((MigPartedConfig(entries), name)) = file.zip(name) else { return Self::default() };
        let (label, manager) = (format!("{LABEL}={name}"), manager::find(host, &context.labels));
        let items = entries.get(name);
        let (state, problem) = match (&manager, items) {
            (Some(sign), _) => (None, Some(format!("is left to NVIDIA's MIG manager: {sign}"))),
            (None, None) => {
                let names = Vec::from_iter(entries.keys().map(String::as_str)).join(", ");
                let problem = format!(
                    "names no entry of settings.nvidia.migPartedConfig, so the GPUs stay as they \
                     are; the entries are {names}"
                );
                (Some(State::Failed), Some(problem))
            }
            // A GPU that NVML does not list may still lack its layout.
            (None, Some(_)) if wholes.len() < bound(functions).count() => {
                (Some(State::Pending), None)
            }
            (None, Some(_)) => (Some(State::Success), None),
        };
        let target = |(whole, gpu): &(Device, &Gpu)| {
            let target = match items {
                _ if manager.is_some() => Target::LeftToManager,
                Some(items) => target_of(items, functions, gpu),
                None => Target::Unchanged,
            };
            (whole.name.clone(), target)
        };
        let without_rule = wholes.iter().filter(|(whole, _)| !context.has_partition_rule(whole));
        let problem = problem.map(|problem| Problem::of_family(format!("{label} {problem}")));
        let targets: BTreeMap<_, _> = without_rule.map(target).collect();
        let left = targets.keys().filter(|_| manager.is_some()).cloned().collect();
        let (problems, left_to_manager) = (Vec::from_iter(problem), LeftToManager(left));
        Self { label, targets, state, problems, left_to_manager }
    }

    /// Whether the GPU must be inspected for this selection's sake.
    pub fn concerns(&self, whole: &Device) -> bool {
        self.targets.contains_key(&whole.name)
    }

    /// The layout to offer the GPU with, if the entry gives it one that can stand.
    pub fn rule(&self, name: &str, inspection: &Inspection) -> Option<PartitionPolicy> {
        match decision::decide(self.targets.get(name)?, inspection) {
            Decision::LayOut(layout) if !layout.is_empty() => Some(PartitionPolicy::Layout(layout)),
            Decision::LayOut(_) | Decision::Keep | Decision::Refuse(_) => None,
        }
    }

    /// Records how far a GPU has come, after it has been offered with its [`rule`](Self::rule).
    pub fn settle(&mut self, name: &str, inspection: &Inspection, found: &mut Discovery) {
        let Some(target) = self.targets.remove(name) else { return };
        let decision = decision::decide(&target, inspection);
        // A GPU with no rule would otherwise lose the layout that it has.
        if !matches!(decision, Decision::LayOut(_)) {
            found.layouts_due.remove(name);
        }
        let state = match decision {
            Decision::Keep => State::Success,
            Decision::LayOut(layout) => {
                let stands = !found.layouts_due.contains_key(name)
                    && decision::profiles_in(&inspection.state.instances) == layout
                    && !(layout.is_empty() && inspection.is_mode_ours);
                if stands { State::Success } else { State::Pending }
            }
            Decision::Refuse(cause) => {
                let problem = Problem::of_family(format!("{} is not applied: {cause}", self.label));
                self.problems.push(Problem { device: Some(name.into()), ..problem });
                State::Failed
            }
        };
        self.state = self.state.map(|so_far| so_far.max(state));
    }

    /// Adds the problems and the state label.
    pub fn finish(self, found: &mut Discovery) -> LeftToManager {
        let is_unsettled = !self.targets.is_empty();
        let value = self.state.map(|state| match state {
            State::Success if !is_unsettled => "success",
            State::Success | State::Pending => "pending",
            State::Failed => "failed",
        });
        found.progress_labels.extend(value.map(|value| (STATE_LABEL.into(), value.into())));
        found.problems.extend(self.problems);
        self.left_to_manager
    }
}

fn bound(functions: &[Function]) -> impl Iterator<Item = &Function> {
    functions.iter().filter(|function| function.is_bound_to(&[NAME]))
}

/// `mig-parted` applies the items in order, so the last one that covers a GPU decides.
fn target_of(items: &[Item], functions: &[Function], gpu: &Gpu) -> Target {
    let function = bound(functions).find(|function| Some(function.address) == gpu.address());
    // The bus gives the index, because in NVML's list a lost GPU would renumber those after it.
    let index = function.map_or(gpu.index.into(), |function| {
        bound(functions).filter(|other| other.address < function.address).count() as u64
    });
    let device = (u32::from(gpu.device_id) << 16) | VENDOR_ID;
    let id = |file| pci::hex::<u16>(&fact(&function?.dir.join(file))?).map(u32::from);
    let subsystem = || Some((id("subsystem_device")? << 16) | id("subsystem_vendor")?);
    for Item { filters, indexes, goal } in items.iter().rev() {
        if indexes.as_ref().is_some_and(|indexes| !indexes.contains(&index)) {
            continue;
        }
        let mut of_model = filters.iter().filter(|filter| filter.device == device).peekable();
        let names_model = of_model.peek().is_some();
        if filters.is_empty()
            || of_model.any(|filter| filter.subsystem.is_none_or(|id| Some(id) == subsystem()))
        {
            return Target::Reach { goal: goal.clone(), is_for_all: indexes.is_none() };
        }
        if names_model && subsystem().is_none() {
            return Target::Unknown("its PCI subsystem ID cannot be read".into());
        }
    }
    Target::Unchanged
}
