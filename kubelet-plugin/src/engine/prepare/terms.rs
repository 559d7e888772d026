//! Completes a claim's grants with what only the node knows.

use std::collections::BTreeSet;

use polydra_families::Families;
use polydra_model::{Device, Share, SharingPolicy, Unit};

use crate::state::inventory::Inventory;
use polydra_ledger::cdi_name;
use polydra_ledger::{Grant, Record};

pub fn settle(record: &mut Record, inventory: &Inventory, families: &Families) {
    for grant in record.grants.iter_mut().filter(|grant| !grant.admin_access) {
        if let Some(share) = &mut grant.share {
            let now = inventory.find(&grant.device).and_then(|device| total(device, share));
            share.total = now.unwrap_or(share.total);
        }
        let Some(family) = families.of_device(&grant.device) else { continue };
        grant.device_wide = grant.config.settings.get(family.name()).cloned().unwrap_or_default();
        let known = family.tuning().map(|tuning| tuning.claim_settings()).unwrap_or_default();
        grant
            .device_wide
            .retain(|name, _| known.iter().any(|own| own.name == name && own.is_device_wide));
    }
}

/// Takes over from the claim's earlier record what its containers and the kubelet have been told.
pub fn inherit(record: &mut Record, earlier: Option<&Record>) {
    let Some(earlier) = earlier else { return };
    // A claim keeps the share that it was first told, whatever the config is now.
    for grant in record.grants.iter_mut().filter(|grant| !grant.admin_access) {
        let Some(share) = &mut grant.share else { continue };
        let on_device = earlier.holding().filter(|held| held.device == grant.device);
        let mut told = on_device.filter_map(|held| held.share.as_ref());
        share.total =
            told.find(|told| told.unit == share.unit).map_or(share.total, |told| told.total);
    }
    let names = |grants: &[Grant]| -> BTreeSet<_> {
        let named =
            |grant: &Grant| (grant.request.clone(), cdi_name::of_grant(&earlier.uid, grant));
        grants.iter().map(named).collect()
    };
    // A rebuilt record's own grants do not say which request each name was for.
    let known = earlier.known_to_kubelet();
    let knows_requests = !earlier.requests_unknown || !earlier.first_grants.is_empty();
    let has_moved = knows_requests && names(known) != names(&record.grants);
    record.first_grants = if has_moved { known.to_vec() } else { Vec::new() };
}

/// `None` if the share was allocated under a config that has gone. It then counts as everything.
fn total(device: &Device, share: &Share) -> Option<u64> {
    let total = match (share.unit, device.sharing) {
        (Unit::Memory, _) => device.memory.bytes?,
        (Unit::Shares, Some(SharingPolicy::ByShares(count))) => count.into(),
        (Unit::Shares, _) => return None,
    };
    (share.unit == Unit::Memory || share.amount <= total).then_some(total)
}
