//! Connects one family's [`Tracker`] to the clock, the disk, events and metrics.

use std::time::{Duration, Instant};

use anyhow::Result;
use polydra_families::Settings;
use polydra_model::{Discovery, NOT_CLEARED, Signal, describe};
use tokio::task::spawn_blocking;

use super::store::{Store, StoreError};
use super::tracker::Tracker;
use crate::state::config::Config;
use crate::state::events::{Event, Events};
use crate::state::health::FamilyHealth;
use crate::state::leader::Leader;
use crate::state::signals;

/// Follows the health of one family's devices.
pub struct HealthMonitor {
    tracker: Tracker,
    store: Store,
    leader: Leader,
    events: Events,
    /// Whether [`Self::take_over`] has run. Until then another agent may be writing the store.
    owns_store: bool,
    /// The faults as they were last saved, as JSON.
    saved: Option<Vec<u8>>,
    /// The last failure of the store, until a save succeeds.
    problem: Option<String>,
    /// The families' settings at the last discovery.
    settings: Settings,
}

impl HealthMonitor {
    /// Call [`Self::load`] before the first discovery.
    pub fn new(recovery_delay: Duration, store: Store, leader: Leader, events: Events) -> Self {
        Self {
            tracker: Tracker::new(recovery_delay),
            store,
            leader,
            events,
            owns_store: false,
            saved: None,
            problem: None,
            settings: Settings::default(),
        }
    }

    /// Adds the faults that an earlier agent saved. An unusable file is reported, and is no error.
    pub async fn load(&mut self) -> Result<()> {
        let store = self.store.clone();
        match spawn_blocking(move || store.load()).await? {
            Ok(records) => self.tracker.inherit(records),
            Err(error) => self.report(&error),
        }
        Ok(())
    }

    /// Waits until this agent is the leader and must call [`Self::take_over`]. After that call, it
    /// waits for ever. It is safe to cancel.
    pub async fn elected(&self) {
        if self.owns_store {
            std::future::pending().await
        }
        self.leader.elected().await;
    }

    /// Starts saving faults. It first loads them again, since the old leader may have added some.
    pub async fn take_over(&mut self) -> Result<()> {
        self.owns_store = true;
        self.load().await
    }

    /// Handles a signal that the driver reports only once. Returns whether it is fatal.
    pub fn on_event(&mut self, device: &str, signal: Signal, config: &Config) -> bool {
        signals::count_event(device, &signal.code);
        self.tracker.on_event(device, signal, &config.node, Instant::now())
    }

    /// Handles the result of a discovery. This clears the devices' vitals, because their counters
    /// would make every discovery differ from the last. Only [`NOT_CLEARED`] stays, since a claim's
    /// toleration must not cover it.
    pub fn on_discovery(&mut self, found: &mut Discovery, config: &Config) {
        // New settings may hide devices on purpose, and those have not vanished.
        if self.settings != config.node.settings {
            self.settings = config.node.settings.clone();
            self.tracker.forget_seen_devices();
        }
        signals::count_vitals(found);
        self.tracker.on_discovery(found, &config.node, Instant::now());
        for device in &mut found.devices {
            let mut signals = std::mem::take(&mut device.vitals).signals;
            signals.retain(|signal| signal.code == NOT_CLEARED);
            device.vitals.signals = signals;
        }
    }

    /// Saves the faults if they have changed, sends the pending events, and returns the health.
    pub async fn commit(&mut self) -> Result<FamilyHealth> {
        let current = serde_json::to_vec(self.tracker.records()).ok();
        if self.owns_store && current != self.saved {
            let (store, records) = (self.store.clone(), self.tracker.records().clone());
            match spawn_blocking(move || store.save(&records)).await? {
                Ok(()) => (self.saved, self.problem) = (current, None),
                Err(error) => self.report(&error),
            }
        }
        self.tracker.take_events().into_iter().for_each(|event| self.events.send(event));
        Ok(FamilyHealth {
            unhealthy: self.tracker.unhealthy(),
            vanished: self.tracker.vanished().clone(),
            persisting: self.tracker.persisting(),
            problem: self.problem.clone(),
        })
    }

    /// Records a failure of the store, and sends an event unless it repeats the last failure.
    fn report(&mut self, error: &StoreError) {
        let problem = describe(error);
        if self.problem.as_ref() != Some(&problem) {
            self.events.send(Event::warning("HealthRecordFailed", problem.clone()));
        }
        self.problem = Some(problem);
    }
}
