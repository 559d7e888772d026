//! The writes that would give each of the chart's classes its resource, unless another class has it.

use std::collections::BTreeMap;

use polydra_api::classes::unserved::RESOURCE_ANNOTATION;
use polydra_model::DRIVER;
use serde_json::Value;

use crate::classes::DeviceClass;

/// On a class of ours, from when it gives up its resource until the others have been touched.
pub const YIELDING: &str = "polydra.dev/yielding";
/// On another's class. Its value only has to be new.
pub const TOUCHED: &str = "polydra.dev/touched";

/// Each has the class that it writes.
#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    /// Set its `extendedResourceName` to this.
    Take(&'a DeviceClass, &'a str),
    /// It has this name already.
    Keep(&'a DeviceClass, &'a str),
    /// Remove the name, and note that.
    Yield(&'a DeviceClass),
    /// Update these other classes, and then remove the note. Before Kubernetes 1.38, the scheduler
    /// forgets a name when one of two classes loses it, until the other is updated
    /// (kubernetes/kubernetes#141110).
    Touch(&'a DeviceClass, Vec<&'a DeviceClass>),
}

pub fn plan(classes: &BTreeMap<String, DeviceClass>) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for (name, class) in classes {
        let Some(resource) = resource_of(class) else { continue };
        let others = classes.iter().filter(|(other, _)| *other != name).map(|(_, other)| other);
        let rivals = Vec::from_iter(others.filter(|other| carried(other) == Some(resource)));
        let has_it = carried(class) == Some(resource);
        steps.extend(match (has_it, rivals.is_empty()) {
            (true, false) => Some(Step::Yield(class)),
            _ if annotation(class, YIELDING).is_some() => Some(Step::Touch(class, rivals)),
            (true, true) => Some(Step::Keep(class, resource)),
            (false, true) => Some(Step::Take(class, resource)),
            (false, false) => None,
        });
    }
    steps
}

/// The resource that the chart made this class for. A copy under another name is an admin's own.
/// Before an upgrade, a class may have only the field to say so.
pub fn resource_of(class: &DeviceClass) -> Option<&str> {
    let resource = annotation(class, RESOURCE_ANNOTATION).or(carried(class))?;
    let (domain, base) = resource.split_once('/')?;
    let name = format!("{}.{domain}.{DRIVER}", base.to_lowercase().replace('_', "-"));
    (class.metadata.name == Some(name)).then_some(resource)
}

fn carried(class: &DeviceClass) -> Option<&str> {
    class.spec.get("extendedResourceName").and_then(Value::as_str)
}

fn annotation<'a>(class: &'a DeviceClass, key: &str) -> Option<&'a str> {
    class.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}
