//! Turns one family's signals into faults and recoveries. It does no I/O and reads no clock.
//!
//! A fatal signal makes a device unhealthy at once. The device recovers when it has shown no
//! evidence of the fault for the whole recovery delay. If it soon fails again, that is a relapse,
//! and each relapse doubles the delay.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use polydra_api::node_status::{DeviceHealth, HealthState, RECOVERED_EVENT, UNHEALTHY_EVENT};
use polydra_config::{NodeConfig, VANISHED};
use polydra_model::{Device, Discovery, Reason, ResetProgress, Severity, Signal, physical_name};

use super::faults::{Fault, Record, Records};
use crate::state::events::Event;

/// The code for a [`Device::fault`]. The node config cannot change its severity.
const UNUSABLE: &str = "unusable";
/// The code that keeps a device out from the start of a reset until it has proved healthy.
const RESET: &str = "reset";
/// How long a signal of [`Severity::Passing`] must last to be a fault. No routine reset takes that
/// long.
const PASSING_LIMIT: Duration = Duration::from_secs(180);
/// A harmless signal gets another event only after it has been absent for this long.
const HARMLESS_REPEAT_AFTER: Duration = Duration::from_secs(600);
/// A fault is a relapse if it comes within this many recovery delays of the last recovery.
const RELAPSE_WINDOW: u32 = 20;
const MAX_DOUBLINGS: u32 = 5;

/// One signal of one device.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SignalKey {
    device: String,
    code: String,
}

impl SignalKey {
    fn new(device: &str, signal: &Signal) -> Self {
        Self { device: device.to_owned(), code: signal.code.clone() }
    }
}

struct Recovery {
    at: Instant,
    /// How many relapses came before it.
    relapses: u32,
}

/// The health of one family's devices. The maps with `String` keys are keyed by device name.
pub struct Tracker {
    recovery_delay: Duration,
    records: Records,
    /// The devices of the last discovery that reached the driver.
    seen: BTreeMap<String, Device>,
    vanished: BTreeMap<String, Device>,
    /// When each current signal of [`Severity::Passing`] began.
    passing_since: BTreeMap<SignalKey, Instant>,
    /// When each recent harmless signal last occurred.
    harmless_at: BTreeMap<SignalKey, Instant>,
    last_recoveries: BTreeMap<String, Recovery>,
    pending_events: Vec<Event>,
}

impl Tracker {
    pub fn new(recovery_delay: Duration) -> Self {
        Self {
            recovery_delay,
            records: Records::new(),
            seen: BTreeMap::new(),
            vanished: BTreeMap::new(),
            passing_since: BTreeMap::new(),
            harmless_at: BTreeMap::new(),
            last_recoveries: BTreeMap::new(),
            pending_events: Vec::new(),
        }
    }

    /// Returns the current faults, which are all that must be saved.
    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Adds faults from elsewhere, such as an earlier agent. A fault that is known already stays.
    pub fn inherit(&mut self, inherited: Records) {
        for (name, inherited) in inherited {
            let record = self.records.entry(name).or_insert_with(|| inherited.clone());
            for (code, fault) in inherited.faults {
                record.faults.entry(code).or_insert(fault);
            }
        }
    }

    /// Keeps the devices that the next discovery lacks from counting as vanished.
    pub fn forget_seen_devices(&mut self) {
        self.seen.clear();
    }

    /// Returns the whole devices that have vanished, as they were last seen.
    pub fn vanished(&self) -> &BTreeMap<String, Device> {
        &self.vanished
    }

