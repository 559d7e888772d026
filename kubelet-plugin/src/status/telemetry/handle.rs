//! Starts the sampler, and gives other tasks its results.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_api::node_status::UsefulWhen;
use polydra_families::Families;
use polydra_model::{Device, Host, physical_name};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use super::cache::Cache;
use super::sampler::{Activities, MIN_INTERVAL, Sampler, Targets};
use crate::engine::limits::Meter;
use crate::state::leader::Leader;
use crate::state::send_if_different;
use crate::state::sources::Sources;

/// How long a caller waits for a new round, before it takes what the cache has.
const FRESH_ROUND_TIMEOUT: Duration = Duration::from_millis(300);
const FIRST_ROUND_TIMEOUT: Duration = Duration::from_secs(5);

/// A handle to the devices' readings and activity.
#[derive(Clone)]
pub struct Telemetry {
    pub useful_when: UsefulWhen,
    pub activities: watch::Receiver<Activities>,
    cache: watch::Receiver<Cache>,
    round_wanted: Arc<Notify>,
}

impl Telemetry {
    /// Returns the handle, and the task that samples the devices once this agent is the leader.
    pub fn start(
        host: Host,
        families: Families,
        mut sources: Sources,
        meter: Meter,
        useful_when: UsefulWhen,
        leader: Leader,
    ) -> (Self, impl Future<Output = Result<()>>) {
        let read = move |device: &Device| {
            let Some(family) = families.of_device(&device.name) else { return Default::default() };
            let reading = family.telemetry(&host, device);
            // Asking its driver for the shares would wake a device that sleeps.
            let shares = (!reading.asleep).then(|| meter.read(&host, family.as_ref(), device));
            (reading, shares.unwrap_or_default())
        };
        let (sender, receiver) = watch::channel(Targets::new());
        let sampler = Sampler::new(receiver, Arc::new(read), useful_when);
        let telemetry = Self::of(&sampler);
        let task = async move {
            leader.elected().await;
            let update_targets = async {
                loop {
                    send_if_different(&sender, targets(&sources));
                    sources.changed().await?;
                }
            };
            // The targets come first, so that the sampler never reads a family that was paused.
            tokio::select! {
                biased;
                ended = update_targets => ended,
                ended = sampler.run() => ended,
            }
        };
        (telemetry, task)
    }

    pub(super) fn of(sampler: &Sampler) -> Self {
        Self {
            useful_when: sampler.useful_when,
            activities: sampler.activities.subscribe(),
            cache: sampler.cache.subscribe(),
            round_wanted: sampler.round_wanted.clone(),
        }
    }

    /// Returns the readings after a new round, unless one has only just ended. A device that hangs
    /// does not delay this.
    pub async fn fresh(&self) -> Cache {
        let (mut cache, asked_at) = (self.cache.clone(), Instant::now());
        if cache.borrow().round_ended_at.is_some_and(|ended| asked_at - ended >= MIN_INTERVAL) {
            self.round_wanted.notify_one();
            let round = cache.wait_for(|cache| cache.round_ended_at >= Some(asked_at));
            drop(timeout(FRESH_ROUND_TIMEOUT, round).await);
        }
        cache.borrow().clone()
    }

    /// Waits briefly until every device has been read. A status that is written after this does not
    /// differ from the previous agent's merely for lack of readings.
    pub async fn first_readings(&self, sources: &Sources) {
        let names: Vec<_> =
            sources.inventory.borrow().devices().map(|device| device.name.clone()).collect();
        let mut activities = self.activities.clone();
        let all_read = activities.wait_for(|read| names.iter().all(|name| read.contains_key(name)));
        drop(timeout(FIRST_ROUND_TIMEOUT, all_read).await);
    }
}

/// The inventory has no devices of a family that is paused, off or out of reach, so none is read.
fn targets(sources: &Sources) -> Targets {
    let mut targets = Targets::new();
    for device in sources.inventory.borrow().devices() {
        let target = targets.entry(physical_name(&device.name).into()).or_default();
        target.devices.push(device.clone());
    }
    for device in sources.holders.borrow().keys() {
        if let Some(target) = targets.get_mut(physical_name(device)) {
            target.is_held = true;
        }
    }
    targets
}
