//! The five states of usage, and the time for which each namespace has held devices.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use polydra_api::node_status::{DeviceStatus, HealthState, ServedBy};

use super::page::{Labels, Page, labels};
use super::rows::Row;

/// How long a namespace's series outlasts its last device, so that scrapes see its last value.
const LINGER: Duration = Duration::from_secs(15 * 60);

type Test = fn(&DeviceStatus) -> Option<bool>;

const STATES: [(&str, Test); 5] = [
    ("installed", |_| Some(true)),
    ("allocatable", |own| {
        Some(own.served_by != ServedBy::None && own.health.state == HealthState::Healthy)
    }),
    ("requested", |own| Some(own.holders.iter().any(|holder| !holder.admin_access))),
    ("active", |own| own.activity.active),
    ("useful", |own| own.activity.useful),
];

pub fn add_states(page: &mut Page, rows: &[Row]) {
    let is_split =
        |whole: &Row| rows.iter().any(|row| row.is_part() && row.physical() == whole.name());
    let (mut known, mut unknown) = (Vec::new(), Vec::new());
    for row in rows.iter().filter(|row| !is_split(row)) {
        for (state, test) in STATES {
            let (own, is_in) = (labels(&row.group, [("state", state)]), test(&row.status));
            if matches!(state, "active" | "useful") {
                unknown.push((own.clone(), is_in.is_none().into()));
            }
            known.extend(is_in.map(|is_in| (own, is_in.into())));
        }
    }
    page.gauge("polydra_devices", "Devices that are known to be in a state of usage", known);
    page.gauge("polydra_devices_unknown", "Devices for which that state is not known", unknown);
}

#[derive(Default)]
pub struct DeviceSeconds(BTreeMap<Labels, Account>);

struct Account {
    seconds: f64,
    /// What it has held since `since`.
    devices: f64,
    since: Instant,
    last_held: Instant,
    is_shown: bool,
}

impl DeviceSeconds {
    /// Charges for the time up to now, and from now on for what these rows say.
    pub fn update(&mut self, rows: &[Row], now: Instant) {
        for account in self.0.values_mut() {
            account.seconds += account.devices * (now - account.since).as_secs_f64();
            if account.devices > 0.0 {
                account.last_held = now;
            }
            (account.devices, account.since) = (0.0, now);
        }
        for row in rows {
            for holding in row.holdings.iter().filter(|own| !own.namespace.is_empty()) {
                let new = Account {
                    seconds: 0.0,
                    devices: 0.0,
                    since: now,
                    last_held: now,
                    is_shown: false,
                };
                let key = labels(&row.group, [("namespace", &holding.namespace)]);
                self.0.entry(key).or_insert(new).devices += holding.fraction;
            }
        }
        self.0.retain(|_, own| own.devices > 0.0 || now - own.last_held < LINGER);
    }

    /// A series starts at 0, since Prometheus sees no increase in a first value.
    pub fn add(&mut self, page: &mut Page) {
        let series = self.0.iter_mut().map(|(labels, account)| {
            let was_shown = std::mem::replace(&mut account.is_shown, true);
            (labels.clone(), if was_shown { account.seconds } else { 0.0 })
        });
        let help = "Physical devices that a namespace has held, times the time";
        page.counter("polydra_namespace_device_seconds", help, series);
    }
}
