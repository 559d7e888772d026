//! A device's attributes, as a ResourceSlice publishes them.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use polydra_model::{Device, EXTENDED_RESOURCE_ATTRIBUTE, Value};

/// Every attribute that a [`Check`](crate::classes::Check) reads. None of them tells one device
/// from another of the same kind.
const CHECKED: [&str; 15] = [
    "vendor",
    "kind",
    "model",
    "architecture",
    "runtime",
    "memoryGiB",
    "precisions",
    "interconnect",
    "partition",
    "shared",
    "enforced",
    "rdma",
    "ecc",
    "driverVersion",
    "stack",
];

/// The extended resource that a device counts as, and the same name where DRA can serve it as that.
const RESOURCE_NAMES: [&str; 2] = ["resourceName", EXTENDED_RESOURCE_ATTRIBUTE];

/// A device's attributes by name. Names in our own domain are unqualified.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes(pub BTreeMap<String, Value>);

impl Attributes {
    /// Keeps only the attributes that our classes can ask about. Most devices of a fleet are then
    /// equal.
    pub fn checked_by_classes(mut self) -> Self {
        self.0.retain(|name, _| CHECKED.iter().chain(&RESOURCE_NAMES).any(|kept| kept == name));
        self
    }

    /// The value of an attribute, if the device has it.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// A string attribute, or `""` if the device has no such string.
    pub fn text(&self, name: &str) -> &str {
        match self.get(name) {
            Some(Value::String(text)) => text,
            _ => "",
        }
    }
}

impl Hash for Attributes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for value in self.0.values() {
            match value {
                Value::Bool(flag) => flag.hash(state),
                Value::Int(number) => number.hash(state),
                Value::String(text) => text.hash(state),
                Value::Version(version) => version.hash(state),
            }
        }
    }
}

/// Reads a slice's device. A value of a type that the model lacks, such as a list, is left out.
impl From<&polydra_kubernetes::objects::Attributes> for Attributes {
    fn from(published: &polydra_kubernetes::objects::Attributes) -> Self {
        let values = published.iter().map(|(name, value)| Some((name.into(), value.to_value()?)));
        Self(values.flatten().collect())
    }
}

impl From<&Device> for Attributes {
    fn from(device: &Device) -> Self {
        Self(device.attributes().into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}
