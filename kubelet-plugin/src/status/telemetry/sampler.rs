//! Reads the devices in rounds, one physical device after another.
//!
//! A read cannot be cancelled. A slow one is left to its thread while the round goes on, and that
//! device is not read again until the read returns.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_api::node_status::{Activity, ShareTelemetry, UsefulWhen};
use polydra_model::{Device, Reading, physical_name};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::activity::History;
use super::cache::{Cache, HUNG_AFTER, Sample};
use crate::state::send_if_different;

/// The least time between two rounds, however many callers ask for one.
pub const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The time between rounds while any device is held or active.
const BUSY_INTERVAL: Duration = Duration::from_secs(10);
/// The time between rounds while no device is held or active.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);
/// How long a round waits for one physical device before it goes on to the next.
const READ_WAIT: Duration = Duration::from_millis(100);

/// One physical device that is to be read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    /// The device itself, or its partitions.
    pub devices: Vec<Device>,
    pub is_held: bool,
}

/// The targets, by the name of the physical device.
pub type Targets = BTreeMap<String, Target>;
/// The activity of each device that has been read, by its name.
pub type Activities = BTreeMap<String, Activity>;
/// Reads one device, and the use of its limited shares. It may block for ever, or panic.
pub type ReadDevice = Arc<dyn Fn(&Device) -> (Reading, Vec<ShareTelemetry>) + Send + Sync>;

struct FinishedRead {
    physical: String,
    /// A sample for each of the target's devices, with the device's name.
    samples: Vec<(String, Sample)>,
}

pub struct Sampler {
    pub useful_when: UsefulWhen,
    pub cache: watch::Sender<Cache>,
    pub activities: watch::Sender<Activities>,
    /// A notification brings the next round forward.
    pub round_wanted: Arc<Notify>,
    targets: watch::Receiver<Targets>,
    read: ReadDevice,
    reads: JoinSet<FinishedRead>,
    histories: BTreeMap<String, History>,
}

impl Sampler {
    pub fn new(
        targets: watch::Receiver<Targets>,
        read: ReadDevice,
        useful_when: UsefulWhen,
    ) -> Self {
        Self {
            useful_when,
            cache: watch::Sender::default(),
            activities: watch::Sender::default(),
            round_wanted: Arc::default(),
            targets,
            read,
            reads: JoinSet::new(),
            histories: BTreeMap::new(),
        }
    }

    /// Runs rounds until the channel of targets closes.
    pub async fn run(mut self) -> Result<()> {
        loop {
            self.round().await?;
            let ended_at = Instant::now();
            self.cache.send_modify(|cache| cache.round_ended_at = Some(ended_at));
            self.wait_for_next_round(ended_at).await?;
        }
    }

    /// Meanwhile, this stores the results of slow reads as they arrive.
    async fn wait_for_next_round(&mut self, last_ended_at: Instant) -> Result<()> {
        let mut is_wanted = false;
        loop {
            let interval = if is_wanted { MIN_INTERVAL } else { self.interval() };
            tokio::select! {
                () = sleep_until(last_ended_at + interval) => return Ok(()),
                () = self.round_wanted.notified() => is_wanted = true,
                changed = self.targets.changed() => {
                    changed?;
                    self.forget_removed_devices();
                    // A new device has no earlier reading to show, so it is read at once.
                    if self.has_unread_device() {
                        return Ok(());
                    }
                    is_wanted = true;
                }
                Some(read) = self.reads.join_next() => {
                    self.store(read?);
                    self.publish_activities();
                }
            }
        }
    }

    /// A short usefulness window shortens the interval, so that it always has several samples.
    fn interval(&self) -> Duration {
        let window = Duration::from_secs(self.useful_when.for_seconds);
        let is_busy = self.targets.borrow().values().any(|target| target.is_held)
            || self.activities.borrow().values().any(|activity| activity.active == Some(true));
        let interval =
            if is_busy { BUSY_INTERVAL.min(window / 10) } else { IDLE_INTERVAL.min(window / 5) };
        interval.max(MIN_INTERVAL)
    }

    fn has_unread_device(&self) -> bool {
        let targets = self.targets.borrow();
        let mut devices = targets.values().flat_map(|target| &target.devices);
        devices.any(|device| !self.histories.contains_key(&device.name))
    }

    async fn round(&mut self) -> Result<()> {
        let names: Vec<_> = self.targets.borrow().keys().cloned().collect();
        for name in names {
            // The target is looked up again, because its family may have been paused meanwhile.
            let target = self.targets.borrow().get(&name).cloned();
            let Some(target) = target.filter(|_| !self.is_being_read(&name)) else { continue };
            let began = Instant::now();
            self.cache.send_modify(|cache| {
                cache.reads_in_flight.insert(name.clone(), began);
            });
            let (read, physical) = (self.read.clone(), name.clone());
            self.reads.spawn_blocking(move || {
                let sample = |device: Device| {
                    // A panic in one family's code must cost only that device's reading.
                    let (reading, shares) =
                        catch_unwind(AssertUnwindSafe(|| read(&device))).unwrap_or_default();
                    (device.name, Sample { taken_at: Instant::now(), reading, shares })
                };
                FinishedRead { physical, samples: target.devices.into_iter().map(sample).collect() }
            });
            while self.is_being_read(&name) {
                match timeout_at(began + READ_WAIT, self.reads.join_next()).await {
                    Ok(Some(read)) => self.store(read?),
                    Ok(None) | Err(_) => break,
                }
            }
        }
        self.publish_activities();
        Ok(())
    }

    fn is_being_read(&self, physical: &str) -> bool {
        self.cache.borrow().reads_in_flight.contains_key(physical)
    }

    fn store(&mut self, FinishedRead { physical, samples }: FinishedRead) {
        self.cache.send_modify(|cache| {
            let began = cache.reads_in_flight.remove(&physical);
            // A read that hung is discarded, because nothing says how old each of its values is.
            if began.is_none_or(|began| began.elapsed() > HUNG_AFTER) {
                cache.late.insert(physical);
                return;
            }
            cache.late.remove(&physical);
            for (name, mut sample) in samples {
                let history = self.histories.entry(name.clone()).or_default();
                history.record(sample.taken_at, &mut sample.reading, self.useful_when);
                cache.samples.insert(name, sample);
            }
        });
    }

    fn forget_removed_devices(&mut self) {
        let targets = self.targets.borrow();
        let devices = targets.values().flat_map(|target| &target.devices);
        let present: BTreeSet<_> = devices.map(|device| &device.name).collect();
        self.histories.retain(|name, _| present.contains(name));
        self.cache.send_modify(|cache| {
            cache.samples.retain(|name, _| present.contains(name));
            cache.late.retain(|physical| targets.contains_key(physical));
        });
    }

    fn publish_activities(&mut self) {
        self.forget_removed_devices();
        let (now, cache, targets) = (Instant::now(), self.cache.borrow(), self.targets.borrow());
        let activities = self.histories.iter_mut().map(|(name, history)| {
            let is_held = targets.get(physical_name(name)).is_some_and(|target| target.is_held);
            let reading = cache.reading(name, now);
            (name.clone(), history.activity(now, reading, is_held, self.useful_when))
        });
        send_if_different(&self.activities, activities.collect());
    }
}
