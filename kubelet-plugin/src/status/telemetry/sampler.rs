//! Reads one physical device after another. A read cannot be cancelled, so one that is slow is left
//! to its thread, and that device gets no other until it returns.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_api::node_status::UsefulWhen;
use polydra_model::{Device, Reading, physical_name};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::activity::History;
use super::cache::{Cache, HUNG_AFTER};
use super::{Activities, Telemetry};
use crate::state::send_if_different;

/// The least time between rounds, however many ask.
pub const SPACING: Duration = Duration::from_secs(1);
/// How long a round waits for one device.
const PATIENCE: Duration = Duration::from_millis(100);
const IN_USE: Duration = Duration::from_secs(10);
const AT_REST: Duration = Duration::from_secs(60);

/// A physical device, or its parts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub devices: Vec<Device>,
    pub is_held: bool,
}

pub type Subjects = BTreeMap<String, Subject>;
pub type Read = Arc<dyn Fn(&Device) -> Reading + Send + Sync>;
type Outcome = (String, Vec<(String, Instant, Reading)>);

pub struct Sampler {
    subjects: watch::Receiver<Subjects>,
    read: Read,
    rule: UsefulWhen,
    cache: watch::Sender<Cache>,
    activities: watch::Sender<Activities>,
    wanted: Arc<Notify>,
    reads: JoinSet<Outcome>,
    histories: BTreeMap<String, History>,
}

impl Sampler {
    pub fn new(
        subjects: watch::Receiver<Subjects>,
        read: Read,
        rule: UsefulWhen,
    ) -> (Self, Telemetry) {
        let (cache, activities) = (watch::Sender::default(), watch::Sender::default());
        let wanted = Arc::new(Notify::new());
        let telemetry = Telemetry {
            useful_when: rule,
            activities: activities.subscribe(),
            cache: cache.subscribe(),
            wanted: wanted.clone(),
        };
        let (reads, histories) = (JoinSet::new(), BTreeMap::new());
        (Self { subjects, read, rule, cache, activities, wanted, reads, histories }, telemetry)
    }

    pub async fn run(mut self) -> Result<()> {
        loop {
            self.round().await?;
            let ended = Instant::now();
            self.cache.send_modify(|cache| cache.round_ended = Some(ended));
            let mut is_wanted = false;
            loop {
                let rest = if is_wanted { SPACING } else { self.interval() };
                tokio::select! {
                    () = sleep_until(ended + rest) => break,
                    () = self.wanted.notified() => is_wanted = true,
                    changed = self.subjects.changed() => {
                        changed?;
                        self.forget_the_absent();
                        // A device that is new has no reading to go on with.
                        if self.has_unread() {
                            break;
                        }
                        is_wanted = true;
                    }
                    Some(outcome) = self.reads.join_next() => {
                        self.store(outcome?);
                        self.conclude();
                    }
                }
            }
        }
    }

    /// Short enough for several samples in any window.
    fn interval(&self) -> Duration {
        let window = Duration::from_secs(self.rule.for_seconds);
        let is_in_use = self.subjects.borrow().values().any(|subject| subject.is_held)
            || self.activities.borrow().values().any(|own| own.active == Some(true));
        let interval = if is_in_use { IN_USE.min(window / 10) } else { AT_REST.min(window / 5) };
        interval.max(SPACING)
    }

    fn has_unread(&self) -> bool {
        let subjects = self.subjects.borrow();
        let mut devices = subjects.values().flat_map(|subject| &subject.devices);
        devices.any(|device| !self.histories.contains_key(&device.name))
    }

    async fn round(&mut self) -> Result<()> {
        let names: Vec<_> = self.subjects.borrow().keys().cloned().collect();
        for name in names {
            // Looked up anew, since its family may have been paused meanwhile.
            let subject = self.subjects.borrow().get(&name).cloned();
            let Some(subject) = subject.filter(|_| !self.is_under_way(&name)) else { continue };
            let began = Instant::now();
            self.cache.send_modify(|cache| {
                cache.under_way.insert(name.clone(), began);
            });
            let (read, physical) = (self.read.clone(), name.clone());
            self.reads.spawn_blocking(move || {
                let sample = |device: Device| {
                    let reading = catch_unwind(AssertUnwindSafe(|| read(&device)));
                    (device.name, Instant::now(), reading.unwrap_or_default())
                };
                (physical, subject.devices.into_iter().map(sample).collect())
            });
            while self.is_under_way(&name) {
                match timeout_at(began + PATIENCE, self.reads.join_next()).await {
                    Ok(Some(outcome)) => self.store(outcome?),
                    Ok(None) | Err(_) => break,
                }
            }
        }
        self.conclude();
        Ok(())
    }

    fn is_under_way(&self, physical: &str) -> bool {
        self.cache.borrow().under_way.contains_key(physical)
    }

    fn store(&mut self, (physical, samples): Outcome) {
        self.cache.send_modify(|cache| {
            let began = cache.under_way.remove(&physical);
            // There is no telling how old each of its figures is.
            if began.is_none_or(|began| began.elapsed() > HUNG_AFTER) {
                cache.late.insert(physical);
                return;
            }
            cache.late.remove(&physical);
            for (name, at, mut reading) in samples {
                self.histories.entry(name.clone()).or_default().record(at, &mut reading, self.rule);
                cache.samples.insert(name, (at, reading));
            }
        });
    }

    fn forget_the_absent(&mut self) {
        let subjects = self.subjects.borrow();
        let devices = subjects.values().flat_map(|subject| &subject.devices);
        let present: BTreeSet<_> = devices.map(|device| &device.name).collect();
        self.histories.retain(|name, _| present.contains(name));
        self.cache.send_modify(|cache| {
            cache.samples.retain(|name, _| present.contains(name));
            cache.late.retain(|physical| subjects.contains_key(physical));
        });
    }

    fn conclude(&mut self) {
        self.forget_the_absent();
        let (now, cache, subjects) = (Instant::now(), self.cache.borrow(), self.subjects.borrow());
        let activities = self.histories.iter_mut().map(|(name, history)| {
            let is_held = subjects.get(physical_name(name)).is_some_and(|own| own.is_held);
            (name.clone(), history.conclude(now, cache.reading(name, now), is_held, self.rule))
        });
        send_if_different(&self.activities, activities.collect());
    }
}
