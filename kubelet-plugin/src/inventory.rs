//! What the node has, kept current by one task for each family.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_model::{DRIVER, Device, Discovery, Family, Host, Labels, is_of_family};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::ledger::Record;
use crate::node::NodeFacts;

#[derive(Clone, Debug, PartialEq, Eq)]
enum State {
    /// The first discovery has not ended.
    Undecided,
    /// By this label.
    Paused(String),
    Found(Discovery),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inventory(BTreeMap<&'static str, State>);

impl Inventory {
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.0.values().flat_map(|state| match state {
            State::Found(found) => found.devices.as_slice(),
            State::Undecided | State::Paused(_) => &[],
        })
    }

    pub fn undecided(&self) -> Vec<&'static str> {
        self.0
            .iter()
            .filter(|(_, state)| **state == State::Undecided)
            .map(|(family, _)| *family)
            .collect()
    }

    /// Whether it is too early to say if the claim's devices exist.
    pub fn is_undecided_on(&self, record: &Record) -> bool {
        self.undecided()
            .iter()
            .any(|family| record.grants.iter().any(|grant| is_of_family(&grant.device, family)))
    }

    /// The device and its family, or why it cannot be had.
    pub fn usable(&self, name: &str) -> Result<(&'static str, &Device), String> {
        let gone = "it is no longer on this node";
        let (family, state) =
            self.0.iter().find(|(family, _)| is_of_family(name, family)).ok_or(gone)?;
        let found = match state {
            State::Undecided => {
                return Err(format!("discovery of {family} devices has not finished"));
            }
            State::Paused(label) => {
                return Err(format!("{family} devices are paused by the node label {label}"));
            }
            State::Found(found) => found,
        };
        match found.devices.iter().find(|device| device.name == name) {
            Some(device) => device.fault.clone().map_or(Ok((*family, device)), Err),
            None => {
                let own =
                    found.problems.iter().find(|problem| problem.device.as_deref() == Some(name));
                let cause =
                    own.or_else(|| found.problems.iter().find(|problem| problem.device.is_none()));
                Err(cause.map_or_else(
                    || gone.into(),
                    |problem| format!("discovery no longer finds it: {}", problem.message),
                ))
            }
        }
    }
}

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
        let inventory =
            Inventory(families.iter().map(|family| (family.name(), State::Undecided)).collect());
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
            let changed = inventory.0.get(family) != Some(&state);
            if changed {
                log(family, &state);
                inventory.0.insert(family, state);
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
