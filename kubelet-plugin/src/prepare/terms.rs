//! Completes a claim's grants with what only the node knows.

use polydra_families::Families;
use polydra_model::{Device, Share, Sharing, Unit};

use crate::inventory::Inventory;
use crate::ledger::{Holders, Record};

pub fn settle(record: &mut Record, inventory: &Inventory, holders: &Holders, families: &Families) {
    for grant in record.grants.iter_mut().filter(|grant| !grant.admin_access) {
        if let Some(share) = &mut grant.share {
            // A claim keeps the share that it was first told, whatever the config is now.
            let own = holders
                .get(&grant.device)
                .into_iter()
                .flatten()
                .filter(|own| own.uid == record.uid);
            let earlier =
                own.filter_map(|own| own.share.as_ref()).find(|own| own.unit == share.unit);
            let now = inventory.find(&grant.device).and_then(|device| total(device, share));
            share.total = earlier.map(|own| own.total).or(now).unwrap_or(share.total);
        }
        let Some(family) = families.of_device(&grant.device) else { continue };
        grant.device_wide = grant.config.settings.get(family.name()).cloned().unwrap_or_default();
        let known = family.claim_settings();
        grant
            .device_wide
            .retain(|name, _| known.iter().any(|own| own.name == name && own.is_device_wide));
    }
}

/// `None` if the share was allocated under a config that has gone. It then counts as everything.
fn total(device: &Device, share: &Share) -> Option<u64> {
    let total = match (share.unit, device.sharing) {
        (Unit::Memory, _) => device.memory.bytes?,
        (Unit::Shares, Some(Sharing::ByShares(count))) => count.into(),
        (Unit::Shares, _) => return None,
    };
    (share.unit == Unit::Memory || share.amount <= total).then_some(total)
}
