//! The metrics of single devices: what each is, who holds it, and what it is doing.
//!
//! A measurement has one series however many pods share the device, so that sums are right.

use std::collections::BTreeMap;

use polydra_api::node_status::HealthState;
use polydra_model::Reading;

use super::page::{Labels, Page, labels};
use super::rows::{Row, attribute, tenant};

/// The most series of a vendor's raw counters that one device exports.
const MAX_RAW_SERIES: usize = 128;

/// Gives one metric's value for a device, or `None` if the device has none.
type Measure<'a> = &'a dyn Fn(&Row) -> Option<f64>;

/// Whether a series has the labels `namespace` and `pod`.
#[derive(Clone, Copy)]
enum Tenant {
    Named,
    Omitted,
}

/// Adds the metrics that come from the devices' statuses.
pub fn add_facts(page: &mut Page, rows: &[Row], is_hung: impl Fn(&str) -> bool) {
    let info = |row: &Row| {
        let status = &row.status;
        let [id, partition] = ["id", "partition"].map(|name| attribute(status, name));
        let identity = [
            ("id", id.as_str()),
            ("product", &status.product),
            ("partition", &partition),
            ("driver_version", &status.driver_version),
            ("firmware_version", &status.firmware_version),
            ("served_by", status.served_by.as_str()),
        ];
        (labels(&row.labels_as(row.name()), identity), 1.0)
    };
    page.gauge("polydra_device_info", "A device's identity and software", rows.iter().map(info));

    let with_known_health =
        rows.iter().filter(|row| row.status.health.state != HealthState::Unknown);
    let healthy = with_known_health.map(|row| {
        let health = &row.status.health;
        let is_healthy = health.state == HealthState::Healthy;
        (labels(&with_tenant(row), [("reason", &health.reason)]), is_healthy.into())
    });
    page.gauge("polydra_device_healthy", "Whether a device is healthy", healthy);

    let held = rows.iter().flat_map(|row| {
        row.holdings.iter().map(move |holding| {
            let holder = [
                ("part", holding.part.as_str()),
                ("namespace", &holding.namespace),
                ("pod", &holding.pod),
                ("claim", &holding.claim),
            ];
            (labels(&row.labels_as(row.physical()), holder), holding.fraction)
        })
    });
    page.gauge("polydra_device_held_ratio", "How much of a physical device a pod holds", held);

    let per_row = |measure: Measure| -> Vec<_> {
        rows.iter().filter_map(|row| Some((with_tenant(row), measure(row)?))).collect()
    };
    let active = per_row(&|row| row.status.activity.active.map(f64::from));
    page.gauge("polydra_device_active", "Whether a process, memory or work is on a device", active);
    let useful = per_row(&|row| row.status.activity.useful.map(f64::from));
    page.gauge("polydra_device_useful", "Whether a device does sustained work", useful);
    let hung = per_row(&|row| Some(is_hung(row.name()).into()));
    page.gauge("polydra_device_telemetry_hung", "Whether reads of a device hang", hung);
    let capacity = per_partition(rows, &|row| row.memory_bytes.map(|bytes| bytes as f64));
    page.gauge("polydra_device_memory_capacity_bytes", "A device's memory", capacity);
}

