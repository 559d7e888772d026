//! Everything that the agent knows of its node, for the tasks that tell others.

use anyhow::Result;
use tokio::sync::watch;

use crate::config::Config;
use crate::inventory::Inventory;
use crate::ledger::Holders;
use crate::node::NodeFacts;

#[derive(Clone)]
pub struct Sources {
    pub node: watch::Receiver<NodeFacts>,
    pub config: watch::Receiver<Config>,
    pub inventory: watch::Receiver<Inventory>,
    pub holders: watch::Receiver<Holders>,
}

impl Sources {
    pub async fn changed(&mut self) -> Result<()> {
        Ok(tokio::select! {
            changed = self.node.changed() => changed,
            changed = self.config.changed() => changed,
            changed = self.inventory.changed() => changed,
            changed = self.holders.changed() => changed,
        }?)
    }

    /// Once every family has been looked for, so that a restart tells of no change.
    pub async fn decided(&mut self) -> Result<()> {
        self.inventory.wait_for(|inventory| inventory.undecided().is_empty()).await?;
        Ok(())
    }

    /// An exclusion takes effect when the device is released.
    pub fn offers(&self, device: &polydra_model::Device) -> bool {
        !self.config.borrow().excludes(device) || self.is_taken(&device.name)
    }

    pub fn is_taken(&self, device: &str) -> bool {
        self.holders.borrow().get(device).into_iter().flatten().any(|holder| !holder.admin_access)
    }
}
