//! What a device is doing, in base units.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// `None` is what cannot be measured, and never stands for zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reading {
    /// It is runtime-suspended, so nothing runs on it, and nothing was read that would wake it.
    pub asleep: bool,
    /// The part of the last moment in which it computed, from 0 to 1.
    pub utilization: Option<f64>,
    /// A counter, for a driver that gives no utilization. Its rate is that.
    pub busy_seconds: Option<f64>,
    /// By workloads: without what the driver keeps for itself on an idle device.
    pub memory_used_bytes: Option<u64>,
    pub processes: Option<u32>,
    pub temperature_celsius: Option<f64>,
    pub power_watts: Option<f64>,
    /// This and the next two are counters, which a reset may start again.
    pub energy_joules: Option<f64>,
    pub corrected_errors: Option<u64>,
    pub uncorrected_errors: Option<u64>,
    /// The vendor's own counters and codes, by its names and in its units. The names are bounded.
    pub raw: BTreeMap<String, f64>,
}