    /// Returns the events that have arisen since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.pending_events)
    }

    /// Returns the health of each unhealthy device, including those that have vanished.
    pub fn unhealthy(&self) -> BTreeMap<String, DeviceHealth> {
        let unseen = self.records.keys().filter(|name| self.find_seen(name).is_none());
        (self.seen.keys().chain(unseen))
            .filter_map(|name| Some((name.clone(), self.ill_health(name)?)))
            .collect()
    }

    /// Returns the faults of which there is still evidence, by whole device and code.
    pub fn persisting(&self) -> BTreeMap<String, BTreeMap<String, String>> {
        let mut all = BTreeMap::<String, BTreeMap<_, _>>::new();
        for (name, record) in &self.records {
            let device = self.find_seen(name);
            for (code, fault) in record.faults.iter().filter(|(code, _)| *code != RESET) {
                let persists = match device {
                    Some(device) => fault.persists(code, &device.vitals),
                    // What it showed before its reset says nothing of what it will show.
                    None if record.faults.contains_key(RESET) => fault.awaits_reset,
                    None => !fault.is_fresh,
                };
                if persists {
                    let of_whole = all.entry(physical_name(name).into()).or_default();
                    of_whole.insert(code.clone(), fault.detail.clone());
                }
            }
        }
        all
    }

    /// Combines the faults of a device and of its whole device. Returns `None` if there are none.
    fn ill_health(&self, device: &str) -> Option<DeviceHealth> {
        let covering = self.records.iter().filter(|(name, _)| covers(name, device));
        let mut faults: Vec<_> = covering.flat_map(|(_, record)| &record.faults).collect();
        // The first fault gives the reason, and any other says more than these two do.
        faults.sort_by_key(|(code, _)| [UNUSABLE, RESET].contains(&code.as_str()));
        let (_, first) = faults.first()?;
        let causes = faults.iter().map(|(code, fault)| format!("{} ({code})", fault.detail));
        Some(DeviceHealth {
            state: HealthState::Unhealthy,
            reason: Some(first.reason),
            message: Vec::from_iter(causes).join("; "),
        })
    }

    /// Handles a signal that the driver reports only once. Returns whether it is fatal.
    pub fn on_event(
        &mut self,
        name: &str,
        signal: Signal,
        config: &NodeConfig,
        now: Instant,
    ) -> bool {
        // An event can arrive before the first discovery has ended.
        let device = self.find_seen(name).cloned().unwrap_or_else(|| Device::new("", ""));
        if severity(config, &device, &signal) == Severity::Harmless {
            self.report_harmless(name, &signal, now);
            return false;
        }
        let fault = self.raise(name, &device, &signal, now);
        (fault.awaits_reset, fault.is_fresh) = (true, true);
        true
    }

    /// Ends and raises faults according to a discovery.
    pub fn on_discovery(&mut self, found: &Discovery, config: &NodeConfig, now: Instant) {
        self.harmless_at.retain(|_, last| now.duration_since(*last) < HARMLESS_REPEAT_AFTER);
        self.follow_resets(found, now);
        for fault in self.records.values_mut().flat_map(|record| record.faults.values_mut()) {
            fault.is_fresh = false;
            // A driver that is out of reach says nothing of its devices, so recoveries start over.
            fault.absent_since.take_if(|_| found.is_out_of_reach());
        }
        if found.is_out_of_reach() {
            return;
        }
        let present = found.devices.iter().map(|device| (device.name.clone(), device.clone()));
        let seen_before = std::mem::replace(&mut self.seen, present.collect());
        self.follow_repartitioning();
        self.follow_declarations(found);
        self.end_faults(config, now);
        self.raise_signalled(found, config, now);
        for device in seen_before.values() {
            self.raise_if_vanished(device, found, config, now);
        }
    }

    /// Takes each device that is being reset out of service, and tells its faults of the outcome.
    fn follow_resets(&mut self, found: &Discovery, now: Instant) {
        for (whole, progress) in &found.resets {
            let detail = match progress {
                ResetProgress::Underway => "it is being reset",
                ResetProgress::Succeeded => "it was reset, and has yet to prove healthy",
                ResetProgress::Failed => "its reset has failed",
            };
            let device = self.find_seen(whole).cloned();
            let signal = Signal::fatal(Reason::NeedsReset, RESET, detail);
            self.raise(whole, device.as_ref().unwrap_or(&Device::new("", "")), &signal, now);
            let last_seen = device.map(|device| Device { vitals: Default::default(), ..device });
            self.vanished.extend(last_seen.map(|device| (whole.clone(), device)));
            let within = self.records.iter_mut().filter(|(name, _)| physical_name(name) == whole);
            let faults = within.flat_map(|(_, record)| record.faults.values_mut());
            faults.for_each(|fault| fault.follow_reset(*progress));
        }
    }

    /// Drops the records of partitions that are gone. Their faults that await a reset move to the
    /// whole device, because the hardware still has them.
    fn follow_repartitioning(&mut self) {
        let is_gone =
            |name: &&String| physical_name(name) != *name && !self.seen.contains_key(*name);
        for name in self.records.keys().filter(is_gone).cloned().collect::<Vec<_>>() {
            let Some(mut record) = self.records.remove(&name) else { continue };
            record.faults.retain(|_, fault| fault.awaits_reset);
            if !record.faults.is_empty() {
                self.inherit([(physical_name(&name).to_owned(), record)].into());
            }
        }
    }

    /// Drops the faults of the devices that the config no longer declares.
    fn follow_declarations(&mut self, found: &Discovery) {
        self.records.retain(|name, record| {
            if let Some(device) = self.seen.get(name) {
                record.declaration.clone_from(&device.declaration);
                return true;
            }
            !found.has_dropped(name, record.declaration.as_deref())
        });
        self.vanished.retain(|name, _| self.records.contains_key(name));
    }

    /// Ends each fault whose evidence has been gone for the whole delay, whose hardware has been
    /// replaced, or whose code the config now ignores.
    fn end_faults(&mut self, config: &NodeConfig, now: Instant) {
        for (name, mut record) in std::mem::take(&mut self.records) {
            let seen = self.find_seen(&name);
            let device = (seen.or(self.vanished.get(&name)).cloned())
                .unwrap_or_else(|| Device { id: record.id.clone(), ..Device::new("", "") });
            let is_replaced = seen.is_some_and(|device| record.is_of_other_hardware(device));
            let delay = self.recovery_delay * (1 << record.relapses.min(MAX_DOUBLINGS));
            let is_harmless = |signal| severity(config, &device, signal) == Severity::Harmless;
            let is_usable = seen.is_some() && device.fault.is_none();
            let looks_healthy = is_usable
                && !device.vitals.partial
                && device.vitals.signals.iter().all(is_harmless);
            record.faults.retain(|code, fault| {
                fault.detect_reset(device.vitals.since_reset);
                let is_absent = looks_healthy && (!fault.awaits_reset || device.vitals.vouched_for);
                // These two codes do not come from the vitals, so the vitals do not prolong them.
                let is_back = is_usable && [UNUSABLE, VANISHED].contains(&code.as_str());
                fault.absent_since =
                    (is_absent || is_back).then(|| fault.absent_since.unwrap_or(now));
                let is_over =
                    fault.absent_since.is_some_and(|since| now.duration_since(since) >= delay);
                let is_ignored = config.severity(&device, code) == Some(Severity::Harmless);
                !(is_over || is_replaced || is_ignored)
            });
            if record.faults.is_empty() {
                let message = format!("{name} is healthy again");
                self.pending_events.push(Event::normal(RECOVERED_EVENT, message));
                self.vanished.remove(&name);
                self.last_recoveries.insert(name, Recovery { at: now, relapses: record.relapses });
            } else {
                self.records.insert(name, record);
            }
        }
    }

    /// Raises a fault for each fatal signal in the devices' vitals.
    fn raise_signalled(&mut self, found: &Discovery, config: &NodeConfig, now: Instant) {
        let passing_before = std::mem::take(&mut self.passing_since);
        for device in &found.devices {
            let unusable =
                device.fault.iter().map(|fault| Signal::fatal(Reason::Unusable, UNUSABLE, fault));
            for signal in device.vitals.signals.iter().cloned().chain(unusable) {
                let is_fault = match severity(config, device, &signal) {
                    Severity::Fatal => true,
                    Severity::Harmless => {
                        self.report_harmless(&device.name, &signal, now);
                        false
                    }
                    Severity::Passing => {
                        let key = SignalKey::new(&device.name, &signal);
                        let since = passing_before.get(&key).copied().unwrap_or(now);
                        self.passing_since.insert(key, since);
                        now.duration_since(since) >= PASSING_LIMIT
                    }
                };
                if is_fault {
                    self.raise(&device.name, device, &signal, now);
                }
            }
        }
    }

    /// Raises a fault if nothing is left of a device that the previous discovery had, neither the
    /// whole device nor a partition.
    fn raise_if_vanished(
        &mut self,
        device: &Device,
        found: &Discovery,
        config: &NodeConfig,
        now: Instant,
    ) {
        let whole = physical_name(&device.name);
        if self.find_seen(whole).is_some()
            || found.resets.contains_key(whole)
            || found.has_dropped(whole, device.declaration.as_deref())
            || config.severity(device, VANISHED) == Some(Severity::Harmless)
        {
            return;
        }
        let cause = found.problems.iter().find(|problem| problem.device.as_deref() == Some(whole));
        let detail = cause.map_or("it is no longer found", |problem| &problem.message);
        self.raise(whole, device, &Signal::fatal(Reason::Lost, VANISHED, detail), now);
        let last_seen = Device { vitals: Default::default(), ..device.clone() };
        self.vanished.insert(whole.to_owned(), last_seen);
    }

    /// Creates the fault for this signal, with an event, or renews it if it exists.
    fn raise(&mut self, name: &str, device: &Device, signal: &Signal, now: Instant) -> &mut Fault {
        let relapse_window = self.recovery_delay * RELAPSE_WINDOW;
        let relapses = (self.last_recoveries.remove(name))
            .filter(|recovery| now.duration_since(recovery.at) < relapse_window)
            .map_or(0, |recovery| recovery.relapses + 1);
        let record =
            self.records.entry(name.to_owned()).or_insert_with(|| Record::new(device, relapses));
        let fault = record.faults.entry(signal.code.clone()).or_insert_with(|| {
            // A reset has events of its own.
            let event = Event::warning(UNHEALTHY_EVENT, format!("{name}: {signal}"));
            self.pending_events.extend((signal.code != RESET).then_some(event));
            Fault::new(signal.reason)
        });
        fault.detail.clone_from(&signal.detail);
        fault.since_reset = device.vitals.since_reset;
        fault.absent_since = None;
        fault
    }

    fn report_harmless(&mut self, name: &str, signal: &Signal, now: Instant) {
        if self.harmless_at.insert(SignalKey::new(name, signal), now).is_none() {
            let message = format!("{name} stays in service: {signal}");
            self.pending_events.push(Event::normal("DeviceNotice", message));
        }
    }

    /// Returns the device of this name, or else one of its partitions.
    fn find_seen(&self, name: &str) -> Option<&Device> {
        self.seen.values().find(|device| covers(name, &device.name))
    }
}

/// Returns the signal's severity, which the node config may override.
fn severity(config: &NodeConfig, device: &Device, signal: &Signal) -> Severity {
    config.severity(device, &signal.code).unwrap_or(signal.severity)
}

/// Whether the record with this name applies to the device.
fn covers(record_name: &str, device: &str) -> bool {
    record_name == device || record_name == physical_name(device)
}
