//! How many devices are in each state of usage, and how long each namespace has held devices.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use polydra_api::node_status::{DeviceStatus, HealthState, ServedBy};
use strum::{IntoStaticStr, VariantArray};

use super::page::{Labels, Page, labels};
use super::rows::Row;
use crate::status::devices::is_held;

/// How long a namespace's series outlasts its last device, so that a scrape sees its final value.
const LINGER: Duration = Duration::from_secs(15 * 60);

/// The `state` label of `polydra_devices`. A device can be in several states at once.
#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
enum Usage {
    Installed,
    Allocatable,
    Requested,
    Active,
    Useful,
}

impl Usage {
    /// Whether the device is in this state, or `None` if that cannot be measured.
    fn includes(self, device: &DeviceStatus) -> Option<bool> {
        match self {
            Self::Installed => Some(true),
            Self::Allocatable => Some(
                device.served_by != ServedBy::None && device.health.state == HealthState::Healthy,
            ),
            Self::Requested => Some(is_held(device)),
            Self::Active => device.activity.active,
            Self::Useful => device.activity.useful,
        }
    }
}

/// Adds the number of devices in each state. A partitioned device counts as its partitions.
pub fn add_states(page: &mut Page, rows: &[Row]) {
    let is_partitioned =
        |whole: &Row| rows.iter().any(|row| row.is_part() && row.physical() == whole.name());
    let (mut known, mut unknown) = (Vec::new(), Vec::new());
    for row in rows.iter().filter(|row| !is_partitioned(row)) {
        for &state in Usage::VARIANTS {
            let labels = labels(&row.group, [("state", state.into())]);
            let is_included = state.includes(&row.status);
            if matches!(state, Usage::Active | Usage::Useful) {
                unknown.push((labels.clone(), is_included.is_none().into()));
            }
            known.extend(is_included.map(|is_included| (labels, is_included.into())));
        }
    }
    page.gauge("polydra_devices", "Devices that are known to be in a state of usage", known);
    page.gauge("polydra_devices_unknown", "Devices for which that state is not known", unknown);
}

/// The device-seconds of each namespace, for each model of device.
#[derive(Default)]
pub struct DeviceSeconds(BTreeMap<Labels, Account>);

struct Account {
    seconds: f64,
    /// How many physical devices the namespace has held since `updated_at`.
    devices: f64,
    updated_at: Instant,
    last_held_at: Instant,
    was_scraped: bool,
}

impl DeviceSeconds {
    /// Counts the time up to `now` at the previous holdings, and takes the new ones from `rows`.
    pub fn update(&mut self, rows: &[Row], now: Instant) {
        for account in self.0.values_mut() {
            account.seconds += account.devices * (now - account.updated_at).as_secs_f64();
            if account.devices > 0.0 {
                account.last_held_at = now;
            }
            (account.devices, account.updated_at) = (0.0, now);
        }
        for row in rows {
            for holding in row.holdings.iter().filter(|holding| !holding.namespace.is_empty()) {
                let empty = Account {
                    seconds: 0.0,
                    devices: 0.0,
                    updated_at: now,
                    last_held_at: now,
                    was_scraped: false,
                };
                let key = labels(&row.group, [("namespace", &holding.namespace)]);
                self.0.entry(key).or_insert(empty).devices += holding.fraction;
            }
        }
        self.0.retain(|_, account| account.devices > 0.0 || now - account.last_held_at < LINGER);
    }

    /// Adds the counters to a scrape. The first scrape of a series shows zero, because Prometheus
    /// sees no increase in a first value.
    pub fn add(&mut self, page: &mut Page) {
        let series = self.0.iter_mut().map(|(labels, account)| {
            let was_scraped = std::mem::replace(&mut account.was_scraped, true);
            (labels.clone(), if was_scraped { account.seconds } else { 0.0 })
        });
        let help = "Physical devices that a namespace has held, times the time";
        page.counter("polydra_namespace_device_seconds", help, series);
    }
}
