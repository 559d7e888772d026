//! The NVML calls that `nvml-wrapper` lacks.

#![allow(unsafe_code)]

use std::time::Duration;

use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, EventSet, Nvml};

use super::MigIds;

const FABRIC_READY: u8 = 3;
const WHOLE_GPU: u32 = u32::MAX;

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

pub fn remap_failed(device: &Device) -> Result<bool, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is live, and the call writes one unsigned int through each pointer.
    nvml_try(unsafe {
        get(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    })?;
    Ok(failed != 0)
}

/// `CLUSTER-UUID.CLIQUE-ID`, once the GPU has joined a fabric that spans nodes.
pub fn clique(device: &Device) -> Result<Option<String>, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    // SAFETY: the structure holds only integers, the handle is live, and the call fills in one.
    let info = unsafe {
        let mut info = std::mem::zeroed();
        nvml_try(get(device.handle(), &raw mut info))?;
        info
    };
    let uuid = u128::from_be_bytes(info.clusterUuid);
    let mut text = format!("{uuid:032x}.{}", info.cliqueId);
    [20, 16, 12, 8].into_iter().for_each(|place| text.insert(place, '-'));
    Ok(Some(text).filter(|_| info.state == FABRIC_READY && info.status == 0 && uuid != 0))
}

/// The XID and its GPU instance, which the wrapper's own wait drops.
pub fn next_xid(
    nvml: &Nvml,
    events: &EventSet,
    timeout: Duration,
) -> Result<(u64, Option<u32>), NvmlError> {
    let wait = nvml_sym(nvml.lib().nvmlEventSetWait_v2.as_ref())?;
    // SAFETY: all zeros is a valid event, the set is live, and the call fills in one.
    let event = unsafe {
        let mut event = std::mem::zeroed();
        nvml_try(wait(events.handle(), &raw mut event, timeout.as_millis() as u32))?;
        event
    };
    Ok((event.eventData, Some(event.gpuInstanceId).filter(|id| *id != WHOLE_GPU)))
}
