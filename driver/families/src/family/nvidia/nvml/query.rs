//! Asks NVML about one GPU.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{EccCounter, GpuVirtualizationMode, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;

use super::{Gpu, MigInstance, raw};

/// Above the link count of any board. NVML refuses the numbers that a GPU lacks.
const MAX_LINKS: u32 = 36;

pub fn query(device: &Device) -> Result<Gpu, NvmlError> {
    let pci = device.pci_info()?;
    let mut gpu =
        Gpu { bus_id: pci.bus_id, device_id: (pci.pci_device_id >> 16) as u16, ..Gpu::default() };
    gpu.uuid = gpu.fact("UUID", device.uuid());
    gpu.minor = gpu.fact("minor number", device.minor_number());
    gpu.product = gpu.fact("name", device.name());
    gpu.memory_bytes = gpu.fact("memory", device.memory_info()).map(|memory| memory.total);
    gpu.capability = gpu
        .fact("compute capability", device.cuda_compute_capability())
        .map(|c| (c.major, c.minor));
    gpu.ecc =
        gpu.fact("ECC mode", device.is_ecc_enabled()).is_some_and(|mode| mode.currently_enabled);
    let earlier_errors = gpu.errors.len();
    let mig_mode = gpu.fact("MIG mode", device.mig_mode());
    gpu.mig_capable =
        (gpu.errors.len() == earlier_errors && gpu.fault.is_none()).then_some(mig_mode.is_some());
    gpu.mig_enabled = mig_mode.is_some_and(|mode| mode.current != 0);
    if gpu.errors.len() > earlier_errors {
        gpu.fault.get_or_insert("it is not known whether it is whole or in MIG mode".into());
    }
    if gpu.mig_enabled {
        for index in 0..gpu.fact("MIG instances", device.mig_device_count()).unwrap_or(0) {
            match device.mig_device_by_index(index) {
                // The count is of places, not of instances.
                Err(NvmlError::NotFound) => {}
                instance => {
                    let instance = gpu.fact(
                        "MIG instance",
                        instance.and_then(|instance| query_mig(index, &instance)),
                    );
                    gpu.mig_instances.extend(instance);
                }
            }
        }
    }
    let links = (0..MAX_LINKS).map(|link| device.link_wrapper_for(link));
    let active = links.filter(|link| link.is_active().unwrap_or(false));
    gpu.nvlink_peers = active
        .map(|link| link.remote_pci_info().map(|pci| pci.bus_id).unwrap_or_default())
        .collect();
    gpu.vbios = device.vbios_version().ok();
    gpu.is_virtual = gpu
        .fact("virtualization mode", device.virtualization_mode())
        .map(|mode| mode == GpuVirtualizationMode::Vgpu);
    query_health(device, &mut gpu);
    Ok(gpu)
}

fn query_health(device: &Device, gpu: &mut Gpu) {
    let earlier_errors = gpu.errors.len();
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    gpu.health.uncorrected_errors = gpu.fact("ECC counters", errors);
    let rows = gpu.fact("remapped rows", raw::remapped_rows(device)).unwrap_or_default();
    (gpu.health.remap_pending, gpu.health.remap_failed) = (rows.is_pending, rows.has_failed);
    gpu.health.retirement_pending =
        gpu.fact("retired pages", device.are_pages_pending_retired()).unwrap_or(false);
    gpu.fabric = gpu.fact("NVLink fabric", raw::fabric(device));
    gpu.compute_mode = gpu.fact("compute mode", device.compute_mode()).map(|mode| mode.as_c());
    gpu.health.energy = gpu.fact("energy counter", device.total_energy_consumption());
    gpu.health.recovery_action = gpu.fact("recovery action", recovery_action(device));
    gpu.health.partial = gpu.errors.len() > earlier_errors || gpu.fault.is_some();
}

fn recovery_action(device: &Device) -> Result<u64, NvmlError> {
    let samples = device.field_values_for(&[FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)]);
    match samples.and_then(|mut samples| samples.pop().ok_or(NvmlError::NoData)??.value) {
        Ok(SampleValue::U32(action)) => Ok(action.into()),
        Ok(SampleValue::U64(action)) => Ok(action),
        Ok(_) => Err(NvmlError::NoData),
        // Drivers before 570 do not know the field, and say so in more than one way.
        Err(NvmlError::InvalidArg | NvmlError::FunctionNotFound) => Err(NvmlError::NotSupported),
        Err(error) => Err(error),
    }
}

pub fn query_mig(index: u32, instance: &Device) -> Result<MigInstance, NvmlError> {
    Ok(MigInstance {
        index,
        ids: raw::mig_ids(instance)?,
        uuid: instance.uuid()?,
        name: instance.name()?,
        memory_bytes: instance.memory_info().ok().map(|memory| memory.total),
    })
}

impl Gpu {
    /// A query that this GPU or driver does not support is no error.
    pub(super) fn fact<T>(&mut self, what: &str, result: Result<T, NvmlError>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(NvmlError::FailedToLoadSymbol(_)) => NvmlError::NotSupported,
            Err(error) => error,
        };
        match &error {
            NvmlError::NotSupported => {}
            NvmlError::GpuLost => {
                self.health.lost = true;
                self.fault = Some("it has fallen off the bus".into());
            }
            NvmlError::ResetRequired => {
                self.health.reset_required = true;
                self.fault = Some("it needs a reset".into());
            }
            error => self.errors.push(format!("NVML cannot read its {what}: {error}")),
        }
        self.refusals.insert(what.into(), error.into());
        None
    }
}
