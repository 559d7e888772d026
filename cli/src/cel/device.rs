//! The `device` variable of a selector.

use std::collections::BTreeMap;

use polydra_kubernetes::objects::{self, Attributes, Capacity, Scalar};
use polydra_model::Quantity;

use super::rewrite::Reads;

/// All that a selector can ask about a device.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    pub driver: &'a str,
    attributes: &'a Attributes,
    capacity: &'a BTreeMap<String, Capacity>,
    is_shared: bool,
}

/// The values that some clauses read of a device. Devices with equal views get equal verdicts.
#[derive(PartialEq, Eq, Hash)]
pub struct View<'a> {
    pub driver: &'a str,
    pub is_shared: bool,
    pub attributes: Vec<(&'a str, &'a Scalar)>,
    pub capacity: Vec<(&'a str, Quantity)>,
}

impl<'a> Device<'a> {
    /// A device of a ResourceSlice.
    pub fn published(driver: &'a str, device: &'a objects::Device) -> Self {
        Self {
            driver,
            attributes: &device.attributes,
            capacity: &device.capacity,
            is_shared: device.allow_multiple_allocations,
        }
    }

    /// A device that is in no slice, and so has no capacities.
    pub fn unpublished(driver: &'a str, attributes: &'a Attributes) -> Self {
        static NO_CAPACITY: BTreeMap<String, Capacity> = BTreeMap::new();
        Self { driver, attributes, capacity: &NO_CAPACITY, is_shared: false }
    }

    /// The attribute with this `DOMAIN/NAME`.
    pub fn attribute(self, name: &str) -> Option<&'a Scalar> {
        self.look_up(name, |name| {
            self.attributes.as_written().find_map(|(key, value)| (key == name).then_some(value))
        })
    }

    /// The capacity with this `DOMAIN/NAME`.
    pub fn capacity(self, name: &str) -> Option<Quantity> {
        self.look_up(name, |name| Some(self.capacity.get(name)?.value))
    }

    /// A slice may leave the domain off a name that is in its driver's domain.
    fn look_up<T>(self, name: &str, get: impl Fn(&str) -> Option<T>) -> Option<T> {
        let short = name.strip_prefix(self.driver).and_then(|rest| rest.strip_prefix('/'));
        short.and_then(&get).or_else(|| get(name))
    }

    /// The values that one clause reads.
    pub(super) fn view(self, reads: &'a Reads) -> View<'a> {
        let Some(names) = reads else { return self.view_where(|_| true) };
        let names = names.iter().map(String::as_str);
        let attributes = names.clone().filter_map(|name| Some((name, self.attribute(name)?)));
        let capacity = names.filter_map(|name| Some((name, self.capacity(name)?)));
        View {
            driver: self.driver,
            is_shared: self.is_shared,
            attributes: attributes.collect(),
            capacity: capacity.collect(),
        }
    }

    /// The values whose names, as the slice spells them, pass `is_read`.
    pub(super) fn view_where(self, is_read: impl Fn(&str) -> bool) -> View<'a> {
        let capacity = self.capacity.iter().map(|(name, capacity)| (&**name, capacity.value));
        View {
            driver: self.driver,
            is_shared: self.is_shared,
            attributes: self.attributes.as_written().filter(|(name, _)| is_read(name)).collect(),
            capacity: capacity.filter(|(name, _)| is_read(name)).collect(),
        }
    }
}
