//! Keeps the inventory current, with one task for each family.
//!
//! A family is discovered in every round, and soon after anything that may have changed its
//! devices: a kernel event, a fatal signal, or a change of the Node, the config or its role.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_config::ServeRdma;
use polydra_model::vfio::{Loans, Stage};
use polydra_model::{
    Context, DRIVER, Discovery, Event, Family, Journal, Labels, Notify, Problem, is_of_family,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::health::HealthMonitor;
use super::health::resets::Resets;
use super::rounds::Rounds;
use super::wakeups::EventFiles;
use crate::state::inventory::{DiscoveryState, Inventory};
use crate::state::operations::{FailureReason, Operation, Timer};
use crate::state::sources::Sources;

/// The wait between a hint of a change and the discovery, which turns a burst of hints into one.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// What the families' tasks share. Each task has a clone.
#[derive(Clone)]
pub struct Scanner {
    pub inventory: watch::Sender<Inventory>,
    pub sources: Sources,
    /// A change makes every family discover again. It comes with each kernel uevent that may
    /// concern an accelerator, and when a device goes to a virtual machine or a reset, or comes
    /// back.
    pub rescan: watch::Sender<()>,
    pub rounds: Arc<Rounds>,
    /// How long a discovery may take before its family counts as hung.
    pub deadline: Duration,
    pub journal: Journal,
}

/// Why a family's task has woken.
enum Wakeup {
    /// A discovery has ended, or has missed its deadline.
    Discovered(Box<Discovery>),
    /// The devices may have changed, so they should be discovered again.
    Hint,
    /// Only what the health monitor knows may have changed.
    Health,
}

impl Scanner {
    /// Keeps one family's part of the inventory current, for as long as the agent runs.
    pub async fn scan(mut self, family: Arc<dyn Family>, mut health: HealthMonitor) -> Result<()> {
        health.load().await?;
        let name = family.name();
        let (sender, mut family_events) = mpsc::unbounded_channel();
        let notify: Notify = Arc::new(move |event| drop(sender.send(event)));
        let mut rescan = self.rescan.subscribe();
        let mut event_files = EventFiles::default();
        // A discovery cannot be cancelled. The next starts only when it has ended, so that hung
        // ones do not pile up.
        let mut running = JoinSet::new();
        let (mut due_at, mut hung_at) = (Instant::now(), None);
        let mut was_left_to_vendor = self.is_left_to_vendor(name);
        loop {
            let suspended = self.suspended_state(family.as_ref());
            if let Some(state) = suspended.clone() {
                // This is repeated on each pass, because a discovery that was still running when
                // the family was suspended may have opened the driver again.
                family.release_driver();
                self.inventory.send_if_modified(|inventory| inventory.set_state(name, state));
            } else if running.is_empty() && due_at <= Instant::now() {
                running.spawn_blocking(self.discovery(family.clone(), notify.clone()));
                (due_at, hung_at) = (self.rounds.next(), Some(Instant::now() + self.deadline));
            }
            let wakeup = tokio::select! {
                // A panic in one family's code costs only that family's devices.
                Some(ended) = running.join_next() => {
                    Wakeup::Discovered(ended.unwrap_or_else(Discovery::failed).into())
                }
                () = sleep_until(hung_at.unwrap_or(due_at)), if hung_at.is_some() => {
                    Operation::Discover.count_failure(FailureReason::Timeout);
                    Wakeup::Discovered(Discovery::hung().into())
                }
                () = sleep_until(due_at), if suspended.is_none() && running.is_empty() => continue,
                Some(event) = family_events.recv() => self.on_family_event(event, &mut health),
                () = health.elected() => health.take_over().await.map(|()| Wakeup::Health)?,
                () = event_files.changed() => Wakeup::Hint,
                changed = rescan.changed() => changed.map(|()| Wakeup::Hint)?,
                changed = self.sources.node.changed() => changed.map(|()| Wakeup::Hint)?,
                changed = self.sources.config.changed() => changed.map(|()| Wakeup::Hint)?,
                changed = self.sources.upgrading.changed() => changed.map(|()| Wakeup::Hint)?,
                changed = self.sources.serving.changed() => {
                    changed?;
                    let is_left = self.is_left_to_vendor(name);
                    if std::mem::replace(&mut was_left_to_vendor, is_left) == is_left {
                        continue;
                    }
                    Wakeup::Hint
                }
                // The holders matter only to whether the family is suspended.
                changed = self.sources.holders.changed() => {
                    changed?;
                    continue;
                }
            };
            let mut discovered = None;
            match wakeup {
                Wakeup::Discovered(mut found) => {
                    hung_at = None;
                    if suspended.is_none() {
                        let (config, node) =
                            (self.sources.config.borrow(), self.sources.node.borrow());
                        config.node.apply(family.as_ref(), &mut found, node.software());
                        health.on_discovery(&mut found, &config);
                        event_files.watch(&found.event_files);
                        discovered = Some(DiscoveryState::Found(found.into()));
                    }
                }
                Wakeup::Hint => due_at = due_at.min(Instant::now() + DEBOUNCE),
                Wakeup::Health => {}
            }
            // Faults are saved before they are published, so that a restart cannot undo what the
            // cluster has been told.
            let family_health = health.commit().await?;
            self.inventory.send_if_modified(|inventory| {
                let has_changed = discovered.is_some_and(|state| inventory.set_state(name, state));
                inventory.set_health(name, family_health) || has_changed
            });
        }
    }

    fn on_family_event(&self, event: Event, health: &mut HealthMonitor) -> Wakeup {
        match event {
            Event::LookAgain => Wakeup::Hint,
            Event::Signal { device, signal } => {
                let is_fatal = health.on_event(&device, signal, &self.sources.config.borrow());
                if is_fatal { Wakeup::Hint } else { Wakeup::Health }
            }
        }
    }

    fn is_left_to_vendor(&self, family: &str) -> bool {
        !self.sources.serving.borrow().stored.is_ours(family)
    }

    /// Returns the family's state if it is off or paused, and `None` if it should be discovered.
    ///
    /// A family that the config turns off is still discovered while any of its devices is held.
    fn suspended_state(&self, family: &dyn Family) -> Option<DiscoveryState> {
        let is_held =
            self.sources.holders.borrow().keys().any(|device| is_of_family(device, family.name()));
        if !is_held && self.sources.config.borrow().families_off.contains(&family.name()) {
            return Some(DiscoveryState::Off);
        }
        if let Some(label) = pause_label(family, &self.sources.node.borrow().labels) {
            return Some(DiscoveryState::Paused(format!("the node label {label}")));
        }
        let is_upgrading = self.sources.upgrading.borrow().contains(family.name());
        is_upgrading.then(|| DiscoveryState::Paused("its vendor's driver upgrade".into()))
    }

    /// Returns one discovery of the family, as a closure that blocks.
    fn discovery(
        &self,
        family: Arc<dyn Family>,
        notify: Notify,
    ) -> impl FnOnce() -> Discovery + use<> {
        let (host, is_left_to_vendor) = (self.rounds.host(), self.is_left_to_vendor(family.name()));
        let config = self.sources.config.borrow().node.clone();
        let (rules, node) = (config.clone(), self.sources.node.borrow());
        let context = Context {
            labels: node.labels.clone(),
            node_ip: node.ip.clone(),
            held: self.sources.holders.borrow().keys().cloned().collect(),
            is_left_to_vendor,
            notify: Some(notify),
            limits_memory: config.limits_memory(),
            has_settled_rdma: match config.serve_rdma {
                ServeRdma::Unset | ServeRdma::OnRequest => false,
                ServeRdma::Never => true,
                ServeRdma::Always => node.rdma_resource().is_none(),
            },
            partitioning: Some(Arc::new(move |whole| config.partitioning(whole))),
            matches_partition_rule: Some(Arc::new(move |whole| rules.has_partition_rule(whole))),
            journal: Some(self.journal.clone()),
            lent: BTreeSet::new(),
        };
        let (loans, config) =
            (Loans::beside(&self.journal), self.sources.config.borrow().node.clone());
        let resets = Resets::beside(&self.journal, host.clone());
        move || {
            let resets = resets.of_family(family.name());
            let mut lent = loans.of_family(&host, family.name());
            // The shared reading of the bus may be from before a device came back.
            let host = if lent.is_empty() { host } else { host.reading_the_bus_once() };
            lent.retain(|loan| loan.stage == Stage::Lent);
            let closed = lent.iter().map(|loan| loan.address).chain(resets.addresses());
            let context = Context { lent: closed.collect(), ..context };
            let set_up_failure = family.set_up_host(&host).err();
            let timer = Timer::start(Operation::Discover);
            let mut found = family.discover(&host, &context);
            timer.stop(found.is_out_of_reach().then_some(FailureReason::Host));
            found.problems.extend(set_up_failure.map(Problem::of_family));
            config.offer_passthrough(&host, family.as_ref(), &lent, &context.held, &mut found);
            resets.apply(&mut found);
            found
        }
    }
}

/// Returns, as `key=value`, a node label that asks the agent to leave this family's driver alone.
/// That is Polydra's pause label, or one with which the vendor's operator pauses its own plugin.
fn pause_label(family: &dyn Family, labels: &Labels) -> Option<String> {
    let polydra_key = format!("{DRIVER}/pause.{}", family.name());
    let is_pause_label = |(key, value): &(&String, &String)| {
        (**key == polydra_key && *value != "false")
            || family.vendor_plugin().is_some_and(|plugin| plugin.is_pause_label(key, value))
    };
    labels.iter().find(is_pause_label).map(|(key, value)| format!("{key}={value}"))
}
