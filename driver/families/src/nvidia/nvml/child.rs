//! The child process, which alone calls NVML.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use nvml_wrapper::bitmasks::InitFlags;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use polydra_model::describe;

use super::{Answer, CHILD_ARGUMENT, Gpu, MigInstance, Report, raw};

/// Above the link count of any board. NVML refuses the numbers that a GPU lacks.
const MAX_LINKS: u32 = 36;

pub fn run_as_child() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    args.next().filter(|first| first == CHILD_ARGUMENT)?;
    Some(if serve(&args.next()?).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve(library: &OsStr) -> io::Result<()> {
    let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let nvml = Nvml::builder().lib_path(library).flags(InitFlags::NO_GPUS).init();
    while parent.read(&mut [0])? != 0 {
        let answer: Answer = match &nvml {
            Ok(nvml) => report(nvml),
            Err(error) => Err(format!("NVML did not start: {}", describe(error))),
        };
        let mut line = serde_json::to_vec(&answer)?;
        line.push(b'\n');
        parent.write_all(&line)?;
    }
    Ok(())
}

fn report(nvml: &Nvml) -> Answer {
    let count = nvml.device_count().map_err(|error| format!("NVML cannot count GPUs: {error}"))?;
    let mut report = Report::default();
    for index in 0..count {
        match nvml.device_by_index(index).and_then(|device| query(&device)) {
            Ok(gpu) => report.gpus.push(gpu),
            Err(error) => report.errors.push(format!("NVML cannot open GPU {index}: {error}")),
        }
    }
    Ok(report)
}

fn query(device: &Device) -> Result<Gpu, NvmlError> {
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
    gpu.mig_enabled = gpu.fact("MIG mode", device.mig_mode()).is_some_and(|mode| mode.current != 0);
    if gpu.errors.len() > earlier_errors {
        gpu.fault.get_or_insert("it is not known whether it is whole or in MIG mode".into());
    }
    if gpu.mig_enabled {
        for index in 0..gpu.fact("MIG instances", device.mig_device_count()).unwrap_or(0) {
            match device.mig_device_by_index(index) {
                // The count is of places, not of instances.
                Err(NvmlError::NotFound) => {}
                instance => {
                    let instance = gpu
                        .fact("MIG instance", instance.and_then(|instance| query_mig(&instance)));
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
    Ok(gpu)
}

fn query_mig(instance: &Device) -> Result<MigInstance, NvmlError> {
    Ok(MigInstance {
        ids: raw::mig_ids(instance)?,
        uuid: instance.uuid()?,
        name: instance.name()?,
        memory_bytes: instance.memory_info().ok().map(|memory| memory.total),
    })
}

impl Gpu {
    /// A query that this GPU or driver does not support is no error.
    fn fact<T>(&mut self, what: &str, result: Result<T, NvmlError>) -> Option<T> {
        match &result {
            Ok(_) | Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => {}
            Err(NvmlError::GpuLost) => self.fault = Some("it has fallen off the bus".into()),
            Err(NvmlError::ResetRequired) => self.fault = Some("it needs a reset".into()),
            Err(error) => self.errors.push(format!("NVML cannot read its {what}: {error}")),
        }
        result.ok()
    }
}
