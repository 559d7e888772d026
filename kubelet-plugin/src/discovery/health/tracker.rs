//! Judges one family's devices from their signals, with no I/O.
//!
//! A fatal signal takes a device out at once. It returns when the evidence has been gone for a
//! whole delay, and the delay doubles each time that it soon fails again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use polydra_api::node_status::{DeviceHealth, HealthState};
use polydra_config::{NodeConfig, VANISHED};
use polydra_model::{Device, Discovery, Reason, Severity, Signal, physical_name};

use super::store::{Fault, Record, Records};
use crate::state::events::Event;

/// The code of [`Device::fault`], which no config can overrule.
const UNUSABLE: &str = "unusable";
/// Longer than any routine reset.
const PASSING_FOR: Duration = Duration::from_secs(180);
/// A harmless signal is told of again only after this much silence.
const QUIET: Duration = Duration::from_secs(600);
/// A fault within this many delays of a recovery is a relapse.
const RELAPSE_WINDOW: u32 = 20;
const MOST_DOUBLINGS: u32 = 5;

/// A device's name and a code.
type Key = (String, String);

pub struct Tracker {
    delay: Duration,
    /// By the name of a device, or of a whole one for all its partitions.
    records: Records,
    /// Each device as it was last found.
    seen: BTreeMap<String, Device>,
    vanished: BTreeMap<String, Device>,
    passing_since: BTreeMap<Key, Instant>,
    harmless_at: BTreeMap<Key, Instant>,
    /// When each device last came back, and after how many relapses.
    recoveries: BTreeMap<String, (Instant, u32)>,
    events: Vec<Event>,
}

