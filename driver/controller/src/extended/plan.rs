//! Plans the writes that give each of the chart's DeviceClasses its extended resource, unless
//! another DeviceClass has that resource.

use std::collections::BTreeMap;

use polydra_api::classes::unserved::RESOURCE_ANNOTATION;
use polydra_model::DRIVER;

use crate::device_class::StoredClass;

/// Marks a class of ours from when it gives up its resource until the other classes with that
/// resource have been updated. A new leader finds the unfinished work by it.
pub const YIELDING: &str = "polydra.dev/yielding";
/// The annotation by which we update someone else's class. Its value only has to be new.
pub const TOUCHED: &str = "polydra.dev/touched";

/// What to do with one of the chart's classes.
#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    /// Set its `extendedResourceName`.
    Take { class: &'a StoredClass, resource: &'a str },
    /// It has the right `extendedResourceName` already.
    Keep { class: &'a StoredClass, resource: &'a str },
    /// Remove its `extendedResourceName`, which another class has too, and mark it as yielding.
    Yield { class: &'a StoredClass },
    /// Update the other classes that have the resource, and then remove the mark. Before Kubernetes
    /// 1.38, the scheduler forgets a resource when one of two classes loses it, until the other is
    /// updated (kubernetes/kubernetes#141110).
    Touch { class: &'a StoredClass, others: Vec<&'a StoredClass> },
}

pub fn plan(classes: &BTreeMap<String, StoredClass>) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for (name, class) in classes {
        let Some(resource) = intended_resource(class) else { continue };
        let has_resource = |class: &StoredClass| class.extended_resource() == Some(resource);
        let others = classes.iter().filter(|(other, _)| *other != name).map(|(_, other)| other);
        let others = Vec::from_iter(others.filter(|other| has_resource(other)));
        steps.extend(match (has_resource(class), others.is_empty()) {
            (true, false) => Some(Step::Yield { class }),
            _ if class.annotation(YIELDING).is_some() => Some(Step::Touch { class, others }),
            (true, true) => Some(Step::Keep { class, resource }),
            (false, true) => Some(Step::Take { class, resource }),
            (false, false) => None,
        });
    }
    steps
}

/// The resource that the chart made this class for, or `None` if it is not one of the chart's. A
/// copy under another name is an admin's own. Before an upgrade, a class may lack the annotation
/// and have only its `extendedResourceName` to go by.
pub fn intended_resource(class: &StoredClass) -> Option<&str> {
    let resource = class.annotation(RESOURCE_ANNOTATION).or(class.extended_resource())?;
    let (domain, base) = resource.split_once('/')?;
    let name = format!("{}.{domain}.{DRIVER}", base.to_lowercase().replace('_', "-"));
    (class.name() == name).then_some(resource)
}
