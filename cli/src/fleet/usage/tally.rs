//! Adds up how many devices are installed, allocatable, requested, active and useful.

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::fleet::device::{Device, DeviceCount};

/// A number of devices, and how many more there are that may or may not count.
#[derive(Clone, Copy, Default)]
pub struct Count {
    pub known: f64,
    pub unknown: f64,
    /// Whether it is known of any device whether it counts.
    is_answered: bool,
}

impl Count {
    fn add(&mut self, devices: f64, counts: Option<bool>) {
        match counts {
            Some(true) => self.known += devices,
            Some(false) => {}
            None => self.unknown += devices,
        }
        self.is_answered |= counts.is_some() && devices > 0.0;
    }

    /// The known number, or `None` where 0 would only mean that nothing is known.
    pub fn value(&self) -> Option<f64> {
        (self.is_answered || self.unknown == 0.0).then_some(self.known)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// `None` for a namespace, and for a user who cannot see the devices that nobody holds.
    pub installed: Option<f64>,
    /// `None` whenever `installed` is.
    pub allocatable: Option<f64>,
    pub requested: Count,
    pub active: Count,
    pub useful: Count,
}

impl Tally {
    /// An empty tally, which also counts installed and allocatable devices if `has_inventory`.
    pub fn new(has_inventory: bool) -> Self {
        let zero = has_inventory.then_some(0.0);
        Self { installed: zero, allocatable: zero, ..Self::default() }
    }

    /// Activity is measured for a whole device, so a namespace gets the part of it that it holds.
    pub fn add(&mut self, device: &Device, namespace: Option<&str>) {
        self.installed = self.installed.map(|sum| sum + device.count);
        self.allocatable = self.allocatable.map(|sum| sum + device.allocatable);
        let held = device.held(namespace);
        self.requested.add(held, Some(true));
        if namespace.is_none() {
            self.requested.add(device.unheld(), (!device.holders_hidden).then_some(false));
        }
        let weight = if namespace.is_some() { held } else { device.count };
        self.active.add(weight, device.activity.active);
        self.useful.add(weight, device.activity.useful);
    }
}

impl Serialize for Tally {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("installed", &self.installed.map(DeviceCount))?;
        map.serialize_entry("allocatable", &self.allocatable.map(DeviceCount))?;
        let counts =
            [("requested", self.requested), ("active", self.active), ("useful", self.useful)];
        for (name, count) in counts {
            map.serialize_entry(name, &count.value().map(DeviceCount))?;
            map.serialize_entry(&format!("{name}Unknown"), &DeviceCount(count.unknown))?;
        }
        map.end()
    }
}