impl Tracker {
    pub fn new(delay: Duration) -> Self {
        Self {
            delay,
            records: Records::new(),
            seen: BTreeMap::new(),
            vanished: BTreeMap::new(),
            passing_since: BTreeMap::new(),
            harmless_at: BTreeMap::new(),
            recoveries: BTreeMap::new(),
            events: Vec::new(),
        }
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Takes over the faults that an earlier agent knew.
    pub fn inherit(&mut self, stored: Records) {
        for (name, stored) in stored {
            let record = self.records.entry(name).or_insert_with(|| stored.clone());
            for (code, fault) in stored.faults {
                record.faults.entry(code).or_insert(fault);
            }
        }
    }

    /// Devices that the next discovery lacks were taken away on purpose.
    pub fn excuse_absences(&mut self) {
        self.seen.clear();
    }

    /// What is remembered of the whole devices that have vanished.
    pub fn vanished(&self) -> &BTreeMap<String, Device> {
        &self.vanished
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Those that are unhealthy, vanished ones included.
    pub fn verdicts(&self) -> BTreeMap<String, DeviceHealth> {
        let verdict = |name: &String| {
            let covering = self.records.iter().filter(|(key, _)| covers(key, name));
            let mut faults: Vec<_> = covering.flat_map(|(_, record)| &record.faults).collect();
            faults.sort_by_key(|(code, _)| *code == UNUSABLE);
            let causes: Vec<_> =
                faults.iter().map(|(code, fault)| format!("{} ({code})", fault.detail)).collect();
            let reason = Some(faults.first()?.1.reason);
            Some((
                name.clone(),
                DeviceHealth { state: HealthState::Unhealthy, reason, message: causes.join("; ") },
            ))
        };
        let unseen = self.records.keys().filter(|key| self.representative(key).is_none());
        self.seen.keys().chain(unseen).filter_map(verdict).collect()
    }

    /// A signal that is given only once. Returns whether it was fatal.
    pub fn on_event(
        &mut self,
        name: &str,
        signal: Signal,
        config: &NodeConfig,
        now: Instant,
    ) -> bool {
        let device = self.stand_in(name);
        if config.severity(&device, &signal.code).unwrap_or(signal.severity) == Severity::Harmless {
            self.tell_harmless(name, &signal, now);
            return false;
        }
        self.raise(name, &device, &signal, now).awaits_reset = true;
        true
    }

    pub fn on_discovery(&mut self, found: &Discovery, config: &NodeConfig, now: Instant) {
        self.harmless_at.retain(|_, at| now.duration_since(*at) < QUIET);
        // A driver that is out of reach says nothing of its devices.
        if found.is_out_of_reach() {
            let faults = self.records.values_mut().flat_map(|record| record.faults.values_mut());
            return faults.for_each(|fault| fault.absent_since = None);
        }
        let present = found.devices.iter().map(|device| (device.name.clone(), device.clone()));
        let before = std::mem::replace(&mut self.seen, present.collect());
        self.follow_repartitioning();
        self.follow_declarations(found);
        self.judge_absences(config, now);

        let passing_before = std::mem::take(&mut self.passing_since);
        for device in &found.devices {
            let unusable =
                device.fault.iter().map(|fault| Signal::fatal(Reason::Unusable, UNUSABLE, fault));
            for signal in device.vitals.signals.iter().cloned().chain(unusable) {
                let key = (device.name.clone(), signal.code.clone());
                match config.severity(device, &signal.code).unwrap_or(signal.severity) {
                    Severity::Harmless => self.tell_harmless(&device.name, &signal, now),
                    Severity::Fatal => drop(self.raise(&device.name, device, &signal, now)),
                    Severity::Passing => {
                        let since = passing_before.get(&key).copied().unwrap_or(now);
                        self.passing_since.insert(key, since);
                        if now.duration_since(since) >= PASSING_FOR {
                            self.raise(&device.name, device, &signal, now);
                        }
                    }
                }
            }
        }
        for device in before.values() {
            let whole = physical_name(&device.name);
            if self.representative(whole).is_none()
                && !found.has_dropped(whole, device.declaration.as_deref())
                && config.severity(device, VANISHED) != Some(Severity::Harmless)
            {
                let cause =
                    found.problems.iter().find(|problem| problem.device.as_deref() == Some(whole));
                let detail = cause.map_or("it is no longer found", |problem| &problem.message);
                self.raise(whole, device, &Signal::fatal(Reason::Lost, VANISHED, detail), now);
                self.vanished.insert(
                    whole.to_owned(),
                    Device { vitals: Default::default(), ..device.clone() },
                );
            }
        }
    }

    /// An event against a partition that is gone stays with the hardware.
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

    /// A device that the config no longer asks for takes its faults with it.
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

    /// Ends the faults whose evidence has been gone for long enough.
    fn judge_absences(&mut self, config: &NodeConfig, now: Instant) {
        for (name, mut record) in std::mem::take(&mut self.records) {
            let found = self.representative(&name);
            let device = found
                .or(self.vanished.get(&name))
                .cloned()
                .unwrap_or_else(|| Device { id: record.id.clone(), ..Device::new("", "") });
            let is_replaced = found.is_some_and(|device| record.is_of_other_hardware(device));
            let delay = self.delay * (1 << record.relapses.min(MOST_DOUBLINGS));
            let is_telling = |signal: &Signal| {
                config.severity(&device, &signal.code).unwrap_or(signal.severity)
                    != Severity::Harmless
            };
            let is_well = found.is_some()
                && !device.vitals.partial
                && device.fault.is_none()
                && !device.vitals.signals.iter().any(is_telling);
            record.faults.retain(|code, fault| {
                fault.follow_counter(device.vitals.since_reset);
                let is_absent = is_well && (!fault.awaits_reset || device.vitals.vouched_for);
                // Nothing in the vitals bears on these two.
                let is_back = [UNUSABLE, VANISHED].contains(&code.as_str())
                    && found.is_some()
                    && device.fault.is_none();
                fault.absent_since =
                    (is_absent || is_back).then(|| fault.absent_since.unwrap_or(now));
                let is_over =
                    fault.absent_since.is_some_and(|since| now.duration_since(since) >= delay);
                !(is_over
                    || is_replaced
                    || config.severity(&device, code) == Some(Severity::Harmless))
            });
            if record.faults.is_empty() {
                self.events
                    .push(Event::normal("DeviceRecovered", format!("{name} is healthy again")));
                self.vanished.remove(&name);
                self.recoveries.insert(name, (now, record.relapses));
            } else {
                self.records.insert(name, record);
            }
        }
    }

    fn raise(&mut self, name: &str, device: &Device, signal: &Signal, now: Instant) -> &mut Fault {
        let recent = self
            .recoveries
            .remove(name)
            .filter(|(at, _)| now.duration_since(*at) < self.delay * RELAPSE_WINDOW);
        let record = self
            .records
            .entry(name.to_owned())
            .or_insert_with(|| Record::new(device, recent.map_or(0, |(_, relapses)| relapses + 1)));
        let fault = record.faults.entry(signal.code.clone()).or_insert_with(|| {
            self.events.push(Event::warning("DeviceUnhealthy", format!("{name}: {signal}")));
            Fault::new(signal.reason)
        });
        fault.detail.clone_from(&signal.detail);
        fault.since_reset = device.vitals.since_reset;
        fault.absent_since = None;
        fault
    }

    fn tell_harmless(&mut self, name: &str, signal: &Signal, now: Instant) {
        if self.harmless_at.insert((name.to_owned(), signal.code.clone()), now).is_none() {
            self.events
                .push(Event::normal("DeviceNotice", format!("{name} stays in service: {signal}")));
        }
    }

    /// The device of this name, or one of its partitions.
    fn representative(&self, name: &str) -> Option<&Device> {
        self.seen.values().find(|device| covers(name, &device.name))
    }

    /// An event can come before the first discovery has ended.
    fn stand_in(&self, name: &str) -> Device {
        self.representative(name).cloned().unwrap_or_else(|| Device::new("", ""))
    }
}

fn covers(record: &str, device: &str) -> bool {
    record == device || record == physical_name(device)
}