/// Adds the metrics that come from telemetry. `reading_of` looks a device up by its name.
pub fn add_readings<'a>(
    page: &mut Page,
    rows: &[Row],
    reading_of: impl Fn(&str) -> Option<&'a Reading>,
) {
    let of_partitions = |measure: fn(&Reading) -> Option<f64>| {
        per_partition(rows, &|row| measure(reading_of(row.name())?))
    };
    let utilization = of_partitions(|reading| reading.utilization);
    let help = "The part of the time that it computes";
    page.gauge("polydra_device_utilization_ratio", help, utilization);
    let memory = of_partitions(|reading| Some(reading.memory_used_bytes? as f64));
    page.gauge("polydra_device_memory_used_bytes", "Memory that workloads use", memory);
    let processes = of_partitions(|reading| reading.processes.map(f64::from));
    page.gauge("polydra_device_processes", "Processes on a device", processes);

    let of_physical = |measure: fn(&Reading) -> Option<f64>, tenant| {
        per_physical(rows, &|row| measure(reading_of(row.name())?), tenant)
    };
    let asleep = of_physical(|reading| Some(reading.asleep.into()), Tenant::Named);
    page.gauge("polydra_device_asleep", "Whether a physical device is runtime-suspended", asleep);
    let temperature = of_physical(|reading| reading.temperature_celsius, Tenant::Named);
    let help = "A physical device's temperature";
    page.gauge("polydra_device_temperature_celsius", help, temperature);
    let power = of_physical(|reading| reading.power_watts, Tenant::Named);
    page.gauge("polydra_device_power_watts", "The power that a physical device draws", power);

    // Counters have no tenant. With one, the free device's series would have a gap for each pod,
    // and its increase across the gap would count that pod's share a second time.
    let energy = of_physical(|reading| reading.energy_joules, Tenant::Omitted);
    let help = "The energy that a physical device has used";
    page.counter("polydra_device_energy_joules", help, energy);
    let corrected = of_physical(|reading| Some(reading.corrected_errors? as f64), Tenant::Omitted);
    let uncorrected =
        of_physical(|reading| Some(reading.uncorrected_errors? as f64), Tenant::Omitted);
    let by_kind = [("corrected", corrected), ("uncorrected", uncorrected)];
    let errors = by_kind.into_iter().flat_map(|(kind, series)| {
        series.into_iter().map(move |(device, count)| (labels(&device, [("kind", kind)]), count))
    });
    page.counter("polydra_device_errors", "A physical device's hardware errors", errors);

    let readings = rows.iter().filter_map(|row| Some((row, reading_of(row.name())?)));
    let raw = readings.flat_map(|(row, reading)| {
        let device = row.labels_as(row.name());
        let counters = reading.raw.iter().take(MAX_RAW_SERIES);
        counters.map(move |(name, value)| (labels(&device, [("name", name)]), *value))
    });
    page.gauge("polydra_device_raw", "A vendor's own counter or code, in its own unit", raw);
}

fn with_tenant(row: &Row) -> Labels {
    labels(&row.labels_as(row.name()), tenant(row.holdings.iter()))
}

/// Groups the rows by physical device. Rows are sorted by name, so the whole device comes first.
fn group_by_physical(rows: &[Row]) -> Vec<Vec<&Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| groups.entry(row.physical()).or_default().push(row));
    groups.into_values().collect()
}

/// Returns a series for each partition that has the value. A physical device with no such
/// partition gets one series for the whole.
fn per_partition(rows: &[Row], measure: Measure) -> Vec<(Labels, f64)> {
    let of_group = |group: Vec<&Row>| {
        let parts = group.iter().filter(|row| row.is_part());
        let series: Vec<_> =
            parts.filter_map(|row| Some((with_tenant(row), measure(row)?))).collect();
        if series.is_empty() {
            Vec::from_iter(of_whole(&group, measure, Tenant::Named))
        } else {
            series
        }
    };
    group_by_physical(rows).into_iter().flat_map(of_group).collect()
}

/// Returns one series for each physical device, however many of its partitions repeat the value.
fn per_physical(rows: &[Row], measure: Measure, tenant: Tenant) -> Vec<(Labels, f64)> {
    group_by_physical(rows).iter().filter_map(|group| of_whole(group, measure, tenant)).collect()
}

/// Returns one physical device's series, with the value of the first of its rows that has one.
fn of_whole(group: &[&Row], measure: Measure, naming: Tenant) -> Option<(Labels, f64)> {
    let (row, value) = group.iter().find_map(|row| Some((row, measure(row)?)))?;
    let device = row.labels_as(row.physical());
    let labels = match naming {
        Tenant::Named => labels(&device, tenant(group.iter().flat_map(|row| &row.holdings))),
        Tenant::Omitted => device,
    };
    Some((labels, value))
}
