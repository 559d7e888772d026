//! Keeps the inventory current, with one task for each family.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_model::{DRIVER, Discovery, Family, Host, Labels};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Inventory, State};
use crate::node::NodeFacts;

#[derive(Clone)]
pub struct Scanner {
    inventory: watch::Sender<Inventory>,
    host: Host,
    interval: Duration,
    deadline: Duration,
}

impl Scanner {
    pub fn new(
        families: &[Arc<dyn Family>],
        host: Host,
        interval: Duration,
        deadline: Duration,
    ) -> Self {
        let families = families.iter().map(|family| (family.name(), State::Undecided)).collect();
        let inventory = Inventory { families, last_seen: BTreeMap::new() };
        Self { inventory: watch::Sender::new(inventory), host, interval, deadline }
    }

    pub fn inventory(&self) -> watch::Receiver<Inventory> {
        self.inventory.subscribe()
    }

    pub async fn scan(
        self,
        family: Arc<dyn Family>,
        mut node: watch::Receiver<NodeFacts>,
    ) -> Result<()> {
        let name = family.name();
        let pause = |node: &NodeFacts| pause_label(family.as_ref(), &node.labels);
        // A discovery cannot be cancelled. Each is seen out, so that hung ones never pile up.
        let mut running = JoinSet::new();
        loop {
            let label = pause(&node.borrow_and_update());
            if let Some(label) = label {
                family.let_go();
                self.set(name, State::Paused(label));
                tokio::select! {
                    changed = node.changed() => changed?,
                    // It may have taken hold of the driver again.
                    Some(_) = running.join_next() => {}
                }
                continue;
            }
            if running.is_empty() {
                let (family, host) = (family.clone(), self.host.clone());
                running.spawn_blocking(move || family.discover(&host));
            }
            let round = async {
                let found = match timeout(self.deadline, running.join_next()).await {
                    Ok(Some(found)) => found.unwrap_or_else(Discovery::failed),
                    Ok(None) | Err(_) => Discovery::hung(),
                };
                self.set(name, State::Found(found));
                sleep(self.interval).await;
            };
            tokio::select! {
                () = round => {}
                paused = node.wait_for(|node| pause(node).is_some()) => drop(paused?),
            }
        }
    }

    fn set(&self, family: &'static str, state: State) {
        self.inventory.send_if_modified(|inventory| {
            let changed = inventory.families.get(family) != Some(&state);
            if changed {
                log(family, &state);
                if let State::Found(found) = &state
                    && !found.devices.is_empty()
                {
                    inventory.last_seen.insert(family, found.clone());
                }
                inventory.families.insert(family, state);
            }
            changed
        });
    }
}

fn log(family: &str, state: &State) {
    match state {
        State::Undecided => {}
        State::Paused(label) => tracing::info!(family, label, "paused"),
        State::Found(found) => {
            tracing::info!(family, devices = found.devices.len(), "discovered");
            found.problems.iter().for_each(|problem| tracing::warn!(family, "{problem}"));
        }
    }
}

/// The label that asks us to leave this family alone, as `key=value`.
fn pause_label(family: &dyn Family, labels: &Labels) -> Option<String> {
    let ours = format!("{DRIVER}/pause.{}", family.name());
    let pauses = |(key, value): &(&String, &String)| {
        (**key == ours && *value != "false") || family.is_pause_label(key, value)
    };
    labels.iter().find(pauses).map(|(key, value)| format!("{key}={value}"))
}
