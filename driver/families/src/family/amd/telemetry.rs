//! What a GPU is doing. Its sensors and error counts are the whole GPU's, so a partition has only
//! what KFD tells of its processes.

use polydra_model::host::{entry_names, fact};
use polydra_model::pci::Function;
use polydra_model::{Device, Host, Kind, Reading};

use super::kfd::PROCESSES;
use super::ras::{self, Counter};
use crate::common::sensors::{self, Hwmon, count, read_raw};

/// More memory than the driver and its firmware use on an idle GPU with no display.
const MOST_OWN_BYTES: u64 = 512 << 20;

/// `gpu_id` is the ID of the device's KFD node.
pub fn read(host: &Host, device: &Device, function: &Function, gpu_id: Option<u64>) -> Reading {
    let (processes, memory_used_bytes) = gpu_id.and_then(|id| users(host, id)).unzip();
    let asleep = sensors::sleeps(&function.dir);
    let mut reading = Reading { asleep, processes, memory_used_bytes, ..Reading::default() };
    if asleep || device.parent.is_some() {
        return reading;
    }
    let mut file = |name| read_raw(&mut reading, name, &function.dir.join(name));
    let (busy, vram) = (file("gpu_busy_percent"), file("mem_info_vram_used"));
    file("mem_busy_percent");
    file("mem_info_gtt_used");
    reading.utilization = busy.filter(|percent| *percent <= 100).map(|busy| busy as f64 / 100.0);
    // KFD knows nothing of Vulkan, video or a display, so its count of zero may be wrong.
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

/// How many processes use a KFD node, and their memory in bytes. Each process has a file for every
/// GPU that it may open, except on old kernels.
fn users(host: &Host, gpu_id: u64) -> Option<(u32, u64)> {
    let (mut processes, mut bytes, mut is_reported) = (0_u32, 0_u64, true);
    for process in host.path(PROCESSES).read_dir().ok()?.flatten().map(|entry| entry.path()) {
        let (files, memory) = (entry_names(&process), process.join(format!("vram_{gpu_id}")));
        // A process has no files once it has ended.
        is_reported &= files.is_empty() || files.iter().any(|name| name.starts_with("vram_"));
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
    (is_reported || processes > 0).then_some((processes, bytes))
}

/// Adds the error counts. A total is unknown if one block's count is, because a sum without that
/// block would look like a reset.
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
