//! What a GPU is doing. Its sensors and error counts are the whole GPU's, so a partition has only
//! what KFD tells of its processes.

use polydra_model::host::{entry_names, fact};
use polydra_model::pci::Function;
use polydra_model::{Device, Host, Kind, Reading};

use super::ras::{self, Counter};
use crate::common::sensors::{self, Hwmon, count, note};

const PROCESSES: &str = "/sys/class/kfd/kfd/proc";
/// Above what the driver and its firmware have of an idle GPU with no display.
const MOST_OWN_BYTES: u64 = 512 << 20;

/// `gpu_id` is that of its KFD node.
pub fn read(host: &Host, device: &Device, function: &Function, gpu_id: Option<u64>) -> Reading {
    let (processes, memory_used_bytes) = gpu_id.and_then(|id| users(host, id)).unzip();
    let asleep = sensors::sleeps(&function.dir);
    let mut reading = Reading { asleep, processes, memory_used_bytes, ..Reading::default() };
    if asleep || device.parent.is_some() {
        return reading;
    }
    let mut file = |name| note(&mut reading, name, &function.dir.join(name));
    let (busy, vram) = (file("gpu_busy_percent"), file("mem_info_vram_used"));
    file("mem_busy_percent");
    file("mem_info_gtt_used");
    reading.utilization = busy.filter(|percent| *percent <= 100).map(|busy| busy as f64 / 100.0);
    // KFD knows nothing of Vulkan, video or a display.
    if vram > Some(MOST_OWN_BYTES) && processes.unwrap_or(0) == 0 {
        (reading.processes, reading.memory_used_bytes) = (None, vram);
    }
    let hwmon = Hwmon::of(&function.dir);
    reading.temperature_celsius = hwmon.celsius(&["junction", "edge"]);
    // An APU's figures include its processor.
    if device.kind != Kind::Igpu {
        (reading.power_watts, reading.energy_joules) = (hwmon.watts(), hwmon.joules(&[]));
    }
    count_errors(function, &mut reading);
    reading
}

/// How many processes use it, and their memory. Each process has a file for every GPU that it may
/// open, except on old kernels.
fn users(host: &Host, gpu_id: u64) -> Option<(u32, u64)> {
    let (mut processes, mut bytes, mut is_told) = (0_u32, 0_u64, true);
    for process in host.path(PROCESSES).read_dir().ok()?.flatten().map(|entry| entry.path()) {
        let (files, memory) = (entry_names(&process), process.join(format!("vram_{gpu_id}")));
        // It has none once it has ended.
        is_told &= files.is_empty() || files.iter().any(|name| name.starts_with("vram_"));
        let Some(used) = count(&memory) else {
            // A file that is there and gives no number leaves both sums unknown.
            if memory.exists() {
                return None;
            }
            continue;
        };
        let queues = process.join("queues");
        let is_here = |queue: &String| count(&queues.join(queue).join("gpuid")) == Some(gpu_id);
        processes += u32::from(used > 0 || entry_names(&queues).iter().any(is_here));
        bytes = bytes.saturating_add(used);
    }
    (is_told || processes > 0).then_some((processes, bytes))
}

/// A sum without one block would look like a reset.
fn count_errors(function: &Function, reading: &mut Reading) {
    let (mut corrected, mut uncorrected) = (Vec::new(), Vec::new());
    for Counter { block, file } in ras::counters(function) {
        let text = fact(&file).unwrap_or_default();
        let mut errors = |kind| {
            let errors = ras::count(&text, kind)?;
            reading.raw.insert(format!("ras_{block}_{kind}"), errors as f64);
            Some(errors)
        };
        corrected.push(errors("ce"));
        uncorrected.push(errors("ue"));
        // A deferred error was not corrected either. Not every block has that line.
        uncorrected.extend(errors("de").map(Some));
    }
    reading.corrected_errors = sensors::total(corrected);
    reading.uncorrected_errors = sensors::total(uncorrected);
}
