//! What a GPU is doing. Its driver counts idle time and energy, and gives no rate of either.

use std::path::PathBuf;
use std::time::Instant;

use polydra_model::host::{link_name, numbered};
use polydra_model::pci::{self, Function};
use polydra_model::{Device, Host, Kind, Reading};

use super::driver::card_dir;
use super::memory;
use crate::common::history::{OwnMemory, Rates};
use crate::common::sensors::{self, Hwmon, count, read_raw};

#[derive(Default)]
pub struct Telemetry {
    rates: Rates,
    own_memory: OwnMemory,
}

/// A set of engines that sleeps as one.
struct Gt {
    number: u32,
    idle_ms: PathBuf,
    throttled: PathBuf,
}

impl Telemetry {
    pub fn read(&self, host: &Host, device: &Device, function: &Function) -> Reading {
        let card = link_name(&function.dir.join("physfn"))
            .and_then(|address| pci::function(host, address.parse().ok()?));
        if sensors::sleeps(&function.dir) || card.is_some_and(|card| sensors::sleeps(&card.dir)) {
            self.rates.forget(&device.name);
            return Reading { asleep: true, ..Reading::default() };
        }
        let mut reading = Reading::default();
        if device.kind != Kind::Igpu
            && let Some(used) = memory::query(host, function).ok().and_then(|memory| memory.used)
        {
            reading.raw.insert("local_memory_used".into(), used as f64);
            reading.memory_used_bytes = Some(self.own_memory.taken_from(&device.name, used));
        }
        // A virtual function has its memory to itself, and nothing else.
        if device.parent.is_none() {
            self.read_card(device, function, &mut reading);
        }
        reading
    }

    fn read_card(&self, device: &Device, function: &Function, reading: &mut Reading) {
        let rate =
            |counter: &str, value| self.rates.of(&device.name, counter, value, Instant::now());
        let mut busy = Vec::new();
        for Gt { number, idle_ms, throttled } in gts(function) {
            let name = format!("gt{number}_idle_residency_ms");
            let idle =
                read_raw(reading, &name, &idle_ms).and_then(|ms| rate(&name, ms as f64 / 1e3));
            busy.push(idle.map(|idle| (1.0 - idle).max(0.0)));
            read_raw(reading, &format!("gt{number}_throttle_status"), &throttled);
        }
        reading.utilization = busy.into_iter().reduce(|a, b| Some(a?.max(b?))).flatten();
        let hwmon = Hwmon::of(&function.dir);
        reading.temperature_celsius = hwmon.celsius(&["pkg"]);
        reading.energy_joules = hwmon.joules(&["card", "pkg"]);
        reading.power_watts = reading.energy_joules.and_then(|joules| rate("energy", joules));
    }
}

/// The GPU's sets of engines. A set that is not allowed to sleep counts no idle time, so it is left
/// out.
fn gts(function: &Function) -> Vec<Gt> {
    let within = |parent: PathBuf, (idle, throttled): (&'static str, &'static str)| {
        numbered(&parent, "gt").into_iter().filter_map(move |number| {
            let dir = parent.join(format!("gt{number}"));
            let gt = Gt { number, idle_ms: dir.join(idle), throttled: dir.join(throttled) };
            (count(&dir.join("rc6_enable")) != Some(0)).then_some(gt)
        })
    };
    let of_xe = numbered(&function.dir, "tile").into_iter().flat_map(|tile| {
        let files = ("gtidle/idle_residency_ms", "freq0/throttle/status");
        within(function.dir.join(format!("tile{tile}")), files)
    });
    let of_i915 = card_dir(function)
        .into_iter()
        .flat_map(|card| within(card.join("gt"), ("rc6_residency_ms", "throttle_reason_status")));
    of_xe.chain(of_i915).collect()
}
