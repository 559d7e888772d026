//! One device's line of `polydra top`. Its JSON is a public contract.

use polydra_api::node_status::DeviceTelemetry;
use polydra_model::Reading;
use serde::Serialize;

use crate::fleet::device::{Device, GIB, Holder};
use crate::fleet::format::{device_table, or_unknown};
use crate::terminal::Cell;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Column {
    Utilization,
    Memory,
    Power,
    Temperature,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row<'a> {
    node: &'a str,
    name: &'a str,
    model: &'a str,
    #[serde(rename = "memoryGiB")]
    memory_gib: Option<u64>,
    age_seconds: Option<f64>,
    #[serde(flatten)]
    reading: Reading,
    holders: &'a [Holder<'a>],
    holders_hidden: bool,
    #[serde(skip)]
    device: &'a Device<'a>,
}

pub fn text(rows: &[Row], wide: bool) -> String {
    let first = ["NODE", "DEVICE", "MODEL", "UTIL", "MEMORY", "POWER", "TEMP"];
    let more = if wide { &["PROCESSES", "HEALTH", "AGE"][..] } else { &[] };
    device_table(&[&first, more, &["HOLDER"]].concat(), rows.iter().map(|row| row.cells(wide)))
}

impl<'a> Row<'a> {
    pub fn new(device: &'a Device, telemetry: Option<&DeviceTelemetry>) -> Self {
        Self {
            node: device.node,
            name: device.name,
            model: device.model,
            memory_gib: device.memory_gib,
            age_seconds: telemetry.map(|telemetry| telemetry.age_seconds),
            reading: telemetry.map(|telemetry| telemetry.reading.clone()).unwrap_or_default(),
            holders: &device.holders,
            holders_hidden: device.holders_hidden,
            device,
        }
    }

    /// The value to sort by. An unknown one is below all others.
    pub fn value(&self, column: Column) -> f64 {
        let value = match column {
            Column::Utilization => self.reading.utilization,
            Column::Memory => self.reading.memory_used_bytes.map(|bytes| bytes as f64),
            Column::Power => self.reading.power_watts,
            Column::Temperature => self.reading.temperature_celsius,
        };
        value.unwrap_or(f64::NEG_INFINITY)
    }

    fn cells(&self, wide: bool) -> Vec<Cell> {
        let (device, reading) = (self.device, &self.reading);
        let size = self.memory_gib.map(|gib| format!("/{gib}")).unwrap_or_default();
        let used_gib = reading.memory_used_bytes.map(|bytes| bytes as f64 / GIB);
        let utilization = reading.utilization.map(|ratio| format!("{:.0}%", ratio * 100.0));
        let mut cells = vec![
            self.node.into(),
            device.name_text().into(),
            device.model_text().into(),
            or_unknown(reading.asleep.then(|| "asleep".into()).or(utilization)),
            or_unknown(used_gib.map(|used| format!("{used:.1}{size}Gi"))),
            or_unknown(reading.power_watts.map(|watts| format!("{watts:.0}W"))),
            or_unknown(reading.temperature_celsius.map(|degrees| format!("{degrees:.0}°C"))),
        ];
        if wide {
            cells.push(or_unknown(reading.processes.map(|count| count.to_string())));
            cells.push(device.health_cell());
            cells.push(self.age_seconds.map(|age| format!("{age:.0}s")).unwrap_or_default().into());
        }
        cells.push(device.holders_cell(wide));
        cells
    }
}
