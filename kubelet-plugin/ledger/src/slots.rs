//! Which devices of the same hardware can be held at once.

use std::collections::BTreeSet;

use polydra_model::Device;

/// The pieces of its hardware that a device takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    /// Those that no other device may take at the same time.
    exclusive: BTreeSet<String>,
    /// Those that other devices may take too, unless one of them needs the slot for itself.
    shared: BTreeSet<String>,
}

impl Slots {
    /// The device's slots of both kinds.
    pub fn of(device: &Device) -> Self {
        Self { exclusive: device.slots.clone(), shared: device.shared_slots.clone() }
    }

    /// Whether the device takes no slot at all.
    pub(crate) fn is_empty(&self) -> bool {
        self.exclusive.is_empty() && self.shared.is_empty()
    }

    /// Whether two devices with these slots cannot be held at once.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        !(self.exclusive.is_disjoint(&other.exclusive)
            && self.exclusive.is_disjoint(&other.shared)
            && self.shared.is_disjoint(&other.exclusive))
    }
}

impl FromIterator<String> for Slots {
    fn from_iter<T: IntoIterator<Item = String>>(exclusive: T) -> Self {
        Self { exclusive: exclusive.into_iter().collect(), shared: BTreeSet::new() }
    }
}
