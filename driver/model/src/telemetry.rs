//! What a device is doing, in base units.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One measurement of a device. A figure is `None` if it cannot be measured, and that never stands
/// for zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reading {
    /// Whether the device is runtime-suspended. Nothing then runs on it, and nothing was read that
    /// would wake it.
    pub asleep: bool,
    /// The part of the last moment in which it computed, from 0 to 1.
    pub utilization: Option<f64>,
    /// A counter of the time that it has computed, for a driver that gives no utilization.
    pub busy_seconds: Option<f64>,
    /// The memory that workloads use, without what the driver keeps for itself on an idle device.
    pub memory_used_bytes: Option<u64>,
    /// How many processes use it.
    pub processes: Option<u32>,
    /// The temperature of its main sensor.
    pub temperature_celsius: Option<f64>,
    /// The power that it draws.
    pub power_watts: Option<f64>,
    /// A counter of the energy that it has used. A reset may start it again.
    pub energy_joules: Option<f64>,
    /// A counter of the errors that the hardware has corrected. A reset may start it again.
    pub corrected_errors: Option<u64>,
    /// A counter of the errors that it could not correct. A reset may start it again.
    pub uncorrected_errors: Option<u64>,
    /// The vendor's own counters and codes, by its names and in its units. The names become metric
    /// labels, so a family must keep to a fixed set.
    pub raw: BTreeMap<String, f64>,
}
