//! What each device is, who has it, and what it is doing. A figure has one series however many
//! share the device, so that sums are right.

use polydra_api::node_status::HealthState;
use polydra_model::Reading;

use super::page::{Labels, Page, labels};
use super::rows::{Row, attribute, tenant};

/// For each device.
const MOST_RAW: usize = 128;

type Figure<'a> = &'a dyn Fn(&Row) -> Option<f64>;

pub fn add_facts(page: &mut Page, rows: &[Row], is_hung: impl Fn(&str) -> bool) {
    let info = |row: &Row| {
        let status = &row.status;
        let [id, partition] = ["id", "partition"].map(|name| attribute(status, name));
        let served_by = serde_json::json!(status.served_by);
        let more = [
            ("id", id.as_str()),
            ("product", &status.product),
            ("partition", &partition),
            ("driver_version", &status.driver_version),
            ("firmware_version", &status.firmware_version),
            ("served_by", served_by.as_str().unwrap_or_default()),
        ];
        (labels(&row.labels_as(row.name()), more), 1.0)
    };
    page.gauge("polydra_device_info", "A device's identity and software", rows.iter().map(info));

    let health =
        rows.iter().filter(|row| row.status.health.state != HealthState::Unknown).map(|row| {
            let health = &row.status.health;
            let reason = health.reason.as_str();
            (
                labels(&with_tenant(row), [("reason", reason)]),
                (health.state == HealthState::Healthy).into(),
            )
        });
    page.gauge("polydra_device_healthy", "Whether a device is healthy", health);

    let held = rows.iter().flat_map(|row| row.holdings.iter().map(move |own| (row, own)));
    let held = held.map(|(row, own)| {
        let more = [
            ("part", own.part.as_str()),
            ("namespace", &own.namespace),
            ("pod", &own.pod),
            ("claim", &own.claim),
        ];
        (labels(&row.labels_as(row.physical()), more), own.fraction)
    });
    page.gauge("polydra_device_held_ratio", "How much of a physical device a pod holds", held);

    let each = |figure: Figure| -> Vec<_> {
        rows.iter().filter_map(|row| Some((with_tenant(row), figure(row)?))).collect()
    };
    let active = each(&|row| row.status.activity.active.map(f64::from));
    page.gauge("polydra_device_active", "Whether a process, memory or work is on a device", active);
    let useful = each(&|row| row.status.activity.useful.map(f64::from));
    page.gauge("polydra_device_useful", "Whether a device does sustained work", useful);
    let hung = each(&|row| Some(is_hung(row.name()).into()));
    page.gauge("polydra_device_telemetry_hung", "Whether reads of a device hang", hung);
    let capacity = by_part(rows, &|row| row.memory_bytes.map(|bytes| bytes as f64));
    page.gauge("polydra_device_memory_capacity_bytes", "A device's memory", capacity);
}

pub fn add_readings<'a>(page: &mut Page, rows: &[Row], of: impl Fn(&str) -> Option<&'a Reading>) {
    let parts = |figure: fn(&Reading) -> Option<f64>| by_part(rows, &|row| figure(of(row.name())?));
    let utilization = parts(|own| own.utilization);
    page.gauge(
        "polydra_device_utilization_ratio",
        "The part of the time that it computes",
        utilization,
    );
    let memory = parts(|own| Some(own.memory_used_bytes? as f64));
    page.gauge("polydra_device_memory_used_bytes", "Memory that workloads use", memory);
    let processes = parts(|own| own.processes.map(f64::from));
    page.gauge("polydra_device_processes", "Processes on a device", processes);

    let whole = |figure: fn(&Reading) -> Option<f64>, names_tenant| {
        by_physical(rows, &|row| figure(of(row.name())?), names_tenant)
    };
    let asleep = whole(|own| Some(own.asleep.into()), true);
    page.gauge("polydra_device_asleep", "Whether a physical device is runtime-suspended", asleep);
    let temperature = whole(|own| own.temperature_celsius, true);
    page.gauge(
        "polydra_device_temperature_celsius",
        "A physical device's temperature",
        temperature,
    );
    let power = whole(|own| own.power_watts, true);
    page.gauge("polydra_device_power_watts", "The power that a physical device draws", power);

    // With a tenant's labels, the series of the free device would span each pod's time too.
    let energy = whole(|own| own.energy_joules, false);
    page.counter(
        "polydra_device_energy_joules",
        "The energy that a physical device has used",
        energy,
    );
    let errors = [
        ("corrected", whole(|own| Some(own.corrected_errors? as f64), false)),
        ("uncorrected", whole(|own| Some(own.uncorrected_errors? as f64), false)),
    ];
    let errors = errors.into_iter().flat_map(|(kind, series)| {
        series.into_iter().map(move |(own, count)| (labels(&own, [("kind", kind)]), count))
    });
    page.counter("polydra_device_errors", "A physical device's hardware errors", errors);

    let raw = rows.iter().filter_map(|row| Some((row, of(row.name())?))).flat_map(|(row, own)| {
        let base = row.labels_as(row.name());
        own.raw
            .iter()
            .take(MOST_RAW)
            .map(move |(name, raw)| (labels(&base, [("name", name)]), *raw))
    });
    page.gauge("polydra_device_raw", "A vendor's own counter or code, in its own unit", raw);
}

fn with_tenant(row: &Row) -> Labels {
    labels(&row.labels_as(row.name()), tenant(row.holdings.iter()))
}

/// Each physical device's rows, the whole one first. A status is in the order of its names.
fn physical(rows: &[Row]) -> Vec<Vec<&Row>> {
    let mut all = std::collections::BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| all.entry(row.physical()).or_default().push(row));
    all.into_values().collect()
}

/// Of each part where the parts have it, and otherwise of the whole.
fn by_part(rows: &[Row], figure: Figure) -> Vec<(Labels, f64)> {
    let of_one = |rows: Vec<&Row>| {
        let parts = rows.iter().filter(|row| row.is_part());
        let parts: Vec<_> =
            parts.filter_map(|row| Some((with_tenant(row), figure(row)?))).collect();
        if parts.is_empty() { Vec::from_iter(of_whole(&rows, figure, true)) } else { parts }
    };
    physical(rows).into_iter().flat_map(of_one).collect()
}

/// Once for the physical device, however many of its parts repeat it.
fn by_physical(rows: &[Row], figure: Figure, names_tenant: bool) -> Vec<(Labels, f64)> {
    physical(rows).iter().filter_map(|rows| of_whole(rows, figure, names_tenant)).collect()
}

fn of_whole(rows: &[&Row], figure: Figure, names_tenant: bool) -> Option<(Labels, f64)> {
    let (row, value) = rows.iter().find_map(|row| Some((row, figure(row)?)))?;
    let own = row.labels_as(row.physical());
    let holdings = rows.iter().flat_map(|row| &row.holdings);
    Some((if names_tenant { labels(&own, tenant(holdings)) } else { own }, value))
}
