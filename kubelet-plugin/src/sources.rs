//! Everything that the agent knows of its node, for the tasks that tell others.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

use crate::config::Config;
use crate::inventory::Inventory;
use crate::ledger::{Holders, Kind};
use crate::node::NodeFacts;
use crate::serving::Serving;

const DECISION_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Sources {
    pub node: watch::Receiver<NodeFacts>,
    pub config: watch::Receiver<Config>,
    pub inventory: watch::Receiver<Inventory>,
    pub holders: watch::Receiver<Holders>,
    pub serving: watch::Receiver<Serving>,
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
        self.serving.borrow().needs_dra()
            || self.holders.borrow().values().flatten().any(|own| Kind::of(&own.uid) == Kind::Claim)
    }

    /// Admin access holds nothing.
    pub fn is_held_by(&self, device: &str, counts: impl Fn(Kind) -> bool) -> bool {
        let holders = self.holders.borrow();
        holders
            .get(device)
            .into_iter()
            .flatten()
            .any(|own| !own.admin_access && counts(Kind::of(&own.uid)))
    }
}
