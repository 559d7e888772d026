//! Whether a claim's shares have the size and the limits that it asked for.

use polydra_api::Enforceable;
use polydra_ledger::{Grant, Record};
use polydra_model::{Device, Share, Unit};

use super::allocation::{self, Allocation};
use super::resolve;
use crate::state::inventory::{Inventory, Unusable};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShareRefusal {
    #[error("device {device} cannot be used: {cause}")]
    Unusable { device: String, cause: Unusable },
    #[error("the sharing of device {device} has just changed")]
    Changed { device: String },
    #[error(
        "an older agent still leads this node, and would take the share's limits away; the claim \
         is prepared once that agent has left"
    )]
    OlderLeader,
    #[error("it asks for more than all of device {device}, which can give at most {size}")]
    TooLarge { device: String, size: String },
    #[error(
        "it asks for more memory than its shares of device {device} have, which is {size}; ask for \
         less memory, or for more `shares`"
    )]
    AboveItsShares { device: String, size: String },
    #[error(
        "it requires {resource} to be enforced, and device {device} is shared without that: {cause}"
    )]
    NotEnforced { device: String, resource: Enforceable, cause: &'static str },
}

/// A share's size and limits come from its device, and are kept once they are stored. So a share
/// whose device is unknown must not reach the ledger, where it would count as all of the device.
pub fn check_resolved(record: &Record, inventory: &Inventory) -> Result<(), ShareRefusal> {
    for Grant { device: name, share, .. } in record.holding() {
        let Some(share) = share else { continue };
        match inventory.find(name) {
            Some(device) if resolve::is_resolved(share, device) => {}
            Some(_) => return Err(ShareRefusal::Changed { device: name.clone() }),
            None => {
                let cause = inventory.usable(name).err().unwrap_or(Unusable::Gone);
                return Err(ShareRefusal::Unusable { device: name.clone(), cause });
            }
        }
    }
    Ok(())
}

pub fn check(
    record: &Record,
    allocation: &Allocation,
    held: &[&Device],
) -> Result<(), ShareRefusal> {
    held.iter().try_for_each(|device| {
        check_size(record, device)?;
        check_memory(record, allocation, device)?;
        check_enforced(record, device)
    })
}

/// The ledger would refuse this too, but as if the end of another holder could help.
fn check_size(record: &Record, device: &Device) -> Result<(), ShareRefusal> {
    let shares = record.shares(&device.name).unwrap_or_default();
    match shares.first() {
        Some(first) if Share::exceed_a_device(shares.iter().copied()) => {
            let size = first.unit.describe(first.total);
            Err(ShareRefusal::TooLarge { device: device.name.clone(), size })
        }
        _ => Ok(()),
    }
}

/// The scheduler counts a packed device's memory apart from its shares, but a container's limit
/// follows from its shares. It must not be held to less than its claim asked for.
fn check_memory(
    record: &Record,
    allocation: &Allocation,
    device: &Device,
) -> Result<(), ShareRefusal> {
    for grant in record.holding().filter(|grant| grant.device == device.name) {
        if let Some((share, bytes)) = grant.share.as_ref().zip(device.memory.bytes)
            && share.unit == Unit::Shares
            && Enforceable::Memory.is_enforced_by(share.limits)
            && allocation::memory_asked(allocation, grant) > Some(share.of_memory(bytes))
        {
            let size = Unit::Memory.describe(share.of_memory(bytes));
            return Err(ShareRefusal::AboveItsShares { device: device.name.clone(), size });
        }
    }
    Ok(())
}

/// The device may have lost a limit since the scheduler chose it. The ledger checks the shares of
/// the other holders.
fn check_enforced(record: &Record, device: &Device) -> Result<(), ShareRefusal> {
    for grant in record.holding().filter(|grant| grant.device == device.name) {
        for &resource in &grant.config.enforced {
            if let Some(cause) = why_not_enforced(grant, device, resource) {
                return Err(ShareRefusal::NotEnforced {
                    device: device.name.clone(),
                    resource,
                    cause,
                });
            }
        }
    }
    Ok(())
}

/// Returns `None` if the grant has the limit, or has no neighbour.
fn why_not_enforced(grant: &Grant, device: &Device, resource: Enforceable) -> Option<&'static str> {
    let Some(share) = &grant.share else {
        let is_always_shared = device.shared && device.sharing.is_none();
        return is_always_shared.then_some("other devices use the same hardware");
    };
    if share.amount >= share.total || resource.is_enforced_by(share.limits) {
        None
    } else if resource.is_enforced_by(device.limits) {
        Some("the claim got its share before the device had that limit; make the claim again")
    } else if device.can_limit_memory {
        Some("the node's config turns that limit off")
    } else {
        Some("the node has no cgroup v2, or its driver has no such limit for this device")
    }
}
