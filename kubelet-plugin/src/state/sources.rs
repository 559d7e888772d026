//! Everything that the agent knows of its node, for the tasks that tell others.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use polydra_api::node_status::Holder;
use polydra_model::{is_within, physical_name};
use tokio::sync::watch;

use crate::state::config::Config;
use crate::state::inventory::Inventory;
use crate::state::node::NodeFacts;
use crate::state::serving::Serving;
use polydra_ledger::{HolderKind, Holders};

const DECISION_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Sources {
    pub node: watch::Receiver<NodeFacts>,
    pub config: watch::Receiver<Config>,
    pub inventory: watch::Receiver<Inventory>,
    pub holders: watch::Receiver<Holders>,
    /// Whether the ledger has a record of any claim, even of one that has lost its devices.
    pub has_claims: watch::Receiver<bool>,
    pub serving: watch::Receiver<Serving>,
    /// The families whose vendor's operator is replacing their kernel driver.
    pub upgrading: watch::Receiver<BTreeSet<&'static str>>,
}

impl Sources {
    pub async fn changed(&mut self) -> Result<()> {
        Ok(tokio::select! {
            changed = self.node.changed() => changed,
            changed = self.config.changed() => changed,
            changed = self.inventory.changed() => changed,
            changed = self.holders.changed() => changed,
            changed = self.serving.changed() => changed,
        }?)
    }

    /// Once every family has been looked for, so that a restart tells of no change.
    pub async fn decided(&mut self) -> Result<()> {
        self.inventory.wait_for(|inventory| inventory.undecided().is_empty()).await?;
        let found: Vec<_> = self.inventory.borrow().families_with_devices();
        let is_decided = |serving: &Serving| {
            let has_status = |name: &&str| serving.families.iter().any(|own| own.name == *name);
            !serving.is_provisional
                && (found.iter().all(has_status) || !serving.problems.is_empty())
        };
        // Devices may have gone again before they were decided on.
        drop(tokio::time::timeout(DECISION_DEADLINE, self.serving.wait_for(is_decided)).await);
        Ok(())
    }

    /// An exclusion takes effect when the device is released.
    pub fn offers(&self, device: &polydra_model::Device) -> bool {
        !self.config.borrow().excludes(device) || self.is_held_by(&device.name, |_| true)
    }

    /// A claim must be unprepared whatever has become of its devices.
    pub fn needs_dra(&self) -> bool {
        self.serving.borrow().needs_dra() || *self.has_claims.borrow()
    }

    /// It or any of its parts. Admin access holds nothing.
    pub fn is_held_by(&self, device: &str, counts: impl Fn(HolderKind) -> bool) -> bool {
        let holders = self.holders.borrow();
        let within = holders.iter().filter(|(name, _)| is_within(name, device));
        within
            .flat_map(|(_, own)| own)
            .any(|own| !own.admin_access && counts(HolderKind::of(&own.uid)))
    }

    /// Whether its hardware is free and about to be split anew, so that nobody may be given it.
    pub fn awaits_layout(&self, device: &str) -> bool {
        let whole = physical_name(device);
        let is_due = self.inventory.borrow().layouts_due().any(|(name, _)| name == whole);
        is_due && !self.is_held_by(whole, |_| true)
    }

    /// By device, with the holders of a part on demand under its whole device.
    pub fn holders_by_device(&self) -> Holders {
        let (holders, inventory) = (self.holders.borrow().clone(), self.inventory.borrow().clone());
        let mut all = Holders::new();
        for (name, own) in holders {
            let (device, part) = if inventory.is_on_demand(&name) {
                (physical_name(&name), &*name)
            } else {
                (&*name, "")
            };
            let own = own.into_iter().map(|holder| Holder { part: part.into(), ..holder });
            all.entry(device.into()).or_default().extend(own);
        }
        all
    }
}
