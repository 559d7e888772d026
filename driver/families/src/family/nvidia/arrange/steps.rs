//! Decides which changes take a GPU from its present state to the desired one.

use std::collections::BTreeMap;

use polydra_model::{DesiredState, Device};

use crate::family::nvidia::journal::{Entry, Made};
use crate::family::nvidia::nvml::{Change, MigState, Placement};

/// The instances that should exist, each with its holder unless it is the layout's.
pub type Wanted = BTreeMap<Placement, Option<String>>;

/// The instances that should exist. One that has no room is left out, so that it holds up no other,
/// and discovery reports it.
pub fn wanted(state: &MigState, entry: &Entry, whole: &Device, desired: &DesiredState) -> Wanted {
    let taken = state.slots_of(entry.foreign(state));
    let held =
        |spot: Placement| Some((spot.clone(), Some(desired.held.get(&spot.name(whole))?.clone())));
    let mut wanted: Wanted = state.spots().into_iter().filter_map(held).collect();
    wanted.extend(entry.layout.iter().map(|part| (part.spot.clone(), None)));
    wanted.retain(|spot, _| state.has_room(spot, &taken));
    wanted
}

/// The changes that can be made now, in order. `entry` must have been settled against `state`.
pub fn due(state: &MigState, entry: &Entry, wanted: &Wanted) -> Vec<Change> {
    let (mut destroy, mut fill) = (Vec::new(), Vec::new());
    for instance in &state.instances {
        let Some(made) = entry.made_at(&instance.spot) else { continue };
        match (wanted.get(&made.spot) == Some(&made.holder), instance.compute.first()) {
            (false, Some(compute)) => destroy.push(Change::DestroyComputeInstance(compute.ids)),
            (false, None) => destroy.push(Change::DestroyGpuInstance(instance.id)),
            (true, None) => fill.push(Change::CreateComputeInstance(instance.id)),
            (true, Some(_)) => {}
        }
    }
    let is_mode_needed = !wanted.is_empty() || !state.instances.is_empty();
    let is_mode_wrong = if entry.set_mode {
        state.is_enabled != is_mode_needed || state.is_pending != is_mode_needed
    } else {
        is_mode_needed && !state.is_enabled
    };
    let mode = is_mode_wrong.then_some(Change::SetMigMode(is_mode_needed));
    let taken = state.slots_of(&state.instances);
    let create = wanted.keys().filter(|spot| state.is_enabled && state.has_room(spot, &taken));
    let create = create.cloned().map(Change::CreateGpuInstance);
    destroy.into_iter().chain(fill).chain(mode).chain(create).collect()
}

/// Writes into the entry what must be known if we die during this change.
pub fn intend(entry: &mut Entry, change: &Change, state: &MigState, wanted: &Wanted) {
    let mut mark = |id: u32, gpu_instance| {
        let spot = state
            .instances
            .iter()
            .find(|instance| instance.id == id)
            .map(|instance| &instance.spot);
        if let Some(made) = entry.made.iter_mut().find(|made| Some(&made.spot) == spot) {
            made.gpu_instance = gpu_instance;
        }
    };
    match change {
        Change::CreateComputeInstance(id) => mark(*id, Some(*id)),
        Change::DestroyGpuInstance(id) => mark(*id, None),
        Change::DestroyComputeInstance(_) => {}
        Change::SetMigMode(is_on) => entry.set_mode |= is_on,
        Change::CreateGpuInstance(spot) => entry.made.push(Made {
            spot: spot.clone(),
            holder: wanted.get(spot).cloned().flatten(),
            gpu_instance: None,
            compute: None,
        }),
    }
}

pub fn describe(change: &Change, state: &MigState) -> String {
    let instance = |id: u32| {
        let instance = state.instances.iter().find(|instance| instance.id == id);
        instance.map_or_else(|| id.to_string(), |instance| instance.spot.to_string())
    };
    match change {
        Change::SetMigMode(true) => "turn MIG mode on".into(),
        Change::SetMigMode(false) => "turn MIG mode off".into(),
        Change::CreateGpuInstance(spot) => format!("make the MIG instance {spot}"),
        Change::CreateComputeInstance(id) => format!("complete the MIG instance {}", instance(*id)),
        Change::DestroyComputeInstance(ids) => {
            format!("destroy the MIG instance {}", instance(ids.gpu_instance))
        }
        Change::DestroyGpuInstance(id) => format!("destroy the MIG instance {}", instance(*id)),
    }
}
