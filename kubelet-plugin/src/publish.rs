//! Decides what the node offers, and publishes it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_model::Device;
use polydra_slices::{Controller, Offer, ResourceApi, Role};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::checks::{Check, Checks};
use crate::ledger::Kind;
use crate::node::send_if_different;
use crate::sources::Sources;

/// Most families are found well within this, which saves a write for each.
const GATHER: Duration = Duration::from_secs(1);

fn offer(sources: &Sources) -> Offer {
    let inventory = sources.inventory.borrow();
    let serving = sources.serving.borrow();
    let is_offered = |device: &&Device| {
        serving.is_published(&device.name)
            && sources.offers(device)
            && !sources.is_held_by(&device.name, |kind| kind != Kind::Claim)
    };
    let devices: Vec<_> = inventory.devices().filter(is_offered).cloned().collect();
    let mut undecided = inventory.undecided();
    undecided.extend(
        inventory.families_with_devices().iter().filter(|family| serving.role(family).is_none()),
    );
    let unhealthy = devices
        .iter()
        .filter_map(|device| Some((device.name.clone(), inventory.health(&device.name).reason?)));
    Offer {
        owner: sources.node.borrow().owner.clone(),
        unhealthy: unhealthy.collect(),
        devices,
        families: inventory.families(),
        undecided,
        unseen: inventory.unseen(),
    }
}

pub async fn run(api: ResourceApi, mut sources: Sources, checks: Arc<Checks>) -> Result<()> {
    let (sender, offers) = watch::channel(offer(&sources));
    let (decides, has_decided) = watch::channel(false);
    let keep_offering = async {
        loop {
            send_if_different(&sender, offer(&sources));
            send_if_different(&decides, !sources.serving.borrow().is_provisional);
            sources.changed().await?;
        }
    };
    tokio::select! {
        ended = keep_offering => ended,
        ended = publish(api, offers, has_decided, checks) => ended,
    }
}

/// Only the leader ever decides what it serves, and until then its offer is a guess.
async fn publish(
    api: ResourceApi,
    mut offers: watch::Receiver<Offer>,
    mut has_decided: watch::Receiver<bool>,
    checks: Arc<Checks>,
) -> Result<()> {
    drop(timeout(GATHER, offers.wait_for(|offer| offer.undecided.is_empty())).await);

    let mut controller = Controller::new(api);
    let report = |outcome| checks.set(Check::Slices, outcome);
    let unserved =
        "the cluster has stopped serving this version of resource.k8s.io; restarting picks another";
    tokio::select! {
        biased;
        _ = async { has_decided.wait_for(|has| *has).await.is_ok() } => {}
        ended = controller.run(offers.clone(), Role::Standby, report) => return ended.context(unserved),
    }
    controller.run(offers, Role::Publisher, report).await.context(unserved)
}
