//! Decides what the layout engine is told about one GPU, given its goal and its state.

use super::file::Goal;
use super::profile;
use crate::family::nvidia::mig::{self, layout};
use crate::family::nvidia::nvml::GpuInstance;
use crate::family::nvidia::offer::{self, inspect::Inspection};

/// What the chosen entry means for one GPU.
#[derive(Debug)]
pub enum Target {
    /// An item gives it this goal, as one of all GPUs or by its index.
    Reach { goal: Goal, is_for_all: bool },
    /// It stays as it is, because no item covers it or the label names no entry.
    Unchanged,
    /// It is not known which item covers it, for this reason.
    Unknown(String),
    /// The MIG manager decides.
    LeftToManager,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// The GPU is to have this layout, or none if the list is empty.
    LayOut(Vec<String>),
    /// The GPU keeps what it has, which is all that is asked.
    Keep,
    /// The GPU keeps what it has, because its goal cannot be reached for this reason.
    Refuse(String),
}

pub fn decide(target: &Target, inspection: &Inspection) -> Decision {
    let Inspection { state, entry, ours, .. } = inspection;
    match target {
        Target::Unchanged => Decision::Keep,
        Target::Unknown(cause) => Decision::Refuse(cause.clone()),
        // Once the manager has changed a layout of ours, nothing of it must be made again.
        Target::LeftToManager if entry.layout.iter().any(|part| !ours.contains(&part.spot)) => {
            Decision::LayOut(Vec::new())
        }
        Target::LeftToManager => Decision::Keep,
        // As in `mig-parted`, `devices: all` means the GPUs that have MIG.
        Target::Reach { is_for_all: true, .. } if !state.is_capable => Decision::Keep,
        Target::Reach { goal: Goal::Whole, .. } => make_whole(inspection),
        Target::Reach { goal: Goal::Split(wanted), .. } => split(wanted, inspection),
    }
}

/// The profiles of the compute instances in these GPU instances, sorted.
pub fn profiles_in<'a>(instances: impl IntoIterator<Item = &'a GpuInstance>) -> Vec<&'a str> {
    let computes = instances.into_iter().flat_map(|instance| &instance.compute);
    let mut profiles =
        Vec::from_iter(computes.map(|compute| mig::profile_of(compute).unwrap_or(&compute.name)));
    profiles.sort_unstable();
    profiles
}

fn foreign(inspection: &Inspection) -> Vec<&GpuInstance> {
    let instances = inspection.state.instances.iter();
    instances.filter(|instance| !inspection.ours.contains(&instance.spot)).collect()
}

fn make_whole(inspection: &Inspection) -> Decision {
    let Inspection { state, entry, is_mode_ours, .. } = inspection;
    if state.is_virtual || !state.is_enabled || (*is_mode_ours && foreign(inspection).is_empty()) {
        return Decision::LayOut(Vec::new());
    }
    // Undoing our layout would leave the GPU in MIG mode, with nothing to offer.
    let first = if entry.layout.is_empty() { "" } else { "remove the label, then " };
    Decision::Refuse(format!(
        "Polydra leaves MIG mode and instances that others have set up; {first}remove any \
         instance with `nvidia-smi mig -dci` and `-dgi`, and run `nvidia-smi -i {} -mig 0`",
        state.uuid
    ))
}

fn split(wanted: &[String], inspection: &Inspection) -> Decision {
    let Inspection { state, entry, .. } = inspection;
    let is_all_foreign = state.is_enabled && entry.layout.is_empty();
    if is_all_foreign && (wanted.is_empty() || profiles_in(foreign(inspection)) == wanted) {
        return Decision::Keep;
    }
    if let Some(cause) = offer::refusal(state) {
        return Decision::Refuse(cause);
    }
    if wanted.is_empty() {
        return Decision::Refuse(
            "Polydra keeps no GPU in MIG mode without instances; list profiles under mig-devices, \
             or add a rule with `onDemand: true` under partitions"
                .into(),
        );
    }
    if let Some(partial) = wanted.iter().find(|wanted| profile::is_partial(wanted)) {
        let names = state.usable_profiles().into_iter().map(|profile| profile.name.as_str());
        return Decision::Refuse(format!(
            "Polydra cannot make {partial}, which is only a part of a GPU instance; it can make {}",
            Vec::from_iter(names).join(", ")
        ));
    }
    let foreign = foreign(inspection);
    if let Err(cause) = layout::plan(state, &foreign, wanted) {
        return Decision::Refuse(cause);
    }
    let mut surplus = profiles_in(foreign);
    for profile in wanted {
        if let Some(index) = surplus.iter().position(|standing| standing == profile) {
            surplus.remove(index);
        }
    }
    if surplus.is_empty() {
        return Decision::LayOut(wanted.into());
    }
    Decision::Refuse(format!(
        "it has further MIG instances that Polydra did not make and will not destroy: {}; remove \
         them with `nvidia-smi mig -dci` and `-dgi`",
        surplus.join(", ")
    ))
}
