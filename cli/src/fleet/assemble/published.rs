//! Puts the entries of slices back together into the real devices that they offer.

use std::collections::BTreeMap;

use polydra_api::node_status::HealthState;
use polydra_kubernetes::objects::{
    Attributes, BUS_ID, Device as SliceEntry, ResourceSlice, Scalar,
};
use polydra_model::{DRIVER, split_replica};

use crate::fleet::device::{Api, Device, GIB, health};
use crate::fleet::kinds::to_number;

/// The attributes in which other drivers name a device's model.
const MODEL_ATTRIBUTES: [&str; 4] = ["productName", "model", "product", "instanceType"];

/// Names a device as a claim's allocation does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceKey<'a> {
    pub driver: &'a str,
    pub pool: &'a str,
    pub name: &'a str,
}

/// One real device: alone, as replicas, or as partitions that draw on one set of counters.
pub struct Published<'a> {
    pub driver: &'a str,
    pool: &'a str,
    pub name: &'a str,
    pub entries: Vec<&'a SliceEntry>,
    /// The first entry with the most memory, which stands for the whole device.
    largest: &'a SliceEntry,
}

/// The real devices in the slices of one node.
pub fn devices<'a>(slices: &[&'a ResourceSlice]) -> Vec<Published<'a>> {
    let mut groups = BTreeMap::<_, Vec<&SliceEntry>>::new();
    for ResourceSlice { spec, .. } in slices {
        for entry in &spec.devices {
            let name = match entry.consumes_counters.first() {
                Some(counters) => counters.name.as_str(),
                None if spec.driver == DRIVER => split_replica(&entry.name).0,
                None => &entry.name,
            };
            let key = DeviceKey { driver: &spec.driver, pool: &spec.pool.name, name };
            groups.entry(key).or_default().push(entry);
        }
    }
    let memory = |entry: &SliceEntry| capacity(entry, "memory").unwrap_or_default();
    let devices = groups.into_iter().filter_map(|(DeviceKey { driver, pool, name }, entries)| {
        let last_first = entries.iter().rev();
        let largest = *last_first.max_by(|left, right| memory(left).total_cmp(&memory(right)))?;
        // Our counter sets have the name of their device. Another driver's may have any name.
        let name = if driver == DRIVER { name } else { &largest.name };
        Some(Published { driver, pool, name, entries, largest })
    });
    devices.collect()
}

/// An entry's capacity of this name, if it has one above zero.
pub fn capacity(entry: &SliceEntry, name: &str) -> Option<f64> {
    entry.capacity.get(name).map(|capacity| to_number(capacity.value)).filter(|size| *size > 0.0)
}

impl<'a> Published<'a> {
    /// The key of one of its entries.
    pub fn key(&self, name: &'a str) -> DeviceKey<'a> {
        DeviceKey { driver: self.driver, pool: self.pool, name }
    }

    /// Finds it among the devices of its node.
    pub fn position_in(&self, devices: &[Device]) -> Option<usize> {
        devices.iter().position(|device| match self.driver {
            DRIVER => device.name == self.name,
            _ => device.slice_entries.is_empty() && self.is_same_hardware(device.attributes),
        })
    }

    /// The device as the slices alone describe it.
    pub fn to_device(&self, node: &'a str) -> Device<'a> {
        let (unknown, attributes) = (Device::new(node, self.name), &self.largest.attributes);
        let mut device = if self.driver == DRIVER {
            // An agent withdraws or taints a device that is not healthy.
            Device { health: health(HealthState::Healthy), ..unknown.with_attributes(attributes) }
        } else {
            let mut models = MODEL_ATTRIBUTES.iter().map(|name| attributes.text(name));
            let memory = capacity(self.largest, "memory");
            Device {
                model: models.find(|model| !model.is_empty()).unwrap_or_default(),
                memory_gib: memory.map(|bytes| (bytes / GIB).ceil() as u64),
                attributes,
                ..unknown
            }
        };
        device.software.driver_version = attributes.text("driverVersion");
        if let Some(taint) = self.largest.blocking_taint()
            && taint.key.contains("unhealthy")
        {
            device.health = health(HealthState::Unhealthy);
            device.health.reason = taint.value.clone();
        }
        self.add_to(&mut device);
        device
    }

    /// Records that the device is served through these entries.
    pub fn add_to(&self, device: &mut Device<'a>) {
        (device.api, device.driver) = (Api::Dra, self.driver);
        device.theirs = Some(self.driver != DRIVER);
        device.slice_entries.extend(&self.entries);
        let is_open = device.slice_entries.iter().any(|entry| entry.blocking_taint().is_none());
        device.allocatable = (is_open && !device.is_withheld()).into();
    }

    /// Whether another driver's device is the one to which our agent gives these attributes.
    fn is_same_hardware(&self, ours: &Attributes) -> bool {
        let theirs = &self.largest.attributes;
        let (id, bus) = (ours.text("id"), ours.text(BUS_ID));
        let is_id = |(name, value): (&str, &Scalar)| {
            matches!(value, Scalar::Text(text) if text == id) && !name.contains("parent")
        };
        // Partitions share the address of their device.
        let is_whole = ours.text("partition").is_empty();
        !id.is_empty() && theirs.iter().any(is_id)
            || is_whole && !bus.is_empty() && theirs.text(BUS_ID) == bus
    }
}
