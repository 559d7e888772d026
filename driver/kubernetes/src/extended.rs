//! Which DeviceClass serves an extended resource.
//!
//! On a node that has no device plugin for a resource, the scheduler allocates devices from the
//! DeviceClass whose `extendedResourceName` is that resource. Several classes may have the name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::objects::{DeviceClass, DeviceClassSpec};

/// A DeviceClass that has an `extendedResourceName`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtendedClass {
    /// The name of the DeviceClass.
    pub name: String,
    /// Its `extendedResourceName`.
    pub resource: String,
    /// When it was created, which decides between classes that name the same resource.
    pub created: Option<Time>,
    /// Whether it [can select our devices](DeviceClassSpec::can_select_our_devices).
    pub selects_our_devices: bool,
}

impl ExtendedClass {
    /// `None` for a class that names no extended resource.
    pub fn of(DeviceClass { metadata, spec }: &DeviceClass) -> Option<Self> {
        Self::new(&metadata.name, metadata.creation_timestamp.clone(), spec)
    }

    /// Like [`of`](Self::of), for a caller that has the class's name, time and spec apart.
    pub fn new(name: &str, created: Option<Time>, spec: &DeviceClassSpec) -> Option<Self> {
        (!spec.extended_resource_name.is_empty()).then(|| Self {
            name: name.to_owned(),
            resource: spec.extended_resource_name.clone(),
            created,
            selects_our_devices: spec.can_select_our_devices(),
        })
    }
}

/// The class that the scheduler uses for each resource, on every node: the newest, and of equally
/// new ones the first by name. Timestamps have whole seconds, so ties are common.
pub fn serving_classes<'a>(
    classes: impl IntoIterator<Item = &'a ExtendedClass>,
) -> BTreeMap<&'a str, &'a ExtendedClass> {
    let mut classes = Vec::from_iter(classes);
    classes.sort_by_key(|&class| (&class.created, Reverse(&class.name)));
    classes.into_iter().map(|class| (class.resource.as_str(), class)).collect()
}

/// The extended resources that the scheduler serves from our driver's slices.
pub fn resources_served_by_us<'a>(
    classes: impl IntoIterator<Item = &'a ExtendedClass>,
) -> BTreeSet<String> {
    let ours = serving_classes(classes).into_values().filter(|class| class.selects_our_devices);
    ours.map(|class| class.resource.clone()).collect()
}

#[cfg(test)]
mod tests {
    use polydra_model::DRIVER;
    use serde_json::json;

    use super::*;

    fn class(name: &str, second: u8, driver: &str) -> ExtendedClass {
        let selector = json!({"cel": {"expression": format!("device.driver == '{driver}'")}});
        let object = json!({
            "metadata": {"name": name, "creationTimestamp": format!("2026-01-01T00:00:0{second}Z")},
            "spec": {"extendedResourceName": "example.com/gpu", "selectors": [selector]},
        });
        ExtendedClass::of(&serde_json::from_value(object).unwrap()).unwrap()
    }

    #[test]
    fn the_newest_class_serves_and_of_equally_new_ones_the_first_by_name() {
        let mut classes = [class("a", 1, DRIVER), class("b", 2, DRIVER), class("c", 2, DRIVER)];
        for _ in 0..classes.len() {
            classes.rotate_left(1);
            assert_eq!(serving_classes(&classes)["example.com/gpu"].name, "b");
        }
    }

    #[test]
    fn a_newer_class_of_another_driver_takes_the_resource() {
        let ours = class("ours", 2, DRIVER);
        assert_eq!(resources_served_by_us([&ours, &class("theirs", 1, "example.com")]).len(), 1);
        assert_eq!(resources_served_by_us([&ours, &class("theirs", 3, "example.com")]).len(), 0);
    }
}
