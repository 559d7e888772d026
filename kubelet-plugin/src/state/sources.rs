//! The channels of the values that most tasks read, and the questions that combine several.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use polydra_api::node_status::{Holder, Repair};
use polydra_ledger::{HolderKind, Holders};
use polydra_model::physical_name;
use tokio::sync::watch;

use crate::state::availability::{self, Availability};
use crate::state::config::Config;
use crate::state::inventory::Inventory;
use crate::state::node::NodeFacts;
use crate::state::serving::Serving;

const DECISION_TIMEOUT: Duration = Duration::from_secs(15);

/// What the agent knows of its node. Each clone keeps track of which changes it has seen.
#[derive(Clone)]
pub struct Sources {
    pub node: watch::Receiver<NodeFacts>,
    pub config: watch::Receiver<Config>,
    pub inventory: watch::Receiver<Inventory>,
    /// Each device's holders, as the ledger has them.
    pub holders: watch::Receiver<Holders>,
    /// Whether the ledger has a record of any claim, even of one that has lost its devices.
    pub has_claims: watch::Receiver<bool>,
    pub serving: watch::Receiver<Serving>,
    /// The families whose vendor's operator is replacing their kernel driver.
    pub upgrading: watch::Receiver<BTreeSet<&'static str>>,
    /// What each whole device needs in order to work again, and how its reset has gone.
    pub repairs: watch::Receiver<BTreeMap<String, Repair>>,
}

impl Sources {
    /// Waits until the Node, the config, the inventory, the holders or the serving state changes.
    /// It fails only if a producer has ended.
    pub async fn changed(&mut self) -> Result<()> {
        Ok(tokio::select! {
            changed = self.node.changed() => changed,
            changed = self.config.changed() => changed,
            changed = self.inventory.changed() => changed,
            changed = self.holders.changed() => changed,
            changed = self.serving.changed() => changed,
        }?)
    }

    /// Waits until every family has been discovered, and it is decided who serves each. A task that
    /// reports only after this does not report a restart of the agent as a change.
    pub async fn decided(&mut self) -> Result<()> {
        self.inventory.wait_for(|inventory| inventory.undecided().is_empty()).await?;
        let found: Vec<_> = self.inventory.borrow().families_with_devices();
        let is_decided = |serving: &Serving| {
            let has_status =
                |name: &&str| serving.families.iter().any(|family| family.name == *name);
            !serving.is_provisional
                && (found.iter().all(has_status) || !serving.problems.is_empty())
        };
        // A family whose devices vanish before the decision never gets a status.
        drop(tokio::time::timeout(DECISION_TIMEOUT, self.serving.wait_for(is_decided)).await);
        Ok(())
    }

    /// Whether the config lets the device be offered. An exclusion of a held device takes effect
    /// only when the device is released.
    pub fn offers(&self, device: &polydra_model::Device) -> bool {
        availability::offers(&self.config.borrow(), &self.holders.borrow(), device)
    }

    /// Whether the agent must serve DRA. It must while it has any claim, because the kubelet has to
    /// unprepare a claim whatever has become of its devices.
    pub fn needs_dra(&self) -> bool {
        self.serving.borrow().needs_dra() || *self.has_claims.borrow()
    }

    /// Whether the device, or any partition of it, has a holder of a kind that `counts`. A claim
    /// with admin access holds nothing.
    pub fn is_held_by(&self, device: &str, counts: impl Fn(HolderKind) -> bool) -> bool {
        availability::is_held_by(&self.holders.borrow(), device, counts)
    }

    /// Whether the device's hardware is free and about to be repartitioned, so that it must not be
    /// given to anyone.
    pub fn awaits_layout(&self, device: &str) -> bool {
        availability::awaits_layout(&self.inventory.borrow(), &self.holders.borrow(), device)
    }

    /// Returns a copy of the present config, inventory and holders.
    pub fn availability(&self) -> Availability {
        let (config, inventory) = (self.config.borrow().clone(), self.inventory.borrow().clone());
        let cordons = self.node.borrow().cordons.clone();
        Availability { config, inventory, holders: self.holders.borrow().clone(), cordons }
    }

    /// Returns the holders by listed device. The holder of an on-demand partition appears under the
    /// whole device, with the partition in [`Holder::part`].
    pub fn holders_by_device(&self) -> Holders {
        let (holders, inventory) = (self.holders.borrow().clone(), self.inventory.borrow().clone());
        let mut by_device = Holders::new();
        for (name, holders) in holders {
            let (device, part) = if inventory.is_on_demand(&name) {
                (physical_name(&name), &*name)
            } else {
                (&*name, "")
            };
            let holders = holders.into_iter().map(|holder| Holder { part: part.into(), ..holder });
            by_device.entry(device.into()).or_default().extend(holders);
        }
        by_device
    }
}
