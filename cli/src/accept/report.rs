//! Runs side by side.

use std::collections::BTreeSet;

use polydra_api::classes::record::{DeviceRecord, Record};

use super::stored::Run;
use crate::terminal::{self, Cell};

type Row<T> = (&'static str, fn(&T) -> String);

const OF_RUN: [Row<Run>; 6] = [
    ("result", |run| format!("{:?}", run.result)),
    ("run", |run| run.name.clone()),
    ("started", |run| run.started_at.clone()),
    ("stage", |run| run.stage.as_str().into()),
    ("devices per pod", |run| run.count.to_string()),
    ("seconds", |run| run.seconds.to_string()),
];
const OF_DEVICE: [Row<DeviceRecord>; 11] = [
    ("vendor", |own| own.vendor.clone()),
    ("model", |own| own.model.clone()),
    ("product", |own| own.product.clone()),
    ("architecture", |own| own.architecture.clone()),
    (
        "memory (GiB)",
        |own| if own.memory_gib == 0 { String::new() } else { own.memory_gib.to_string() },
    ),
    ("interconnect", |own| own.interconnect.clone()),
    ("partition", |own| own.partition.clone()),
    ("driver", |own| own.driver_version.clone()),
    ("firmware", |own| own.firmware_version.clone()),
    ("runtime", |own| own.runtime.clone()),
    ("stack", |own| own.stack.clone()),
];
const OF_POD: [Row<Record>; 7] = [
    ("node", |own| own.node.clone()),
    ("OS", |own| own.software.os_image.clone()),
    ("kernel", |own| own.software.kernel_version.clone()),
    ("container runtime", |own| own.software.container_runtime_version.clone()),
    ("image", |own| own.image.clone()),
    ("image digest", |own| own.image_digest.clone()),
    ("not known", |own| own.missing.join(", ")),
];

pub fn table(baseline: Option<&Run>, runs: &[Run]) -> String {
    let all: Vec<_> = baseline.into_iter().chain(runs).collect();
    let is_baseline = |run| baseline.is_some_and(|own| std::ptr::eq(own, run));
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
    OF_RUN.iter().for_each(|(name, cell)| row(name, &|run| vec![cell(run)]));
    for name in all.iter().flat_map(|run| run.figures.keys()).collect::<BTreeSet<_>>() {
        let base = |run| baseline.filter(|_| !is_baseline(run))?.figures.get(name).copied();
        row(name, &|run| Vec::from_iter(run.figures.get(name).map(|own| figure(*own, base(run)))));
    }
    for (name, cell) in OF_DEVICE {
        row(name, &|run| run.records.iter().flat_map(|own| &own.devices).map(cell).collect());
    }
    for (name, cell) in OF_POD {
        row(name, &|run| run.records.iter().map(cell).collect());
    }
    let suffix = |run: &Run| if is_baseline(run) { " (baseline)" } else { "" };
    let names: Vec<_> = all.iter().map(|&run| run.implementation.clone() + suffix(run)).collect();
    let headings: Vec<_> = [""].into_iter().chain(names.iter().map(String::as_str)).collect();
    terminal::table(&headings, rows)
}

fn figure(value: f64, baseline: Option<f64>) -> String {
    match baseline.filter(|base| *base != 0.0) {
        Some(base) => format!("{value} ({:+.1}%)", (value - base) / base.abs() * 100.0),
        None => value.to_string(),
    }
}

/// Devices of one run may differ, in their firmware for example.
fn distinct(values: Vec<String>) -> Vec<String> {
    Vec::from_iter(values.into_iter().filter(|value| !value.is_empty()).collect::<BTreeSet<_>>())
}
