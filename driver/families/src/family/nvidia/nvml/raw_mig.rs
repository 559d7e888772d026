//! The MIG calls that `nvml-wrapper` lacks.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::zeroed;
use std::ptr::null_mut;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

use super::raw::starting_with;
use super::{Profile, profile_name};

/// Above what any GPU has, of slices or of instances of one profile.
const MAX_SLICES: usize = 64;
const SHARED_ENGINES: u32 = 0;

/// Calls an NVML function by name, and returns early if it fails.
macro_rules! call {
    ($gpu:expr, $function:ident($($argument:expr),*)) => {
        nvml_try(nvml_sym($gpu.nvml().lib().$function.as_ref())?($($argument),*))?
    };
}

/// The size and version of `nvmlGpuInstanceProfileInfo_v2_t`.
const PROFILE_INFO_V2: u32 = 152 | 2 << 24;

/// A profile with no placements yet. NVIDIA promises this call only while MIG mode is on.
fn named_profile(gpu: &Device, index: u32) -> Result<Profile, NvmlError> {
    // SAFETY: the structure holds only integers and starts with its version word, the handle is
    // live, and the call fills in one.
    let info = unsafe {
        let mut info = starting_with(PROFILE_INFO_V2);
        call!(gpu, nvmlDeviceGetGpuInstanceProfileInfoV(gpu.handle(), index, &raw mut info));
        info
    };
    let name = info.name.iter().map(|byte| char::from(byte.to_ne_bytes()[0]));
    let name: String = name.take_while(|c| *c != '\0').collect();
    Ok(Profile {
        name: name.trim_start_matches("MIG ").to_owned(),
        id: info.id,
        compute_slices: info.sliceCount,
        most: info.instanceCount,
        memory_bytes: info.memorySizeMB.saturating_mul(1 << 20),
        ..Profile::default()
    })
}

/// Reads a profile through the older call, which answers in either mode and gives no name.
fn unnamed_profile(gpu: &Device, index: u32) -> Result<Profile, NvmlError> {
    // SAFETY: the structure holds only integers, the handle is live, and the call fills in one.
    let info = unsafe {
        let mut info = zeroed();
        call!(gpu, nvmlDeviceGetGpuInstanceProfileInfo(gpu.handle(), index, &raw mut info));
        info
    };
    let memory_bytes = info.memorySizeMB.saturating_mul(1 << 20);
    let name =
        profile_name::compose(index, info.sliceCount, memory_bytes, gpu.memory_info()?.total);
    Ok(Profile {
        name: name.ok_or(NvmlError::NotSupported)?,
        id: info.id,
        compute_slices: info.sliceCount,
        most: info.instanceCount,
        memory_bytes,
        ..Profile::default()
    })
}

pub fn profile(gpu: &Device, index: u32) -> Result<Profile, NvmlError> {
    let info = match named_profile(gpu, index) {
        Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => {
            unnamed_profile(gpu, index)
        }
        named => named,
    }?;
    // A placement is a start and a size.
    let (mut placements, mut count) = ([[0_u32; 2]; MAX_SLICES], MAX_SLICES as u32);
    // SAFETY: the handle is live, and there is room for a placement at every slice.
    unsafe {
        let to = placements.as_mut_ptr().cast();
        call!(
            gpu,
            nvmlDeviceGetGpuInstancePossiblePlacements_v2(gpu.handle(), info.id, to, &mut count)
        );
    }
    let placements = placements.get(..count as usize).ok_or(NvmlError::InsufficientSize(None))?;
    let is_sane = |[start, size]: &[u32; 2]| start.saturating_add(*size) as usize <= MAX_SLICES;
    let [_, size] = *placements
        .first()
        .filter(|_| placements.iter().all(is_sane))
        .ok_or(NvmlError::NotSupported)?;
    Ok(Profile { size, starts: placements.iter().map(|[start, _]| *start).collect(), ..info })
}

pub struct InstanceInfo {
    pub id: u32,
    pub profile_id: u32,
    /// The memory slice at which the instance starts.
    pub start: u32,
}

