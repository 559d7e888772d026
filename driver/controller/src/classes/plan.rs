//! Plans the writes that make the DeviceClasses match the AcceleratorClasses.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use polydra_api::classes::{AcceleratorClass, CLASS_LABEL, Stage, Variant};
use polydra_api::enforcing_config;
use serde_json::{Map, json};

use super::enforcement::Enforcement;
use crate::device_class::StoredClass;

/// What to do with one DeviceClass.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Create it, or update it if it has a resource version.
    Write(StoredClass),
    /// Delete it, if it is still in this state.
    Delete(StoredClass),
    /// Leave it alone and report that, because someone else's DeviceClass has the name.
    Yield,
}

#[derive(Debug, PartialEq)]
pub struct Step {
    /// The name of the AcceleratorClass.
    pub class: String,
    pub device_class: String,
    pub action: Action,
}

/// A canary's DeviceClass is left as it is while the policy's enforcement is unknown, and must not
/// exist while the policy is not enforced.
pub fn plan(
    classes: &BTreeMap<String, AcceleratorClass>,
    existing: &BTreeMap<String, StoredClass>,
    enforcement: &Enforcement,
) -> Vec<Step> {
    let (mut steps, mut kept) = (Vec::new(), BTreeSet::new());
    for (name, class) in classes.iter().filter(|(_, class)| !is_being_deleted(class)) {
        let rules = class.spec.rules();
        for variant in class.spec.variants() {
            let device_class = variant.name(name);
            let old = existing.get(&device_class);
            let new = generated(class, &device_class, rules.selectors(variant), old);
            let action = match enforcement {
                _ if old.is_some_and(|old| old.owner().is_none()) => Some(Action::Yield),
                Enforcement::Unknown if is_canary(class, variant) => None,
                Enforcement::Off(_) if is_canary(class, variant) => continue,
                _ => (old != Some(&new)).then_some(Action::Write(new)),
            };
            kept.insert(device_class.clone());
            steps.extend(action.map(|action| Step { class: name.clone(), device_class, action }));
        }
    }
    for (name, old) in existing.iter().filter(|(name, _)| !kept.contains(*name)) {
        // While a class is being deleted, its DeviceClasses are left to the garbage collector,
        // since the user may have asked to orphan them.
        if let Some(class) =
            old.owner().filter(|class| !classes.get(*class).is_some_and(is_being_deleted))
        {
            let action = Action::Delete(old.clone());
            steps.push(Step { class: class.into(), device_class: name.clone(), action });
        }
    }
    steps
}

pub fn is_being_deleted(class: &AcceleratorClass) -> bool {
    class.metadata.deletion_timestamp.is_some()
}

fn is_canary(class: &AcceleratorClass, variant: Variant) -> bool {
    class.spec.implementations.iter().any(|implementation| {
        implementation.stage == Stage::Canary
            && variant == Variant::Implementation(&implementation.name)
    })
}

/// The DeviceClass as it should be. We own its whole spec, but keep other people's labels,
/// annotations and finalizers.
fn generated(
    class: &AcceleratorClass,
    name: &str,
    expressions: Vec<String>,
    old: Option<&StoredClass>,
) -> StoredClass {
    let mut metadata = old.map(|old| old.metadata.clone()).unwrap_or_default();
    metadata.name = Some(name.into());
    metadata.labels.get_or_insert_default().insert(CLASS_LABEL.into(), class.name_any());
    let owners = metadata.owner_references.get_or_insert_default();
    owners.retain(|owner| owner.controller != Some(true));
    owners.extend(class.owner_ref(&()).map(|mut owner| {
        owner.controller = Some(true);
        owner
    }));
    let selectors = expressions.into_iter().map(|text| json!({"cel": {"expression": text}}));
    let mut spec = Map::from_iter([("selectors".into(), selectors.collect())]);
    let config = enforcing_config(&class.spec.capabilities.enforced);
    spec.extend(config.map(|config| ("config".into(), config)));
    StoredClass { metadata, spec: spec.into() }
}
