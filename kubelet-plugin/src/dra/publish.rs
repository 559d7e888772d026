//! Decides which devices the node offers through DRA, and publishes them as ResourceSlices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_model::{Device, Reason, Share, physical_name};
use polydra_slices::{Offer, Publisher, Role};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::state::checks::{Check, Checks};
use crate::state::inventory::{Inventory, ProblemSource};
use crate::state::kubelet_gate::KubeletGate;
use crate::state::send_if_different;
use crate::state::sources::Sources;
use polydra_ledger::HolderKind;

/// The first write waits this long for discovery. Most families are found well within it, which
/// saves a write for each.
const DISCOVERY_WAIT: Duration = Duration::from_secs(1);

fn offer(sources: &Sources) -> Offer {
    let (inventory, serving) =
        (sources.inventory.borrow().clone(), sources.serving.borrow().clone());
    let is_offered = |device: &&Device| {
        serving.is_published(&device.name)
            && sources.offers(device)
            && !sources.awaits_layout(&device.name)
            && !sources.is_held_by(&device.name, |kind| kind != HolderKind::Claim)
    };
    let devices: Vec<_> = inventory.devices().filter(is_offered).cloned().collect();
    let is_held = |part: &&Device| sources.is_held_by(&part.name, |_| true);
    let split = inventory.on_demand().filter(is_held).map(|part| physical_name(&part.name).into());
    let on_demand = parts_on_demand(sources, &inventory, &devices);
    let mut undecided = inventory.undecided();
    undecided.extend(
        inventory.families_with_devices().iter().filter(|family| serving.role(family).is_none()),
    );
    let unhealthy = devices
        .iter()
        .chain(&on_demand)
        .filter_map(|device| Some((device.name.clone(), inventory.health(&device.name).reason?)));
    let withheld = (on_demand.iter())
        .filter(|part| inventory.is_withheld(physical_name(&part.name)) && !is_held(part))
        .map(|part| (part.name.clone(), Reason::Unusable));
    let node = sources.node.borrow().clone();
    let names = devices.iter().chain(&on_demand).map(|device| &device.name);
    Offer {
        cordoned: names.filter(|name| node.cordons.of(name).is_some()).cloned().collect(),
        owner: node.owner,
        offers_extended_resources: node.extended_resource_gate == KubeletGate::On
            && !serving.is_leaving_dra,
        unhealthy: withheld.chain(unhealthy).collect(),
        held: held_shares(sources, &devices),
        split: split.collect(),
        devices,
        on_demand,
        families: inventory.families(),
        undecided,
        unseen: inventory.unseen(),
    }
}

/// The partitions that can be made on demand. An excluded one stays for as long as it is held, or
/// the scheduler would not count the slots that it takes.
fn parts_on_demand(sources: &Sources, inventory: &Inventory, offered: &[Device]) -> Vec<Device> {
    let config = sources.config.borrow().clone();
    let is_offered = |part: &&Device| {
        offered.iter().find(|whole| whole.name == physical_name(&part.name)).is_some_and(|whole| {
            !(config.excludes(whole) || config.excludes(part))
                || sources.is_held_by(&part.name, |_| true)
        })
    };
    inventory.on_demand().filter(is_offered).cloned().collect()
}

/// What the holders have of each offered device, where `None` is all of it. Holders that cannot
/// affect what is published are left out, so that an ordinary prepare does not change the offer.
/// Each change of the offer costs a pass of the publisher, which delays the next prepare.
fn held_shares(sources: &Sources, offered: &[Device]) -> BTreeMap<String, Vec<Option<Share>>> {
    let holders = sources.holders.borrow();
    let of_device = |device: &Device| {
        let holders = holders.get(&device.name)?.iter().filter(|holder| !holder.admin_access);
        let shares: Vec<_> = holders.map(|holder| holder.share.clone()).collect();
        let shares = polydra_slices::shares_that_matter(device, shares);
        (!shares.is_empty()).then(|| (device.name.clone(), shares))
    };
    offered.iter().filter_map(of_device).collect()
}

/// Keeps the node's ResourceSlices current, and reports the devices that cannot be published among
/// the inventory's problems.
pub async fn run(
    publisher: Publisher,
    mut sources: Sources,
    inventory: watch::Sender<Inventory>,
    checks: Arc<Checks>,
) -> Result<()> {
    // The first offer waits for the kubelet's gate, so that a restart of the agent does not
    // withdraw the extended resources for a moment.
    sources.node.wait_for(|node| node.extended_resource_gate != KubeletGate::NotAsked).await?;
    let mut problems = publisher.problems();
    let (sender, offers) = watch::channel(offer(&sources));
    let (decision, has_decided) = watch::channel(false);
    let keep_offering = async {
        loop {
            send_if_different(&sender, offer(&sources));
            send_if_different(&decision, !sources.serving.borrow().is_provisional);
            inventory.send_if_modified(|inventory| {
                inventory.set_problems(ProblemSource::Slices, &problems.borrow())
            });
            tokio::select! {
                changed = sources.changed() => changed?,
                changed = problems.changed() => changed?,
            }
        }
    };
    tokio::select! {
        ended = keep_offering => ended,
        ended = publish(publisher, offers, has_decided, checks) => ended,
    }
}

/// Stays on standby, and writes nothing, until this agent has decided which API serves each device.
/// Only the leader ever decides that, and until then the offer is a guess.
async fn publish(
    mut publisher: Publisher,
    mut offers: watch::Receiver<Offer>,
    mut has_decided: watch::Receiver<bool>,
    checks: Arc<Checks>,
) -> Result<()> {
    drop(timeout(DISCOVERY_WAIT, offers.wait_for(|offer| offer.undecided.is_empty())).await);

    let report = |outcome| checks.set(Check::Slices, outcome);
    let unserved =
        "the cluster has stopped serving this version of resource.k8s.io; restarting picks another";
    tokio::select! {
        biased;
        _ = async { has_decided.wait_for(|has_decided| *has_decided).await.is_ok() } => {}
        ended = publisher.run(offers.clone(), Role::Standby, report) => {
            return ended.context(unserved);
        }
    }
    publisher.run(offers, Role::Leader, report).await.context(unserved)
}
