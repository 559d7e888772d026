//! What the controller keeps of a ResourceSlice.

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
}

/// One counter of a pool. Ours all have the value 1, so only one device can consume it at a time.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Counter {
    set: String,
    name: String,
}

impl From<objects::Device> for Device {
    fn from(device: objects::Device) -> Self {
        let counters = device.consumes_counters.iter().flat_map(|set| {
            set.counters.keys().map(|name| Counter { set: set.name.clone(), name: name.clone() })
        });
        let capacity = shared_amount(|unit| Some(device.capacity.get(unit)?.value));
        Self {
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
