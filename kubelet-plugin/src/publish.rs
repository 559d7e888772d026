//! Decides what the node offers, and which of two live instances publishes it.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_api::ConfigFile;
use polydra_slices::{Controller, Offer, ResourceApi, Role};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::checks::{Check, Checks};
use crate::inventory::Inventory;
use crate::node::{NodeFacts, send_if_different};

/// Most families are found well within this, which saves a write for each.
const GATHER: Duration = Duration::from_secs(1);
const LOCK_POLL: Duration = Duration::from_millis(250);

/// The offer from now on, and the task that keeps it current.
pub fn offers(
    config: Arc<ConfigFile>,
    mut node: watch::Receiver<NodeFacts>,
    mut inventory: watch::Receiver<Inventory>,
) -> (watch::Receiver<Offer>, impl Future<Output = Result<()>>) {
    let (sender, receiver) = watch::channel(offer(&config, &node.borrow(), &inventory.borrow()));
    let task = async move {
        loop {
            tokio::select! {
                changed = node.changed() => changed?,
                changed = inventory.changed() => changed?,
            }
            send_if_different(&sender, offer(&config, &node.borrow(), &inventory.borrow()));
        }
    };
    (receiver, task)
}

fn offer(config: &ConfigFile, node: &NodeFacts, inventory: &Inventory) -> Offer {
    let config = config.for_node(&node.labels);
    let devices =
        inventory.devices().filter(|device| device.fault.is_none() && !config.excludes(device));
    Offer {
        owner: node.owner.clone(),
        devices: devices.cloned().collect(),
        undecided: inventory.undecided(),
    }
}

/// Two versions that both published would overwrite each other for as long as both ran.
pub async fn run(
    api: ResourceApi,
    mut offers: watch::Receiver<Offer>,
    plugin_dir: PathBuf,
    checks: Arc<Checks>,
) -> Result<()> {
    let path = plugin_dir.join("publish.lock");
    let cannot_lock = || format!("cannot lock {}", path.display());
    let lock = File::create(&path).with_context(cannot_lock)?;
    let acquire = async {
        loop {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => sleep(LOCK_POLL).await,
                outcome => return outcome.with_context(cannot_lock),
            }
        }
    };
    drop(timeout(GATHER, offers.wait_for(|offer| offer.undecided.is_empty())).await);

    let mut controller = Controller::new(api);
    let report = |outcome| checks.set(Check::Slices, outcome);
    let unserved =
        "the cluster has stopped serving this version of resource.k8s.io; restarting picks another";
    tokio::select! {
        biased;
        acquired = acquire => acquired?,
        ended = controller.run(offers.clone(), Role::Standby, report) => return ended.context(unserved),
    }
    controller.run(offers, Role::Publisher, report).await.context(unserved)
}
