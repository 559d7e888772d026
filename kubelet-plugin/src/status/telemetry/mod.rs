//! What the devices are doing. Only the leader reads them: seldom at rest, often while one is in
//! use, and whenever somebody asks.
//!
//! ```text
//! inventory, holders ─► sampler ─┬─► cache ─► /telemetry, /metrics
//!                                └─► activity ─► AcceleratorNode
//! ```

mod activity;
mod cache;
mod sampler;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_api::node_status::{Activity, UsefulWhen};
use polydra_families::Families;
use polydra_model::{Device, Host, physical_name};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::state::leader::Leader;
use crate::state::send_if_different;
use crate::state::sources::Sources;
pub use cache::Cache;
use sampler::{SPACING, Sampler, Subject, Subjects};

/// How long a reader gives a new round, before it takes what the cache has.
const READERS_PATIENCE: Duration = Duration::from_millis(300);
const FIRST_ROUND_DEADLINE: Duration = Duration::from_secs(5);

/// By device.
pub type Activities = BTreeMap<String, Activity>;

#[derive(Clone)]
pub struct Telemetry {
    pub useful_when: UsefulWhen,
    pub activities: watch::Receiver<Activities>,
    cache: watch::Receiver<Cache>,
    wanted: Arc<Notify>,
}

impl Telemetry {
    pub fn start(
        (host, families): (Host, Families),
        mut sources: Sources,
        useful_when: UsefulWhen,
        leader: Leader,
    ) -> (Self, impl Future<Output = Result<()>>) {
        let read = move |device: &Device| {
            let family = families.of_device(&device.name);
            family.map(|family| family.telemetry(&host, device)).unwrap_or_default()
        };
        let (sender, receiver) = watch::channel(Subjects::new());
        let (sampler, telemetry) = Sampler::new(receiver, Arc::new(read), useful_when);
        let task = async move {
            leader.elected().await;
            let feed = async {
                loop {
                    send_if_different(&sender, subjects(&sources));
                    sources.changed().await?;
                }
            };
            tokio::select! {
                biased;
                ended = feed => ended,
                ended = sampler.run() => ended,
            }
        };
        (telemetry, task)
    }

    /// Asks for a round, unless one has just ended. That never waits for a device that is hung.
    pub async fn fresh(&self) -> Cache {
        let (mut cache, asked) = (self.cache.clone(), Instant::now());
        if cache.borrow().round_ended.is_some_and(|ended| asked - ended >= SPACING) {
            self.wanted.notify_one();
            let round = cache.wait_for(|cache| cache.round_ended >= Some(asked));
            drop(timeout(READERS_PATIENCE, round).await);
        }
        cache.borrow().clone()
    }

    /// Once each of these has been read, so that a restart tells of no change.
    pub async fn has_read(&self, sources: &Sources) {
        let names: Vec<_> =
            sources.inventory.borrow().devices().map(|device| device.name.clone()).collect();
        let mut activities = self.activities.clone();
        let read = activities.wait_for(|all| names.iter().all(|name| all.contains_key(name)));
        drop(timeout(FIRST_ROUND_DEADLINE, read).await);
    }
}

/// The inventory has no devices of a family that is paused, off or out of reach.
fn subjects(sources: &Sources) -> Subjects {
    let mut subjects = Subjects::new();
    for device in sources.inventory.borrow().devices() {
        let subject: &mut Subject = subjects.entry(physical_name(&device.name).into()).or_default();
        subject.devices.push(device.clone());
    }
    for device in sources.holders.borrow().keys() {
        if let Some(subject) = subjects.get_mut(physical_name(device)) {
            subject.is_held = true;
        }
    }
    subjects
}
