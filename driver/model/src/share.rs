//! The shares in which several claims hold one device at once.

use serde::{Deserialize, Serialize};

use crate::limits::Limits;
use crate::quantity::Quantity;

const REPLICA_SEPARATOR: &str = "--r";

/// How the node's config has a device shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharingPolicy {
    /// Each claim takes a part of the device's memory.
    ByMemory,
    /// The device has this many equal shares, at least 2.
    ByShares(u32),
}

/// How claims get the shares of a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SharingOptions {
    /// Whether claims fill one device before they get the next.
    pub pack: bool,
    /// Whether the device may be published in a form on which a bad claim can crash the cluster's
    /// scheduler.
    pub trust_claims: bool,
}

/// What one holder has of a shared device. Ledgers store it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    /// What `amount` and `total` count.
    pub unit: Unit,
    /// How much of the unit the holder has.
    pub amount: u64,
    /// What the device had of that unit when the share was granted.
    pub total: u64,
    /// The replica's index, if the share was offered as a replica and not as capacity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<u32>,
    /// What holds the share to its size. It stays as it was granted, whatever the config becomes.
    #[serde(default, skip_serializing_if = "Limits::is_none")]
    pub limits: Limits,
}

/// What a share is measured in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Unit {
    /// Bytes of the device's memory.
    Memory,
    /// Equal shares of the whole device.
    Shares,
}

impl Unit {
    /// The name of the capacity that has this unit.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Shares => "shares",
        }
    }

    /// An amount as a claim would ask for it, such as `memory 10Gi`. Memory is rounded down to
    /// whole MiB.
    pub fn describe(self, amount: u64) -> String {
        let amount = match self {
            Self::Memory => Quantity::from(amount >> 20 << 20).to_string(),
            Self::Shares => amount.to_string(),
        };
        format!("{} {amount}", self.as_str())
    }
}

impl Share {
    /// A share of a device's capacity, with no limits.
    pub fn new(unit: Unit, amount: u64, total: u64) -> Self {
        Self { unit, amount, total, replica: None, limits: Limits::default() }
    }

    /// The share that one of `total` replicas stands for.
    pub fn of_replica(index: u32, total: u32) -> Self {
        Self { replica: Some(index), ..Self::new(Unit::Shares, 1, total.into()) }
    }

    /// The part of the device that this is, from 0 to 1.
    pub fn fraction(&self) -> f64 {
        (self.amount as f64 / self.total.max(1) as f64).min(1.0)
    }

    /// The same part of a memory of this size, in bytes.
    pub fn of_memory(&self, bytes: u64) -> u64 {
        let part = u128::from(bytes) * u128::from(self.amount) / u128::from(self.total.max(1));
        u64::try_from(part).unwrap_or(bytes).min(bytes)
    }

    /// The largest amount that a share of this unit and total could have beside the `others`.
    pub fn room_beside(&self, others: &[&Self]) -> u64 {
        let (mut fits, mut at_most) = (0, self.total);
        while fits < at_most {
            let share = Self { amount: fits + (at_most - fits).div_ceil(2), ..self.clone() };
            if Self::exceed_a_device(others.iter().copied().chain([&share])) {
                at_most = share.amount - 1;
            } else {
                fits = share.amount;
            }
        }
        fits
    }

    /// Whether these add up to more than one device. The sum is exact, even if their units and
    /// totals differ.
    pub fn exceed_a_device<'a>(shares: impl IntoIterator<Item = &'a Self>) -> bool {
        let mut by_total = std::collections::BTreeMap::<u128, u128>::new();
        for share in shares {
            *by_total.entry(share.total.into()).or_default() += u128::from(share.amount);
        }
        let add = |(sum, of): (u128, u128), (total, amount): (u128, u128)| {
            let sum = sum.checked_mul(total)?.checked_add(amount.checked_mul(of)?)?;
            Some((sum, of.checked_mul(total)?))
        };
        by_total.into_iter().try_fold((0, 1), add).is_none_or(|(sum, of)| sum > of)
    }
}

/// The name under which one share of a device is published, where capacity cannot be consumed.
pub fn replica_name(device: &str, index: u32) -> String {
    format!("{device}{REPLICA_SEPARATOR}{index}")
}

/// The device that a published name stands for, and which replica of it that is, if any.
pub fn split_replica(name: &str) -> (&str, Option<u32>) {
    let split = name.rsplit_once(REPLICA_SEPARATOR);
    split
        .and_then(|(device, index)| Some((device, Some(index.parse().ok()?))))
        .unwrap_or((name, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_of_any_total_add_up_exactly() {
        let exceed = |parts: &[(u64, u64)]| {
            let share = |&(amount, total): &_| Share::new(Unit::Shares, amount, total);
            Share::exceed_a_device(&Vec::from_iter(parts.iter().map(share)))
        };
        assert!(!exceed(&[(1, 10); 10]));
        assert!(exceed(&[(1, 10); 11]));
        assert!(!exceed(&[(1, 3), (1, 6), (40 << 30, 80 << 30)]));
        assert!(exceed(&[(1, 3), (1, 6), ((40 << 30) + 1, 80 << 30)]));
        assert!(exceed(&[(1, 0)]));
        assert!(exceed(&[(u64::MAX, u64::MAX), (1, u64::MAX - 1), (1, u64::MAX - 2)]));
    }

    #[test]
    fn the_room_beside_other_shares_is_exact() {
        let (eighth, memory) = (Share::of_replica(0, 8), Share::new(Unit::Memory, 1, 80 << 30));
        assert_eq!(Share::of_replica(0, 4).room_beside(&[&eighth; 2]), 3);
        assert_eq!(Share::of_replica(0, 4).room_beside(&[&eighth; 9]), 0);
        assert_eq!(Unit::Memory.describe(memory.room_beside(&[&eighth])), "memory 70Gi");
        assert_eq!(Share::new(Unit::Memory, 1, u64::MAX).room_beside(&[]), u64::MAX);
    }

    #[test]
    fn a_replica_leads_back_to_its_device() {
        assert_eq!(split_replica(&replica_name("a-1--1g-7-0", 12)), ("a-1--1g-7-0", Some(12)));
        assert_eq!(split_replica("a-1--rack-2"), ("a-1--rack-2", None));
    }
}
