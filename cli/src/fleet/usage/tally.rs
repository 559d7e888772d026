//! The five states, added up.

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::fleet::device::{Amount, Device};

/// A number of devices, and how many more there are that may or may not count.
#[derive(Clone, Copy, Default)]
pub struct Count {
    pub known: f64,
    pub unknown: f64,
    /// Whether there was any answer, be it no.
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

    /// `None` where 0 would only mean that nothing is known.
    pub fn value(&self) -> Option<f64> {
        (self.is_answered || self.unknown == 0.0).then_some(self.known)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// These two mean nothing for a namespace, and a tenant may not know them.
    pub installed: Option<f64>,
    pub allocatable: Option<f64>,
    pub requested: Count,
    pub active: Count,
    pub useful: Count,
}

impl Tally {
    pub const OF_DEVICES: Self = {
        let none = Count { known: 0.0, unknown: 0.0, is_answered: false };
        Self {
            installed: Some(0.0),
            allocatable: Some(0.0),
            requested: none,
            active: none,
            useful: none,
        }
    };

    /// Activity is measured by device. For one namespace, it counts as far as that holds the device.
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
        map.serialize_entry("installed", &self.installed.map(Amount))?;
        map.serialize_entry("allocatable", &self.allocatable.map(Amount))?;
        let counts =
            [("requested", self.requested), ("active", self.active), ("useful", self.useful)];
        for (name, count) in counts {
            map.serialize_entry(name, &count.value().map(Amount))?;
            map.serialize_entry(&format!("{name}Unknown"), &Amount(count.unknown))?;
        }
        map.end()
    }
}
