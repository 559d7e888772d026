//! How the scheduler is to share a device, and whether its present holders allow that.

use polydra_model::{Device, Limit, Limits, Share, SharingPolicy, Unit};

use crate::features::Features;

/// The way in which a device is published for sharing. The scheduler cannot count a claim that was
/// allocated in one mode against a device that is now published in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SharingMode {
    /// One claim has all of the device.
    Exclusive,
    /// Claims consume its memory, as capacity.
    Memory,
    /// Claims consume this many shares, as capacity.
    Shares(u64),
    /// It is published as this many exclusive devices.
    Replicas(u64),
}

impl SharingMode {
    /// The mode that the device had when a holder got this share. `None` is the whole device.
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

    /// The mode to publish a device in. The scheduler fills the first device that has capacity, so
    /// shares that should spread over devices are published as replicas.
    pub fn of_device(device: &Device, features: Features) -> Self {
        let options = device.sharing_options;
        let has_capacity = features.consumable_capacity
            && (options.trust_claims || !features.crashes_on_short_slice());
        match device.sharing {
            Some(SharingPolicy::ByMemory) if has_capacity => Self::Memory,
            Some(SharingPolicy::ByShares(count)) if has_capacity && packs_as_capacity(device) => {
                Self::Shares(count.into())
            }
            Some(SharingPolicy::ByShares(count)) => Self::Replicas(count.into()),
            Some(SharingPolicy::ByMemory) | None => Self::Exclusive,
        }
    }

    /// Whether the device can be offered in this mode while this holder has it.
    pub fn admits(self, holder: Option<&Share>) -> bool {
        match (self, Self::of_holder(holder)) {
            (Self::Replicas(count), Self::Shares(total)) => count == total,
            (offered, held) => offered == held,
        }
    }
}

/// Whether the device's shares may be published as capacity. A limit on compute needs replicas,
/// since each stands for particular compute units.
pub(crate) fn packs_as_capacity(device: &Device) -> bool {
    device.sharing_options.pack && device.limits.compute == Limit::None
}

/// The limits that hold for everyone on the device, or `None` if it cannot take a further holder.
///
/// A holder from before the device had a limit on memory can still take all of it, so the device
/// does not claim that limit. A limit on compute cannot be mixed with its absence at all.
pub(crate) fn limits_in_force(device: &Device, holders: &[Option<Share>]) -> Option<Limits> {
    let mut limits = device.limits;
    for share in holders.iter().flatten() {
        if share.limits.compute != limits.compute {
            return None;
        }
        if share.limits.memory != limits.memory {
            limits.memory = Limit::None;
        }
    }
    Some(limits)
}

/// Keeps, of the shares that a device's holders have, those that belong in [`Offer::held`]. Without
/// the others, the device is published just the same on any cluster.
///
/// [`Offer::held`]: crate::Offer::held
pub fn shares_that_matter(device: &Device, mut shares: Vec<Option<Share>>) -> Vec<Option<Share>> {
    match device.sharing {
        None => shares.retain(Option::is_some),
        Some(SharingPolicy::ByShares(count)) if !packs_as_capacity(device) => {
            let published = SharingMode::Replicas(count.into());
            if shares.iter().all(|share| SharingMode::of_holder(share.as_ref()) == published)
                && limits_in_force(device, &shares) == Some(device.limits)
            {
                shares.clear();
            }
        }
        Some(_) => {}
    }
    shares
}

/// The indices of the replicas to publish. The scheduler does not count a share that is held as
/// capacity against the replicas, so one free replica is left out for each such share.
pub(crate) fn published_replicas(count: u32, holders: &[Option<Share>]) -> Vec<u32> {
    let shares = || holders.iter().flatten();
    let as_capacity = shares().filter(|share| share.replica.is_none());
    let as_capacity = as_capacity.fold(0, |sum: u64, share| sum.saturating_add(share.amount));
    let free = (0..count).filter(|index| shares().all(|share| share.replica != Some(*index)));
    let withheld: Vec<_> = free.rev().take(as_capacity.try_into().unwrap_or(usize::MAX)).collect();
    (0..count).filter(|index| !withheld.contains(index)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_matter_only_beside_a_share_of_another_mode() {
        let kept = |device: &Device, shares: &[Option<Share>]| {
            shares_that_matter(device, shares.to_vec()).len()
        };
        let whole = Device::new("test", "a");
        let shared = Device { sharing: Some(SharingPolicy::ByShares(4)), ..whole.clone() };
        let mut packed = shared.clone();
        packed.sharing_options.pack = true;
        let replica = |index, count| Some(Share::of_replica(index, count));
        let capacity = Some(Share { replica: None, ..Share::of_replica(0, 4) });

        assert_eq!(kept(&whole, &[None]), 0);
        assert_eq!(kept(&whole, &[replica(0, 4)]), 1);
        assert_eq!(kept(&shared, &[replica(0, 4), replica(3, 4)]), 0);
        for other in [None, replica(1, 8), replica(4, 4), capacity] {
            assert_eq!(kept(&shared, &[replica(0, 4), other]), 2);
        }
        assert_eq!(kept(&packed, &[replica(0, 4)]), 1);
    }
}
