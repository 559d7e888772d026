//! Device health: the [`Tracker`] decides, and the [`Judge`] stores and announces what it does.

mod store;
#[cfg(test)]
mod tests;
mod tracker;

use std::time::{Duration, Instant};

use polydra_model::{Discovery, Signal, describe};
use tokio::task::spawn_blocking;

use crate::state::config::Config;
use crate::state::events::Events;
use crate::state::health::FamilyHealth;
use crate::state::leader::Leader;
use crate::state::signals;
use store::Records;
pub use store::Store;
use tracker::Tracker;

pub struct Judge {
    tracker: Tracker,
    store: Store,
    leader: Leader,
    events: Events,
    leads: bool,
    saved: Option<Vec<u8>>,
    problem: Option<String>,
    settings: polydra_families::Settings,
}

impl Judge {
    pub fn new(delay: Duration, store: Store, leader: Leader, events: Events) -> Self {
        let (tracker, settings) = (Tracker::new(delay), Default::default());
        let mut judge = Self {
            tracker,
            store,
            leader,
            events,
            leads: false,
            saved: None,
            problem: None,
            settings,
        };
        judge.inherit();
        judge
    }

    /// Ends once, when this instance gains the lead. The last leader may have had events since.
    pub async fn takes_over(&mut self) {
        if self.leads {
            return std::future::pending().await;
        }
        self.leader.elected().await;
        self.leads = true;
        self.inherit();
    }

    /// Returns whether the signal was fatal.
    pub fn on_event(&mut self, device: &str, signal: Signal, config: &Config) -> bool {
        signals::count_event(device, &signal.code);
        self.tracker.on_event(device, signal, &config.node, Instant::now())
    }

    /// Takes the vitals out, since their counters would make every discovery a change.
    pub fn on_discovery(&mut self, found: &mut Discovery, config: &Config) {
        if self.settings != config.node.settings {
            self.settings = config.node.settings.clone();
            self.tracker.excuse_absences();
        }
        signals::count_vitals(found);
        self.tracker.on_discovery(found, &config.node, Instant::now());
        found.devices.iter_mut().for_each(|device| device.vitals = Default::default());
    }

    pub async fn conclude(&mut self) -> FamilyHealth {
        let current = serde_json::to_vec(self.tracker.records()).ok();
        if self.leads && current != self.saved {
            let (store, records): (_, Records) =
                (self.store.clone(), self.tracker.records().clone());
            let outcome = spawn_blocking(move || store.save(&records)).await;
            match outcome.map_err(Into::into).and_then(|saved| saved) {
                Ok(()) => (self.saved, self.problem) = (current, None),
                Err(error) => self.complain(&error),
            }
        }
        self.tracker.take_events().into_iter().for_each(|event| self.events.send(event));
        FamilyHealth {
            unhealthy: self.tracker.verdicts(),
            vanished: self.tracker.vanished().clone(),
            problem: self.problem.clone(),
        }
    }

    fn inherit(&mut self) {
        match self.store.load() {
            Ok(records) => self.tracker.inherit(records),
            Err(error) => self.complain(&error),
        }
    }

    fn complain(&mut self, error: &anyhow::Error) {
        let problem = describe(error.as_ref());
        if self.problem.as_ref() != Some(&problem) {
            self.events
                .send(crate::state::events::Event::warning("HealthRecordFailed", problem.clone()));
        }
        self.problem = Some(problem);
    }
}
