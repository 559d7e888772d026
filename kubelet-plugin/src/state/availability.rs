//! Whether a device can be given out, by the config, the inventory and the ledger.

use polydra_api::node_status::Holder;
use polydra_ledger::{HolderKind, Holders};
use polydra_model::{Device, is_within, physical_name};

use super::config::Config;
use super::inventory::Inventory;
use super::node::Cordons;

/// A copy of the values that say whether a device can be given out, for code that must be pure.
#[derive(Clone, Debug)]
pub struct Availability {
    pub config: Config,
    pub inventory: Inventory,
    pub holders: Holders,
    pub cordons: Cordons,
}

impl Availability {
    /// See [`offers`].
    pub fn offers(&self, device: &Device) -> bool {
        offers(&self.config, &self.holders, device)
    }

    /// See [`awaits_layout`].
    pub fn awaits_layout(&self, device: &str) -> bool {
        awaits_layout(&self.inventory, &self.holders, device)
    }

    /// Returns whether a prepared claim holds the device or one of its partitions.
    pub fn is_held_by_claim(&self, device: &str) -> bool {
        is_held_by(&self.holders, device, |kind| kind == HolderKind::Claim)
    }

    /// Returns whether the device or one of its partitions is held through a device plugin.
    pub fn is_held_through_plugin(&self, device: &str) -> bool {
        is_held_by(&self.holders, device, |kind| kind != HolderKind::Claim)
    }
}

/// Returns whether the node lists the device at all. If the config excludes a device that is held,
/// the exclusion takes effect when the device is released.
pub fn offers(config: &Config, holders: &Holders, device: &Device) -> bool {
    !config.excludes(device) || is_held_by(holders, &device.name, |_| true)
}

/// Returns whether the device or one of its partitions has a holder of a kind that `counts`. A
/// claim with admin access holds nothing.
pub fn is_held_by(holders: &Holders, device: &str, counts: impl Fn(HolderKind) -> bool) -> bool {
    let within = holders.iter().filter(|(name, _)| is_within(name, device));
    let mut holders = within.flat_map(|(_, holders)| holders);
    holders.any(|holder| !holder.admin_access && counts(HolderKind::of(&holder.uid)))
}

/// Returns whether the device's hardware is free and about to be partitioned anew, so that nobody
/// may be given it.
pub fn awaits_layout(inventory: &Inventory, holders: &Holders, device: &str) -> bool {
    let whole = physical_name(device);
    inventory.layouts_due().any(|(name, _)| name == whole)
        && holders_before_layout(inventory, holders, whole).next().is_none()
}

/// Returns the holders that must end before this whole device gets a new layout.
pub fn holders_before_layout<'a>(
    inventory: &'a Inventory,
    holders: &'a Holders,
    whole: &'a str,
) -> impl Iterator<Item = &'a Holder> {
    let counts = move |name: &str| is_within(name, whole) && !inventory.is_passed_over(name);
    let within = holders.iter().filter(move |(name, _)| counts(name));
    within.flat_map(|(_, holders)| holders).filter(|holder| !holder.admin_access)
}
