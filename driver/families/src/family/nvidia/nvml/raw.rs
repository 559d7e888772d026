//! The NVML calls that `nvml-wrapper` lacks.

#![allow(unsafe_code)]

use std::time::Duration;

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, EventSet};

use super::{Fabric, MigIds};

const ARGUMENT_VERSION_MISMATCH: u32 = 25;
const WHOLE_GPU: u32 = u32::MAX;

/// An empty structure for a call that wants its size and version in the first word. Its type
/// follows from the call, since the wrapper exports none of them.
///
/// # Safety
///
/// `T` holds only integers, and the first is an unsigned int.
pub unsafe fn starting_with<T>(version_word: u32) -> T {
    // SAFETY: as the caller promises.
    unsafe {
        let mut value: T = std::mem::zeroed();
        (&raw mut value).cast::<u32>().write(version_word);
        value
    }
}

pub fn mig_ids(instance: &Device) -> Result<MigIds, NvmlError> {
    let library = instance.nvml().lib();
    let mut ids = MigIds { gpu_instance: 0, compute_instance: 0 };
    for (symbol, id) in [
        (&library.nvmlDeviceGetGpuInstanceId, &mut ids.gpu_instance),
        (&library.nvmlDeviceGetComputeInstanceId, &mut ids.compute_instance),
    ] {
        let get = nvml_sym(symbol.as_ref())?;
        // SAFETY: the handle lives as long as the library that `instance` borrows, and the call
        // writes one unsigned int through the pointer.
        nvml_try(unsafe { get(instance.handle(), id) })?;
    }
    Ok(ids)
}

#[derive(Default)]
pub struct RemappedRows {
    pub is_pending: bool,
    pub has_failed: bool,
}

pub fn remapped_rows(device: &Device) -> Result<RemappedRows, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is live, and the call writes one unsigned int through each pointer.
    nvml_try(unsafe {
        get(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    })?;
    Ok(RemappedRows { is_pending: pending != 0, has_failed: failed != 0 })
}

/// Asks in the newest form that the driver knows, since each adds to what it tells of health.
pub fn fabric(device: &Device) -> Result<Fabric, NvmlError> {
    for (version, size) in [(3, 40), (2, 36)] {
        match fabric_with_health(device, size | version << 24) {
            Err(
                NvmlError::UnexpectedVariant(ARGUMENT_VERSION_MISMATCH)
                | NvmlError::InvalidArg
                | NvmlError::NotSupported
                | NvmlError::FunctionNotFound
                | NvmlError::FailedToLoadSymbol(_),
            ) => {}
            answer => return answer,
        }
    }
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: the structure holds only integers, the handle is live, and the call fills in one.
    let info = unsafe {
        let mut info = std::mem::zeroed();
        nvml_try(get(device.handle(), &raw mut info))?;
        info
    };
    Ok(Fabric {
        state: info.state,
        status: info.status,
        cluster_uuid: uuid_text(info.clusterUuid),
        clique_id: info.cliqueId,
        ..Fabric::default()
    })
}

fn fabric_with_health(device: &Device, version_word: u32) -> Result<Fabric, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    // SAFETY: the structure holds only integers, of which the first is the version word. The handle
    // is live, and the call fills in the structure, or for version 2 its start.
    let info = unsafe {
        let mut info = starting_with(version_word);
        nvml_try(get(device.handle(), &raw mut info))?;
        info
    };
    Ok(Fabric {
        state: info.state,
        status: info.status,
        cluster_uuid: uuid_text(info.clusterUuid),
        clique_id: info.cliqueId,
        health_mask: info.healthMask,
        health_summary: info.healthSummary,
    })
}

/// `None` for a UUID of zeros.
fn uuid_text(bytes: [u8; 16]) -> Option<String> {
    let number = u128::from_be_bytes(bytes);
    let mut text = format!("{number:032x}");
    [20, 16, 12, 8].into_iter().for_each(|place| text.insert(place, '-'));
    (number != 0).then_some(text)
}

pub struct Xid<'a> {
    pub number: u64,
    /// The GPU that the event names, unless that is the one that was watched.
    pub other_gpu: Option<Device<'a>>,
    pub gpu_instance: Option<u32>,
}

/// The wrapper's own wait drops the GPU instance.
pub fn next_xid<'a>(
    watched: &Device<'a>,
    events: &EventSet,
    timeout: Duration,
) -> Result<Xid<'a>, NvmlError> {
    let nvml = watched.nvml();
    let wait = nvml_sym(nvml.lib().nvmlEventSetWait_v2.as_ref())?;
    // SAFETY: all zeros is a valid event, the set is live, and the call fills in one. A handle that
    // NVML gives lives as long as the library.
    unsafe {
        let mut event = std::mem::zeroed();
        nvml_try(wait(events.handle(), &raw mut event, timeout.as_millis() as u32))?;
        let is_other = !event.device.is_null() && event.device != watched.handle();
        Ok(Xid {
            number: event.eventData,
            other_gpu: is_other.then(|| Device::new(event.device, nvml)),
            gpu_instance: Some(event.gpuInstanceId).filter(|id| *id != WHOLE_GPU),
        })
    }
}
