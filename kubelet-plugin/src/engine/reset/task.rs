//! Plans for every device that needs it, and carries each plan out on a thread of its own, so that
//! a reset that hangs delays no other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use polydra_api::node_status::Repair;
use polydra_model::{HostError, bounded};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::facts;
use super::plan::plan;
use super::procedure::Procedure;
use crate::discovery::health::resets::Record;
use crate::state::leader::Leader;
use crate::state::send_if_different;
use crate::state::tasks::blocking;

/// How often the plans are made again while a device has a fault or a reset, since they depend on
/// the time.
const TICK: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

type Records = BTreeMap<String, Result<Record, HostError>>;

#[derive(Default)]
struct Work {
    threads: JoinSet<(String, Result<()>)>,
    /// The devices that have a thread.
    busy: BTreeSet<String>,
    /// When each device's last action failed, and why.
    failures: BTreeMap<String, (Instant, String)>,
}

/// Resets devices and keeps `repairs` current, once this agent is the leader.
pub async fn keep_mended(
    procedure: Procedure,
    repairs: watch::Sender<BTreeMap<String, Repair>>,
    leader: Leader,
) -> Result<()> {
    let (mut sources, procedure) = (procedure.sources.clone(), Arc::new(procedure));
    leader.elected().await;
    sources.decided().await?;
    let (mut work, mut has_records, mut is_first) = (Work::default(), true, true);
    loop {
        // Only this task makes records, so on most nodes a change of holders costs no reading.
        let mut records = Records::new();
        if has_records {
            let resets = procedure.resets.clone();
            records = blocking(move || resets.all()).await;
        }
        has_records = !records.is_empty();
        let current = work.advance(&procedure, records);
        let has_news = |repair: &Repair| !repair.message.is_empty();
        let must_tick = !work.busy.is_empty()
            || !work.failures.is_empty()
            || current.values().any(has_news)
            || (has_records && sources.inventory.borrow().has_unhealthy());
        has_records |= !work.busy.is_empty();
        send_if_different(&repairs, current);
        if std::mem::take(&mut is_first) {
            // The Node's conditions wait for this, even if there is nothing to report.
            repairs.send_modify(|_| ());
        }
        tokio::select! {
            changed = sources.changed() => changed?,
            Some(ended) = work.threads.join_next() => work.on_ended(ended?),
            () = sleep(TICK), if must_tick => {}
        }
    }
}

impl Work {
    /// Starts each action that is due, and returns what there is to say of each device.
    fn advance(
        &mut self,
        procedure: &Arc<Procedure>,
        mut records: Records,
    ) -> BTreeMap<String, Repair> {
        let sources = &procedure.sources;
        let mut devices = BTreeSet::from_iter(records.keys().cloned());
        devices.extend(sources.node.borrow().reset_requests.keys().cloned());
        devices
            .extend(sources.inventory.borrow().persisting_faults().map(|(name, _)| name.clone()));
        self.failures.retain(|device, _| devices.contains(device));
        let mut repairs = BTreeMap::new();
        for device in devices {
            let family = procedure.families.of_device(&device).map(AsRef::as_ref);
            let mut facts = facts::gather(sources, family, &device);
            let (action, mut repair) = match records.remove(&device).transpose() {
                Ok(record) => {
                    let (record, inventory) =
                        (record.unwrap_or_default(), sources.inventory.borrow());
                    facts.missing_neighbour = facts::missing_neighbour(&inventory, &record);
                    facts.is_stalled =
                        self.failures.contains_key(&device) && inventory.is_discovered(&device);
                    plan(&record, &facts, procedure.rules, Timestamp::now().as_second())
                }
                Err(cause) => (None, Repair { message: cause.to_string(), ..Repair::default() }),
            };
            if action.is_none() {
                self.failures.remove(&device);
            }
            let failure = self.failures.get(&device);
            if let Some((_, cause)) = failure {
                repair.message = bounded::message(format!("{}; {cause}", repair.message));
            }
            let is_due = failure.is_none_or(|(time, _)| time.elapsed() >= RETRY_INTERVAL);
            if let Some(action) = action.filter(|_| is_due && self.busy.insert(device.clone())) {
                let (procedure, device) = (procedure.clone(), device.clone());
                self.threads.spawn_blocking(move || {
                    let outcome = procedure.carry_out(&device, action, &facts);
                    (device, outcome)
                });
            }
            repairs.extend((repair != Repair::default()).then_some((device, repair)));
        }
        repairs
    }

    fn on_ended(&mut self, (device, outcome): (String, Result<()>)) {
        self.busy.remove(&device);
        let last = self.failures.remove(&device);
        let Err(cause) = outcome else { return };
        let cause = format!("{cause:#}");
        if last.is_none_or(|(_, last)| last != cause) {
            tracing::warn!(device, cause, "its reset is held up");
        }
        self.failures.insert(device, (Instant::now(), cause));
    }
}
