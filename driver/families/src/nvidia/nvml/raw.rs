//! The NVML calls that `nvml-wrapper` lacks.

#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

use super::MigIds;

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
