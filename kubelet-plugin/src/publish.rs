//! Decides what the node offers, and publishes it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_api::ConfigFile;
use polydra_slices::{Controller, Offer, ResourceApi, Role};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::checks::{Check, Checks};
use crate::inventory::Inventory;
use crate::lead::Lead;
use crate::node::{NodeFacts, send_if_different};

/// Most families are found well within this, which saves a write for each.
const GATHER: Duration = Duration::from_secs(1);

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
        unseen: inventory.unseen(),
    }
}

pub async fn run(
    api: ResourceApi,
    mut offers: watch::Receiver<Offer>,
    lead: Lead,
    checks: Arc<Checks>,
) -> Result<()> {
    drop(timeout(GATHER, offers.wait_for(|offer| offer.undecided.is_empty())).await);

    let mut controller = Controller::new(api);
    let report = |outcome| checks.set(Check::Slices, outcome);
    let unserved =
        "the cluster has stopped serving this version of resource.k8s.io; restarting picks another";
    tokio::select! {
        biased;
        () = lead.gained() => {}
        ended = controller.run(offers.clone(), Role::Standby, report) => return ended.context(unserved),
    }
    controller.run(offers, Role::Publisher, report).await.context(unserved)
}
