//! Reads and changes one GPU's MIG instances and compute mode.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{self, GpuVirtualizationMode};
use nvml_wrapper::error::{NvmlError, nvml_try};

use super::query::query_mig;
use super::raw_mig::{self, Instance, InstanceInfo};
use super::{Change, ComputeMode, GpuInstance, MigState, Placement, Profile};

/// Above the number of profiles that any NVML knows.
const MAX_PROFILES: u32 = 32;

/// Reads the GPU's MIG state. Any error fails all of it, because an instance that is left out would
/// count as gone.
pub fn inspect(gpu: &Device) -> Result<MigState, NvmlError> {
    let mut state = MigState { uuid: gpu.uuid()?, ..MigState::default() };
    let Some(mode) = supported(gpu.mig_mode())? else {
        return Ok(state);
    };
    state.is_capable = true;
    (state.is_enabled, state.is_pending) = (mode.current != 0, mode.pending != 0);
    state.is_switchable = gpu.cuda_compute_capability()?.major >= 9;
    state.is_virtual = supported(gpu.virtualization_mode())? == Some(GpuVirtualizationMode::Vgpu);
    if state.is_virtual {
        return Ok(state);
    }
    state.profiles = profiles(gpu)?;
    if !state.is_enabled {
        return Ok(state);
    }
    for profile in &state.profiles {
        for instance in Instance::all(gpu, profile)? {
            let InstanceInfo { id, start, .. } = instance.info()?;
            let spot = Placement { profile: profile.name.clone(), start };
            state.instances.push(GpuInstance { id, spot, compute: Vec::new() });
        }
    }
    state.instances.sort_by_key(|instance| instance.id);
    for index in 0..gpu.mig_device_count()? {
        let compute = match gpu.mig_device_by_index(index) {
            Err(NvmlError::NotFound) => continue,
            device => query_mig(index, &device?)?,
        };
        let parent =
            state.instances.iter_mut().find(|instance| instance.id == compute.ids.gpu_instance);
        parent.ok_or(NvmlError::NotFound)?.compute.push(compute);
    }
    Ok(state)
}

pub fn change(gpu: &Device, change: &Change) -> Result<(), NvmlError> {
    let profile = |matches: &dyn Fn(&Profile) -> bool| {
        profiles(gpu)?.into_iter().find(matches).ok_or(NvmlError::NotFound)
    };
    match change {
        // The call succeeds even where the mode only becomes pending. Its status tells.
        Change::SetMigMode(is_on) => nvml_try(gpu.set_mig_mode(*is_on)?),
        Change::CreateGpuInstance(spot) => {
            Instance::create(gpu, &profile(&|profile| profile.name == spot.profile)?, spot.start)
        }
        Change::CreateComputeInstance(id) => {
            let instance = Instance::by_id(gpu, *id)?;
            let profile_id = instance.info()?.profile_id;
            let slices = profile(&|profile| profile.id == profile_id)?.compute_slices;
            let mut filling = Vec::new();
            for index in 0..MAX_PROFILES {
                let found = supported(instance.compute_profile(index))?;
                filling.extend(found.filter(|profile| profile.slices == slices));
            }
            // A profile can have a revision with more multiprocessors.
            let best = filling.iter().rev().max_by_key(|profile| profile.multiprocessors);
            instance.create_compute(best.ok_or(NvmlError::NotSupported)?.id)
        }
        Change::DestroyComputeInstance(ids) => {
            Instance::by_id(gpu, ids.gpu_instance)?.destroy_compute(ids.compute_instance)
        }
        Change::DestroyGpuInstance(id) => Instance::by_id(gpu, *id)?.destroy(),
    }
}

/// Returns whether it changed the mode.
pub fn set_compute_mode(
    mut gpu: Device,
    mode: ComputeMode,
    only_from: Option<ComputeMode>,
) -> Result<bool, NvmlError> {
    let current = gpu.compute_mode()?.as_c();
    if current == mode as u32 || only_from.is_some_and(|from| current != from as u32) {
        return Ok(false);
    }
    gpu.set_compute_mode(device::ComputeMode::try_from(mode as u32)?).map(|()| true)
}

fn profiles(gpu: &Device) -> Result<Vec<Profile>, NvmlError> {
    (0..MAX_PROFILES)
        .filter_map(|index| supported(raw_mig::profile(gpu, index)).transpose())
        .collect()
}

/// Gives `None` for a call that this GPU or driver does not support. NVML calls a constant from a
/// later release an invalid argument.
fn supported<T>(result: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match result {
        Err(NvmlError::NotSupported | NvmlError::InvalidArg | NvmlError::FailedToLoadSymbol(_)) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
