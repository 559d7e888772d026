//! The form in which a device is published, and what its holders leave of that form.

use polydra_model::{Device, Share, SharingPolicy, Unit};

use crate::features::Features;

/// The scheduler cannot count a holder of one form in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Terms {
    Exclusive,
    Memory,
    Shares(u64),
    Replicas(u64),
}

impl Terms {
    pub fn of_holder(share: Option<&Share>) -> Self {
        match share {
            None => Self::Exclusive,
            Some(Share { replica: Some(index), total, .. }) => {
                Self::Replicas((*total).max(u64::from(*index) + 1))
            }
            Some(Share { unit: Unit::Memory, .. }) => Self::Memory,
            Some(Share { unit: Unit::Shares, total, .. }) => Self::Shares(*total),
        }
    }

    /// The scheduler fills the first device that has capacity, so only replicas can spread.
    pub fn of_device(device: &Device, features: Features) -> Self {
        let options = device.sharing_options;
        let has_capacity = features.consumable_capacity
            && (options.trust_claims || !features.crashes_on_short_slice());
        match device.sharing {
            Some(SharingPolicy::ByMemory) if has_capacity => Self::Memory,
            Some(SharingPolicy::ByShares(count)) if has_capacity && options.pack => {
                Self::Shares(count.into())
            }
            Some(SharingPolicy::ByShares(count)) => Self::Replicas(count.into()),
            Some(SharingPolicy::ByMemory) | None => Self::Exclusive,
        }
    }

    /// Whether the device can be offered on these terms beside this holder.
    pub fn admits(self, holder: Option<&Share>) -> bool {
        match (self, Self::of_holder(holder)) {
            (Self::Replicas(count), Self::Shares(total)) => count == total,
            (offered, held) => offered == held,
        }
    }
}

/// The replicas to publish. The scheduler does not count a share that is held as capacity against
/// them, so one free replica is left out for each such share.
pub(crate) fn published_replicas(count: u32, holders: &[Option<Share>]) -> Vec<u32> {
    let shares = || holders.iter().flatten();
    let as_capacity = shares().filter(|share| share.replica.is_none());
    let as_capacity = as_capacity.fold(0, |sum: u64, share| sum.saturating_add(share.amount));
    let free = (0..count).filter(|index| shares().all(|share| share.replica != Some(*index)));
    let withheld: Vec<_> = free.rev().take(as_capacity.try_into().unwrap_or(usize::MAX)).collect();
    (0..count).filter(|index| !withheld.contains(index)).collect()
}
