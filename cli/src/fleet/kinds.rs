//! Which DRA drivers and extended resources stand for accelerators, and of what family.

use polydra_api::node_status::NodeStatus;
use polydra_families::{Families, capacity};
use polydra_kubernetes::objects::{Node, Quantities};
use polydra_model::{DRIVER, Quantity};

pub struct AcceleratorKinds {
    pub families: Families,
    /// The drivers and resources that the user has named with `--also`.
    also: Vec<String>,
}

impl AcceleratorKinds {
    pub fn new(also: &[String]) -> Self {
        Self { families: Families::new(&Default::default()), also: also.into() }
    }

    /// Whether the driver is known to serve accelerators.
    pub fn has_driver(&self, name: &str) -> bool {
        self.classify_driver(name) == Some(true)
    }

    /// Whether we cannot tell what kind of device the driver serves.
    pub fn is_unknown_driver(&self, name: &str) -> bool {
        self.classify_driver(name).is_none()
    }

    pub fn has_resource(&self, name: &str) -> bool {
        self.is_named(name) || capacity::counts_accelerators(name)
    }

    /// The family of a driver's device, or `""` if it is not known.
    pub fn family_of(&self, driver: &str, device: &str) -> &'static str {
        let ours = self.families.of_device(device).filter(|_| driver == DRIVER);
        ours.map(|family| family.name())
            .or_else(|| self.families.of_dra_driver(driver))
            .unwrap_or_default()
    }

    /// The accelerator resources among a node's, each with its count, if that is above zero.
    pub fn counts<'a>(&self, resources: &'a Quantities) -> impl Iterator<Item = (&'a str, f64)> {
        let counts = resources.iter().map(|(name, amount)| (name.as_str(), to_number(*amount)));
        counts.filter(|(name, count)| *count > 0.0 && self.has_resource(name))
    }

    /// Whether `resource` counts the devices of a family that have this `resourceName`.
    pub fn covers(&self, resource: &str, family: &str, resource_name: &str) -> bool {
        resource == resource_name || self.families.of_resource(resource) == Some(family)
    }

    /// A node's accelerator resources of which its agent, if it has one, reports no device.
    pub fn unreported<'a>(&self, node: &'a Node, report: Option<&NodeStatus>) -> Vec<&'a str> {
        let is_reported = |resource: &str| {
            report.iter().flat_map(|report| &report.devices).any(|device| {
                self.covers(resource, &device.family, device.attributes.text("resourceName"))
            })
        };
        let resources = self.counts(&node.status.capacity).map(|(resource, _)| resource);
        resources.filter(|resource| !is_reported(resource)).collect()
    }

    fn classify_driver(&self, name: &str) -> Option<bool> {
        if name == DRIVER || self.is_named(name) {
            return Some(true);
        }
        capacity::serves_accelerators(name)
    }

    fn is_named(&self, name: &str) -> bool {
        self.also.iter().any(|named| named == name)
    }
}

/// A quantity, near enough to count devices and bytes by. A negative one is 0.
pub fn to_number(quantity: Quantity) -> f64 {
    quantity.to_u64().unwrap_or_default() as f64
}
