//! The table that shows runs side by side, with a column for each.

use std::collections::BTreeSet;

use polydra_api::classes::record::{DeviceRecord, Record};

use super::stored::Run;
use crate::terminal::{self, Cell};

/// A row's heading, and the function that gives its cell.
type Row<T> = (&'static str, fn(&T) -> String);

const RUN_ROWS: [Row<Run>; 6] = [
    ("result", |run| format!("{:?}", run.spec.result)),
    ("run", |run| run.name.clone()),
    ("started", |run| run.spec.started_at.clone()),
    ("stage", |run| run.spec.stage.as_str().into()),
    ("devices per pod", |run| run.spec.count.to_string()),
    ("seconds", |run| run.spec.seconds.to_string()),
];
const DEVICE_ROWS: [Row<DeviceRecord>; 11] = [
    ("vendor", |device| device.vendor.clone()),
    ("model", |device| device.model.clone()),
    ("product", |device| device.product.clone()),
    ("architecture", |device| device.architecture.clone()),
    ("memory (GiB)", |device| {
        if device.memory_gib == 0 { String::new() } else { device.memory_gib.to_string() }
    }),
    ("interconnect", |device| device.interconnect.clone()),
    ("partition", |device| device.partition.clone()),
    ("driver", |device| device.driver_version.clone()),
    ("firmware", |device| device.firmware_version.clone()),
    ("runtime", |device| device.runtime.clone()),
    ("stack", |device| device.stack.clone()),
];
const POD_ROWS: [Row<Record>; 7] = [
    ("node", |record| record.node.clone()),
    ("OS", |record| record.software.os_image.clone()),
    ("kernel", |record| record.software.kernel_version.clone()),
    ("container runtime", |record| record.software.container_runtime_version.clone()),
    ("image", |record| record.image.clone()),
    ("image digest", |record| record.image_digest.clone()),
    ("not known", |record| record.missing.join(", ")),
];

pub fn table(baseline: Option<&Run>, runs: &[Run]) -> String {
    let all: Vec<_> = baseline.into_iter().chain(runs).collect();
    let is_baseline = |run| baseline.is_some_and(|baseline| std::ptr::eq(baseline, run));
    let mut rows = Vec::new();
    let mut row = |name: &str, values: &dyn Fn(&Run) -> Vec<String>| {
        let columns: Vec<_> = all.iter().map(|run| distinct(values(run))).collect();
        for line in 0..columns.iter().map(Vec::len).max().unwrap_or(0) {
            let absent = || if line == 0 { Cell::from("-") } else { Cell::BLANK };
            let cells =
                columns.iter().map(|values| values.get(line).map_or_else(absent, Cell::from));
            let name = if line == 0 { name.into() } else { Cell::BLANK };
            rows.push([name].into_iter().chain(cells).collect());
        }
    };
    RUN_ROWS.iter().for_each(|(name, cell)| row(name, &|run| vec![cell(run)]));
    let cost = |run: &Run| run.spec.cost().map(|cost| (cost * 1e4).round() / 1e4);
    row("cost", &|run| {
        let base = baseline.filter(|_| !is_baseline(run)).and_then(cost);
        Vec::from_iter(cost(run).map(|cost| figure(cost, base)))
    });
    for name in all.iter().flat_map(|run| run.spec.figures.keys()).collect::<BTreeSet<_>>() {
        let base = |run| baseline.filter(|_| !is_baseline(run))?.spec.figures.get(name).copied();
        row(name, &|run| {
            Vec::from_iter(run.spec.figures.get(name).map(|value| figure(*value, base(run))))
        });
    }
    for (name, cell) in DEVICE_ROWS {
        row(name, &|run| {
            run.spec.records.iter().flat_map(|record| &record.devices).map(cell).collect()
        });
    }
    for (name, cell) in POD_ROWS {
        row(name, &|run| run.spec.records.iter().map(cell).collect());
    }
    let suffix = |run: &Run| if is_baseline(run) { " (baseline)" } else { "" };
    let names: Vec<_> =
        all.iter().map(|&run| run.spec.implementation.clone() + suffix(run)).collect();
    let headings: Vec<_> = [""].into_iter().chain(names.iter().map(String::as_str)).collect();
    terminal::table(&headings, rows)
}

/// A figure, with its change from the baseline's if there is one.
fn figure(value: f64, baseline: Option<f64>) -> String {
    match baseline.filter(|base| *base != 0.0) {
        Some(base) => format!("{value} ({:+.1}%)", (value - base) / base.abs() * 100.0),
        None => value.to_string(),
    }
}

/// The different values that are not empty. The devices of one run may differ, for example in their
/// firmware.
fn distinct(values: Vec<String>) -> Vec<String> {
    Vec::from_iter(values.into_iter().filter(|value| !value.is_empty()).collect::<BTreeSet<_>>())
}

#[cfg(test)]
mod tests {
    use polydra_api::acceptance::RunSpec;

    use super::*;

    #[test]
    fn a_runs_cost_is_that_of_all_its_pods_devices_and_stands_beside_the_baselines() {
        let run = |price_per_hour, seconds| {
            let pod = Record { devices: vec![DeviceRecord::default(); 4], ..Record::default() };
            let spec =
                RunSpec { price_per_hour, seconds, records: vec![pod; 2], ..RunSpec::default() };
            Run { name: "run".into(), spec }
        };
        let text = table(Some(&run(Some(3.0), 1800)), &[run(Some(1.0), 2700), run(None, 60)]);
        let costs = text.lines().find(|line| line.starts_with("cost")).unwrap();
        assert_eq!(Vec::from_iter(costs.split_whitespace()), ["cost", "12", "6", "(-50.0%)", "-"]);
    }
}
