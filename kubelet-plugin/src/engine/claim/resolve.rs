//! Completes a claim's grants with what only the node knows.

use std::collections::BTreeSet;

use polydra_families::Families;
use polydra_ledger::{Grant, Record, cdi_name};
use polydra_model::{Device, Limit, Share, SharingPolicy, Unit};

use crate::state::inventory::Inventory;

/// Fills in each share's total and limits, and picks out the settings that are device-wide.
pub fn resolve_grants(grants: &mut [Grant], inventory: &Inventory, families: &Families) {
    for grant in grants.iter_mut().filter(|grant| !grant.admin_access) {
        if let Some(share) = &mut grant.share {
            let device = inventory.find(&grant.device);
            share.total = device.and_then(|device| total(device, share)).unwrap_or(share.total);
            share.limits = device.map(|device| device.limits).unwrap_or_default();
            if share.replica.is_none() {
                // The share was allocated as capacity, before the rule asked for this limit.
                share.limits.compute = Limit::None;
            }
        }
        let Some(family) = families.of_device(&grant.device) else { continue };
        let declared = family.tuning().map(|tuning| tuning.claim_settings()).unwrap_or_default();
        grant.device_wide = grant.config.settings.get(family.name()).cloned().unwrap_or_default();
        grant.device_wide.retain(|name, _| {
            declared.iter().any(|setting| setting.name == name && setting.is_device_wide)
        });
    }
}

/// Takes over from a claim's earlier record what its containers and the kubelet have been told.
pub fn inherit(record: &mut Record, earlier: &Record) {
    if earlier.awaits_kubelet {
        return;
    }
    // A claim keeps the size and the limits that its shares first had, whatever the config is now.
    for grant in record.grants.iter_mut().filter(|grant| !grant.admin_access) {
        let Some(share) = &mut grant.share else { continue };
        let on_device = earlier.holding().filter(|held| held.device == grant.device);
        let mut told = on_device.filter_map(|held| held.share.as_ref());
        let Some(told) = told.find(|told| told.unit == share.unit) else { continue };
        share.total = told.total;
        // A rebuilt record does not know which limits its shares had.
        if !earlier.requests_unknown {
            share.limits = told.limits;
        }
    }
    // It also keeps its NICs, so that a container restarts with what it had.
    for grant in record.grants.iter_mut().filter(|_| !earlier.requests_unknown) {
        let is_same = |held: &&Grant| {
            held.device == grant.device
                && held.request == grant.request
                && held.config.rdma == grant.config.rdma
        };
        if let Some(held) = earlier.holding().find(is_same) {
            grant.nics.clone_from(&held.nics);
        }
    }
    let names_by_request = |grants: &[Grant]| -> BTreeSet<_> {
        let named =
            |grant: &Grant| (grant.request.clone(), cdi_name::of_grant(&earlier.uid, grant));
        grants.iter().map(named).collect()
    };
    // A rebuilt record knows the request of each name only if the kubelet's checkpoint gave it.
    let knows_requests = !earlier.requests_unknown || !earlier.first_grants.is_empty();
    let known = earlier.known_to_kubelet();
    let has_moved = knows_requests && names_by_request(known) != names_by_request(&record.grants);
    record.first_grants = if has_moved { known.to_vec() } else { Vec::new() };
}

/// Whether the share has the total and the limits that [`resolve_grants`] would give it now.
pub fn is_resolved(share: &Share, device: &Device) -> bool {
    total(device, share).is_none_or(|total| total == share.total)
        && share.limits.memory == device.limits.memory
}

/// How much the device has in the share's unit. `None` if the share was allocated under a config
/// that has gone, in which case it counts as the whole device.
fn total(device: &Device, share: &Share) -> Option<u64> {
    let total = match (share.unit, device.sharing) {
        (Unit::Memory, _) => device.memory.bytes?,
        (Unit::Shares, Some(SharingPolicy::ByShares(count))) => count.into(),
        (Unit::Shares, _) => return None,
    };
    (share.unit == Unit::Memory || share.amount <= total).then_some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_that_the_present_config_cannot_hold_has_no_total() {
        for (sharing, amount, expected) in [
            (Some(SharingPolicy::ByShares(4)), 4, Some(4)),
            (Some(SharingPolicy::ByShares(4)), 5, None),
            (Some(SharingPolicy::ByMemory), 1, None),
            (None, 1, None),
        ] {
            let device = Device { sharing, ..Device::new("gpu", "0") };
            let share = Share::new(Unit::Shares, amount, amount);
            assert_eq!(total(&device, &share), expected, "{amount} of {sharing:?}");
        }
    }
}
