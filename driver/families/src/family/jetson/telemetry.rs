//! What the GPU is doing. Its memory is the host's, and on most boards so is its power rail.

use std::path::PathBuf;

use polydra_model::host::{entry_names, fact};
use polydra_model::{Host, Reading};

use crate::common::sensors::{self, read_raw};

/// The names that the GPU's node has in the device trees of different releases.
const NAMES: &[&str] = &["gpu", "ga10b", "gv11b", "gp10b"];

pub fn read(host: &Host) -> Reading {
    let mut reading = Reading::default();
    let is_gpu = |name: &str| NAMES.contains(&name);
    if let Some(clock) = find(host, "devfreq", "device/of_node/name", is_gpu) {
        if sensors::sleeps(&clock.join("device")) {
            return Reading { asleep: true, ..reading };
        }
        let load = read_raw(&mut reading, "load", &clock.join("device/load"));
        reading.utilization = load.filter(|load| *load <= 1000).map(|load| load as f64 / 1e3);
        read_raw(&mut reading, "cur_freq", &clock.join("cur_freq"));
    }
    let zone = find(host, "thermal", "type", |kind| matches!(kind, "gpu-thermal" | "GPU-therm"));
    reading.temperature_celsius = zone.and_then(|zone| sensors::celsius(&zone.join("temp")));
    reading
}

/// The member of a class in sysfs, by the text of one of its files.
fn find(host: &Host, class: &str, file: &str, accept: impl Fn(&str) -> bool) -> Option<PathBuf> {
    let class = host.path("/sys/class").join(class);
    let mut members = entry_names(&class).into_iter().map(|name| class.join(name));
    members.find(|dir| fact(&dir.join(file)).is_some_and(|text| accept(&text)))
}
