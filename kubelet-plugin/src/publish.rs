//! Decides what the node offers, and publishes it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use polydra_slices::{Controller, Offer, ResourceApi, Role};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::checks::{Check, Checks};

use crate::lead::Lead;
use crate::node::send_if_different;
use crate::sources::Sources;

/// Most families are found well within this, which saves a write for each.
const GATHER: Duration = Duration::from_secs(1);

/// The offer from now on, and the task that keeps it current.
pub fn offers(mut sources: Sources) -> (watch::Receiver<Offer>, impl Future<Output = Result<()>>) {
    let (sender, receiver) = watch::channel(offer(&sources));
    let task = async move {
        loop {
            sources.changed().await?;
            send_if_different(&sender, offer(&sources));
        }
    };
    (receiver, task)
}

fn offer(sources: &Sources) -> Offer {
    let inventory = sources.inventory.borrow();
    let devices: Vec<_> =
        inventory.devices().filter(|device| sources.offers(device)).cloned().collect();
    let unhealthy = devices
        .iter()
        .filter_map(|device| Some((device.name.clone(), inventory.health(&device.name).reason?)));
    Offer {
        owner: sources.node.borrow().owner.clone(),
        unhealthy: unhealthy.collect(),
        devices,
        families: inventory.families(),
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
