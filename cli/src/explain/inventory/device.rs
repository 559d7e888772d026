//! One device of the inventory.

use std::ops::Range;
use std::rc::Rc;

use polydra_kubernetes::objects::{self, Scalar};
use polydra_model::Quantity;

use crate::cel;

pub struct Device {
    /// Its index in the inventory.
    pub id: usize,
    pub driver: Rc<str>,
    pub pool: Rc<str>,
    pub spec: objects::Device,
    /// The IDs of the devices of its slice. The range is empty if it is in no slice.
    pub slice: Range<usize>,
    /// What it takes of shared counters while it is allocated.
    pub counters: Vec<CounterUse>,
    /// Whether a request may name its capacities with or without the driver's domain.
    pub qualifies_capacity_names: bool,
    /// Set if it is installed, but the scheduler does not see it.
    pub absence: Option<Absence>,
}

pub struct CounterUse {
    /// The counter's index in the inventory.
    pub counter: usize,
    pub amount: Quantity,
}

/// Why the scheduler does not see a device.
pub enum Absence {
    /// Its agent reports this fault.
    Unhealthy(String),
    /// It is not offered through DRA, for this reason.
    Withheld(String),
}

impl Device {
    pub fn for_selectors(&self) -> cel::Device<'_> {
        cel::Device::published(&self.driver, &self.spec)
    }

    /// The attribute with this `DOMAIN/NAME`.
    pub fn attribute(&self, name: &str) -> Option<&Scalar> {
        self.for_selectors().attribute(name)
    }

    /// Whether several claims may have shares of it.
    pub fn is_shared(&self) -> bool {
        self.spec.allow_multiple_allocations
    }

    pub fn has_counters(&self) -> bool {
        !self.counters.is_empty()
    }
}