pub struct ComputeProfile {
    pub id: u32,
    pub slices: u32,
    pub multiprocessors: u32,
}

/// A GPU instance. Its handle is NVML's, and serves until the instance is destroyed.
pub struct Instance<'a> {
    gpu: &'a Device<'a>,
    handle: *mut c_void,
}

impl<'a> Instance<'a> {
    pub fn all(gpu: &'a Device<'a>, profile: &Profile) -> Result<Vec<Self>, NvmlError> {
        let (mut handles, mut count) = ([null_mut(); MAX_SLICES], MAX_SLICES as u32);
        // SAFETY: the handle is live, and there is room for an instance in every slice.
        unsafe {
            let to = handles.as_mut_ptr();
            call!(gpu, nvmlDeviceGetGpuInstances(gpu.handle(), profile.id, to, &mut count));
        }
        Ok(handles
            .iter()
            .take(count as usize)
            .map(|handle| Self { gpu, handle: handle.cast() })
            .collect())
    }

    pub fn by_id(gpu: &'a Device<'a>, id: u32) -> Result<Self, NvmlError> {
        let mut handle = null_mut();
        // SAFETY: the GPU's handle is live, and the call writes one handle.
        unsafe { call!(gpu, nvmlDeviceGetGpuInstanceById(gpu.handle(), id, &mut handle)) };
        Ok(Self { gpu, handle: handle.cast() })
    }

    pub fn create(gpu: &Device, profile: &Profile, start: u32) -> Result<(), NvmlError> {
        let (placement, mut made) = ([start, profile.size], null_mut());
        // SAFETY: the handle is live, and the call reads one placement and writes one handle.
        unsafe {
            let at = placement.as_ptr().cast();
            call!(
                gpu,
                nvmlDeviceCreateGpuInstanceWithPlacement(gpu.handle(), profile.id, at, &mut made)
            );
        }
        Ok(())
    }

    pub fn info(&self) -> Result<InstanceInfo, NvmlError> {
        // SAFETY: all zeros is a valid structure, the handle is live, and the call fills in one.
        let info = unsafe {
            let mut info = zeroed();
            call!(self.gpu, nvmlGpuInstanceGetInfo(self.handle.cast(), &raw mut info));
            info
        };
        Ok(InstanceInfo { id: info.id, profile_id: info.profileId, start: info.placement.start })
    }

    pub fn compute_profile(&self, index: u32) -> Result<ComputeProfile, NvmlError> {
        // SAFETY: the structure holds only integers, the handle is live, and the call fills in one.
        let info = unsafe {
            let (mut info, handle) = (zeroed(), self.handle.cast());
            call!(
                self.gpu,
                nvmlGpuInstanceGetComputeInstanceProfileInfo(
                    handle,
                    index,
                    SHARED_ENGINES,
                    &raw mut info
                )
            );
            info
        };
        Ok(ComputeProfile {
            id: info.id,
            slices: info.sliceCount,
            multiprocessors: info.multiprocessorCount,
        })
    }

    pub fn create_compute(&self, profile: u32) -> Result<(), NvmlError> {
        let (handle, mut made) = (self.handle.cast(), null_mut());
        // SAFETY: the handle is live, and the call writes one handle.
        unsafe {
            call!(self.gpu, nvmlGpuInstanceCreateComputeInstance(handle, profile, &mut made))
        };
        Ok(())
    }

    pub fn destroy_compute(&self, id: u32) -> Result<(), NvmlError> {
        let (handle, mut compute) = (self.handle.cast(), null_mut());
        // SAFETY: the handle is live, and the second call takes the one that the first has written.
        unsafe {
            call!(self.gpu, nvmlGpuInstanceGetComputeInstanceById(handle, id, &mut compute));
            call!(self.gpu, nvmlComputeInstanceDestroy(compute));
        }
        Ok(())
    }

    pub fn destroy(self) -> Result<(), NvmlError> {
        // SAFETY: the handle is live, and is not used again.
        unsafe { call!(self.gpu, nvmlGpuInstanceDestroy(self.handle.cast())) };
        Ok(())
    }
}
