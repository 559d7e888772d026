//! What the controller keeps of a ResourceSlice.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use polydra_api::classes::Attributes;
use polydra_kubernetes::objects::{self, ResourceSlice};
use polydra_kubernetes::watch::Watched;
use polydra_model::{Quantity, Unit};
use serde::Deserialize;

/// A slice as the watch delivers it, with each device already cut down.
pub type WatchedSlice = Watched<ResourceSlice<Device>>;

/// One of a pool's slices.
pub struct Slice {
    pub name: String,
    /// The generation of the pool that this slice belongs to.
    pub generation: i64,
    pub devices: Vec<Device>,
}

/// A published device. It is cut down as it is read, since one page of whole devices would take
/// more memory than the fleet does.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "objects::Device")]
pub struct Device {
    pub name: String,
    /// Only the attributes that a class can ask about. Devices that are alike share one copy.
    pub attributes: Arc<Attributes>,
    /// Whether a taint keeps new claims off it.
    pub is_tainted: bool,
    /// The counters that it consumes.
    pub counters: Vec<Counter>,
    /// How much it has of the capacity that its claims share. `None` if they cannot share it.
    pub shared_capacity: Option<u64>,
    /// How much of that capacity a claim takes if it names no amount.
    pub default_share: Option<NonZeroU64>,
    /// A hash of its value of each attribute in [`SETS`].
    sets: [Option<NonZeroU64>; SETS.len()],
    /// Its `fabric` attribute, which may be empty.
    pub fabric: Box<str>,
}

/// The attributes that are equal among the devices of one node that work together.
const SETS: [&str; 4] = ["island", "group2", "group4", "group8"];

impl Device {
    /// Identifies the device's set among the node's others of that attribute, if it is in one.
    pub fn set(&self, attribute: &str) -> Option<NonZeroU64> {
        SETS.into_iter().zip(self.sets).find(|(name, _)| *name == attribute)?.1
    }
}

/// A device's use of one counter of a pool. Ours all have the value 1. A device takes either all of
/// that, or so little that any number of its like fit beside it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Counter {
    set: String,
    name: String,
    takes_all: bool,
}

impl Counter {
    /// Whether these uses leave too little of the counter for this one.
    pub fn is_blocked_by(&self, uses: &HashSet<&Self>) -> bool {
        let other_way = || Self { takes_all: !self.takes_all, ..self.clone() };
        (self.takes_all && uses.contains(self)) || (!uses.is_empty() && uses.contains(&other_way()))
    }
}

impl From<objects::Device> for Device {
    fn from(device: objects::Device) -> Self {
        let counters = device.consumes_counters.iter().flat_map(|set| {
            set.counters.iter().map(|(name, amount)| Counter {
                set: set.name.clone(),
                name: name.clone(),
                takes_all: amount.value >= Quantity::from(1_u64),
            })
        });
        let capacity = shared_amount(|unit| Some(device.capacity.get(unit)?.value));
        let default_share =
            shared_amount(|unit| device.capacity.get(unit)?.request_policy.as_ref()?.default);
        let set = |attribute| {
            let value = Some(device.attributes.text(attribute)).filter(|text| !text.is_empty())?;
            NonZeroU64::new(BuildHasherDefault::<DefaultHasher>::default().hash_one(value) | 1)
        };
        Self {
            default_share: default_share.and_then(NonZeroU64::new),
            sets: SETS.map(set),
            fabric: device.attributes.text("fabric").into(),
            attributes: Attributes::from(&device.attributes).checked_by_classes().into(),
            is_tainted: device.blocking_taint().is_some(),
            counters: counters.collect(),
            shared_capacity: capacity.filter(|_| device.allow_multiple_allocations),
            name: device.name,
        }
    }
}

/// The amount by which a device is shared: its shares if it has any, and otherwise its memory.
pub fn shared_amount(quantity_of: impl Fn(&str) -> Option<Quantity>) -> Option<u64> {
    [Unit::Shares, Unit::Memory].into_iter().find_map(|unit| quantity_of(unit.as_str()))?.to_u64()
}
