//! Keeps the inventory current, with one task for each family.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use polydra_model::{
    Context, DRIVER, Discovery, Event, Family, Host, Journal, Labels, Notify, Problem, is_of_family,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::wakeups::EventFiles;
use crate::state::inventory::{DiscoveryState, Inventory};

use crate::discovery::health::Judge;
use crate::state::operations::{FailureReason, Operation, Timer};
use crate::state::sources::Sources;

/// Gathers a burst of announcements into one discovery.
const SOON: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Scanner {
    pub inventory: watch::Sender<Inventory>,
    pub sources: Sources,
    pub uevents: watch::Sender<()>,
    pub rounds: Arc<Rounds>,
    pub deadline: Duration,
    pub notebook: Journal,
}

/// The families discover at the same moments, and share one reading of the PCI bus.
pub struct Rounds {
    start: Instant,
    interval: Duration,
    host: Mutex<(Instant, Host)>,
}

impl Rounds {
    pub fn new(host: &Host, interval: Duration) -> Self {
        let start = Instant::now();
        Self { start, interval, host: Mutex::new((start, host.reading_the_bus_once())) }
    }

    fn next(&self) -> Instant {
        let past = self.start.elapsed().as_secs() / self.interval.as_secs().max(1);
        self.start + Duration::from_secs((past + 1) * self.interval.as_secs())
    }

    fn host(&self) -> Host {
        let mut latest = self.host.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.0.elapsed() > SOON / 2 {
            *latest = (Instant::now(), latest.1.reading_the_bus_once());
        }
        latest.1.clone()
    }
}

impl Scanner {
    pub async fn scan(mut self, family: Arc<dyn Family>, mut judge: Judge) -> Result<()> {
        let name = family.name();
        let (sender, mut events) = mpsc::unbounded_channel();
        let notify: Notify = Arc::new(move |event| drop(sender.send(event)));
        let mut uevents = self.uevents.subscribe();
        let mut event_files = EventFiles::default();
        // A discovery cannot be cancelled. Each is seen out, so that hung ones never pile up.
        let mut running = JoinSet::new();
        let (mut due, mut hung_at) = (Instant::now(), None);
        loop {
            let rest = self.reason_to_rest(family.as_ref());
            if let Some(state) = rest.clone() {
                // Also after a discovery that has ended since, and may have taken hold of the driver.
                family.release_driver();
                self.inventory.send_if_modified(|inventory| inventory.set_state(name, state));
            } else if running.is_empty() && due <= Instant::now() {
                let (family, host, context) =
                    (family.clone(), self.rounds.host(), self.context(notify.clone()));
                running.spawn_blocking(move || {
                    let refusal = family.set_up_host(&host).err();
                    let timer = Timer::start(Operation::Discover);
                    let mut found = family.discover(&host, &context);
                    timer.stop(found.is_out_of_reach().then_some(FailureReason::Host));
                    found.problems.extend(refusal.map(Problem::of_family));
                    found
                });
                (due, hung_at) = (self.rounds.next(), Some(Instant::now() + self.deadline));
            }
            let (mut found, mut looks_again) = (None, false);
            tokio::select! {
                Some(ended) = running.join_next() => {
                    (found, hung_at) = (Some(ended.unwrap_or_else(Discovery::failed)), None);
                }
                () = sleep_until(hung_at.unwrap_or(due)), if hung_at.is_some() => {
                    Operation::Discover.count_failure(FailureReason::Timeout);
                    (found, hung_at) = (Some(Discovery::hung()), None);
                }
                () = sleep_until(due), if rest.is_none() && running.is_empty() => continue,
                Some(event) = events.recv() => looks_again = match event {
                    Event::LookAgain => true,
                    Event::Signal { device, signal } => judge.on_event(&device, signal, &self.sources.config.borrow()),
                },
                () = judge.takes_over() => {}

                changed = uevents.changed() => looks_again = changed.map(|()| true)?,
                changed = self.sources.node.changed() => looks_again = changed.map(|()| true)?,
                changed = self.sources.config.changed() => looks_again = changed.map(|()| true)?,
                changed = self.sources.upgrading.changed() => looks_again = changed.map(|()| true)?,
                changed = self.sources.holders.changed() => {
                    changed?;
                    continue;
                }
            }
            if looks_again {
                due = due.min(Instant::now() + SOON);
            }
            let found = found.filter(|_| rest.is_none()).map(|mut found| {
                let config = self.sources.config.borrow();
                config.node.apply(
                    family.as_ref(),
                    &mut found,
                    self.sources.node.borrow().software(),
                );
                judge.on_discovery(&mut found, &config);
                event_files.watch(&found.event_files, &notify);
                found
            });
            // Saved first, so that no restart can undo what the cluster has been told.
            let health = judge.conclude().await;
            self.inventory.send_if_modified(|inventory| {
                let has_news = found.is_some_and(|found| {
                    inventory.set_state(name, DiscoveryState::Found(found.into()))
                });
                inventory.set_health(name, health) || has_news
            });
        }
    }

    /// A family that is turned off goes on serving the claims that hold its devices.
    fn reason_to_rest(&self, family: &dyn Family) -> Option<DiscoveryState> {
        let is_held =
            self.sources.holders.borrow().keys().any(|device| is_of_family(device, family.name()));
        if !is_held && self.sources.config.borrow().families_off.contains(&family.name()) {
            return Some(DiscoveryState::Off);
        }
        let label = pause_label(family, &self.sources.node.borrow().labels);
        let is_upgrading = self.sources.upgrading.borrow().contains(family.name());
        let cause = label.map(|label| format!("the node label {label}"));
        cause
            .or_else(|| is_upgrading.then(|| "its vendor's driver upgrade".into()))
            .map(DiscoveryState::Paused)
    }

    fn context(&self, notify: Notify) -> Context {
        let config = self.sources.config.borrow().node.clone();
        let node = self.sources.node.borrow();
        Context {
            labels: node.labels.clone(),
            node_ip: node.ip.clone(),
            held: self.sources.holders.borrow().keys().cloned().collect(),
            notify: Some(notify),
            partitioning: Some(Arc::new(move |whole| config.partitioning(whole))),
            journal: Some(self.notebook.clone()),
        }
    }
}

/// The label that asks us to leave this family alone, as `key=value`.
fn pause_label(family: &dyn Family, labels: &Labels) -> Option<String> {
    let ours = format!("{DRIVER}/pause.{}", family.name());
    let pauses = |(key, value): &(&String, &String)| {
        (**key == ours && *value != "false")
            || family.vendor_plugin().is_some_and(|plugin| plugin.is_pause_label(key, value))
    };
    labels.iter().find(pauses).map(|(key, value)| format!("{key}={value}"))
}
