//! What a chip or a core is doing. Sysfs has no utilization: the driver adds to a core's time in
//! use only when a process ends.

use std::path::PathBuf;

use polydra_model::Reading;
use polydra_model::host::{fact, numbered};

use super::chip::{Chip, ECC_COUNTERS};
use super::cores::Core;
use crate::common::sensors::{count, read_raw, total};

const STATUSES: [&str; 4] = ["hw_error", "hw_hbm_ue_error", "hw_nc_ue_error", "hw_dma_abort_error"];

pub fn read(chip: &Chip, core: Option<Core>) -> Reading {
    let physical = numbered(&chip.dir, "neuron_core").len();
    let cores = core.map_or(0..physical, |core| core.physical(physical));
    let stats = Vec::from_iter(cores.map(|core| chip.dir.join(format!("neuron_core{core}/stats"))));
    let memory = |stats: &PathBuf| {
        let bytes = |file| count(&stats.join("memory_usage/device_mem").join(file));
        Some(bytes("total")?.saturating_sub(bytes("driver_memory/total").unwrap_or(0)))
    };
    let mut reading =
        Reading { memory_used_bytes: total(stats.iter().map(memory)), ..Reading::default() };
    for status in STATUSES {
        let errors = |stats: &PathBuf| {
            let within = |dir| count(&stats.join(dir).join(status).join("total"));
            within("status").or_else(|| within("application/status"))
        };
        reading.raw.extend(total(stats.iter().map(errors)).map(|sum| (status.into(), sum as f64)));
    }
    if core.is_none() {
        let hardware = chip.dir.join("stats/hardware");
        // Older drivers lack the counter of repairable errors.
        let counters = ECC_COUNTERS.into_iter().filter(|name| hardware.join(name).exists());
        let errors =
            Vec::from_iter(counters.map(|name| read_raw(&mut reading, name, &hardware.join(name))));
        reading.uncorrected_errors = total(errors);
        reading.raw.extend(power(chip).map(|percent| ("power_utilization".into(), percent)));
    }
    reading
}

/// The last minute's mean, in percent of a maximum that the driver does not give.
fn power(chip: &Chip) -> Option<f64> {
    let line = |dir| fact(&chip.dir.join(dir).join("power/utilization"));
    let line = line("stats").or_else(|| line("stats/hardware"))?;
    let mean = line.strip_prefix("POWER_STATUS_VALID,")?.rsplit(',').next()?;
    mean.parse().ok().filter(|percent: &f64| percent.is_finite())
}
