//! What a card is doing.

use polydra_model::pci::Function;
use polydra_model::{Host, Reading};

use super::card::Card;
use super::control::Control;
use crate::common::sensors::{self, Hwmon, read_raw};

pub fn read(host: &Host, function: &Function) -> Reading {
    let mut reading = Reading { asleep: sensors::sleeps(&function.dir), ..Reading::default() };
    let Some(card) = Card::find(host, function).ok().filter(|_| !reading.asleep) else {
        return reading;
    };
    for name in ["hard_reset_cnt", "soft_reset_cnt", "clk_cur_freq_mhz"] {
        read_raw(&mut reading, name, &card.dir.join(name));
    }
    reading.temperature_celsius = Hwmon::of(&function.dir).celsius(&[]);
    let Ok(control) = Control::open(host, &card) else { return reading };
    // The size is rounded down to whole pages, and what is free is not.
    let memory = control.memory_bytes().zip(control.free_bytes());
    let busy = control.busy_percent().filter(|percent| *percent <= 100);
    Reading {
        utilization: busy.map(|percent| f64::from(percent) / 100.0),
        memory_used_bytes: memory.map(|(size, free)| size.saturating_sub(free)),
        processes: control.is_in_use().map(u32::from),
        power_watts: control.milliwatts().map(|milliwatts| milliwatts as f64 / 1e3),
        ..reading
    }
}
