//! Asks NVML what one GPU or MIG instance is doing.

use std::collections::BTreeSet;

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use polydra_model::Reading;

use super::{MigIds, raw};

/// Beyond its reserve, the driver has a few MiB of an idle device. A CUDA context takes hundreds.
const MOST_IDLE_BYTES: u64 = 64 << 20;

/// How far NVML's account of a GPU's users can be trusted.
#[derive(Clone, Copy)]
struct Accounting {
    /// Whether this process is in the host's PID namespace. The driver leaves out each process that
    /// the caller's namespace lacks.
    sees_all_processes: bool,
    /// Whether pages stay in use after their process has ended, as they do where Linux manages the
    /// GPU's memory.
    keeps_freed_pages: bool,
}

/// An instance has no power or error counts of its own, and its GPU's would be counted many times.
pub fn measure(
    gpu: &Device,
    instance: Option<MigIds>,
    sees_all_processes: bool,
) -> Result<Reading, NvmlError> {
    // NVML has a NUMA node only for a GPU whose memory is one.
    let accounting =
        Accounting { sees_all_processes, keeps_freed_pages: gpu.numa_node_id().is_ok() };
    let temperature_celsius = gpu.temperature(TemperatureSensor::Gpu).ok().map(f64::from);
    if let Some(ids) = instance {
        let all = (0..gpu.mig_device_count()?).flat_map(|index| gpu.mig_device_by_index(index));
        let mut same =
            all.filter(|device| raw::mig_ids(device).is_ok_and(|instance_ids| instance_ids == ids));
        return Ok(Reading {
            temperature_celsius,
            ..use_of(&same.next().ok_or(NvmlError::NotFound)?, accounting, false)
        });
    }
    // NVML refuses this in MIG mode.
    let rates = gpu.utilization_rates().ok();
    let is_computing = rates.as_ref().is_some_and(|rates| (1..=100).contains(&rates.gpu));
    let errors = |kind| gpu.total_ecc_errors(kind, EccCounter::Volatile).ok();
    let raw = [
        ("memory_utilization_percent", rates.as_ref().map(|rates| rates.memory.into())),
        ("sm_clock_mhz", gpu.clock_info(Clock::SM).ok().map(f64::from)),
        ("memory_clock_mhz", gpu.clock_info(Clock::Memory).ok().map(f64::from)),
        (
            "clocks_event_reasons",
            gpu.current_throttle_reasons().ok().map(|reasons| reasons.bits() as f64),
        ),
    ];
    Ok(Reading {
        utilization: rates.filter(|rates| rates.gpu <= 100).map(|rates| f64::from(rates.gpu) / 1e2),
        temperature_celsius,
        power_watts: gpu.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
        energy_joules: gpu.total_energy_consumption().ok().map(|milli| milli as f64 / 1e3),
        corrected_errors: errors(MemoryError::Corrected),
        uncorrected_errors: errors(MemoryError::Uncorrected),
        raw: raw.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
        ..use_of(gpu, accounting, is_computing)
    })
}

fn use_of(device: &Device, accounting: Accounting, is_computing: bool) -> Reading {
    let listed = accounting.sees_all_processes.then(|| device.running_compute_processes().ok());
    let processes = listed.flatten().map(|computing| {
        let drawing = device.running_graphics_processes().unwrap_or_default();
        computing.iter().chain(&drawing).map(|process| process.pid).collect::<BTreeSet<_>>().len()
            as u32
    });
    let is_idle = |bytes| bytes <= MOST_IDLE_BYTES && processes.unwrap_or(0) == 0;
    // A GPU in MIG mode also counts what the driver has of each instance.
    let instances = (0..device.mig_device_count().unwrap_or(0))
        .filter(|index| device.mig_device_by_index(*index).is_ok());
    let instances = instances.count().max(1) as u64;
    let used = device.memory_info().ok().map(|memory| memory.used);
    let memory_used_bytes = used.and_then(|used| match processes {
        _ if is_idle(used / instances) => Some(0),
        _ if !accounting.keeps_freed_pages || is_computing => Some(used),
        Some(0) => Some(0),
        Some(_) => Some(used),
        None => None,
    });
    Reading { processes, memory_used_bytes, ..Reading::default() }
}
