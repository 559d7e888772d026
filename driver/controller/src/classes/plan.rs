//! The writes that would make the DeviceClasses match the AcceleratorClasses.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::{DynamicObject, ObjectMeta};
use kube::{Resource, ResourceExt};
use polydra_api::classes::{AcceleratorClass, CLASS_LABEL, KIND, Stage, Variant};
use polydra_model::DRIVER;
use polydra_slices::ExtendedClass;
use serde_json::{Value, json};

use super::guard::Enforcement;

/// The same in every API version.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceClass {
    pub metadata: ObjectMeta,
    pub spec: Value,
}

impl DeviceClass {
    pub fn read(mut object: DynamicObject) -> Option<Self> {
        object.metadata.managed_fields = None;
        let spec = object.data.get_mut("spec").map(Value::take).unwrap_or_default();
        Some(Self { metadata: object.metadata, spec })
    }

    /// `None` unless it carries the name of an extended resource.
    pub fn extended(&self) -> Option<ExtendedClass> {
        self.spec.get("extendedResourceName")?;
        let (metadata, data) = (self.metadata.clone(), json!({"spec": self.spec}));
        ExtendedClass::read(&DynamicObject { types: None, metadata, data })
    }

    /// The AcceleratorClass that generated it, which may since have been deleted and made anew.
    pub fn owner(&self) -> Option<&str> {
        let mut owners = self.metadata.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true))?;
        let (group, _) = owner.api_version.split_once('/')?;
        let (class, _) = Variant::parse(self.metadata.name.as_ref()?)?;
        (group == DRIVER && owner.kind == KIND && owner.name == class).then_some(class)
    }
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// An update if it has a resource version.
    Write(DeviceClass),
    Delete(DeviceClass),
    /// Someone else's DeviceClass has the name.
    Yield,
}

#[derive(Debug, PartialEq)]
pub struct Step {
    pub class: String,
    pub device_class: String,
    pub action: Action,
}

/// A canary is left as it is while its guard is unknown, and has no DeviceClass while that is off.
pub fn plan(
    classes: &BTreeMap<String, AcceleratorClass>,
    existing: &BTreeMap<String, DeviceClass>,
    guard: &Enforcement,
) -> Vec<Step> {
    let (mut steps, mut kept) = (Vec::new(), BTreeSet::new());
    for (name, class) in classes.iter().filter(|(_, class)| !is_going(class)) {
        let rules = class.spec.rules();
        for variant in class.spec.variants() {
            let device_class = variant.name(name);
            let old = existing.get(&device_class);
            let new = generated(class, &device_class, rules.selectors(variant), old);
            let action = match guard {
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
        // While a class is being deleted, the garbage collector does as its deleter asked.
        if let Some(class) = old.owner().filter(|class| !classes.get(*class).is_some_and(is_going))
        {
            let action = Action::Delete(old.clone());
            steps.push(Step { class: class.into(), device_class: name.clone(), action });
        }
    }
    steps
}

pub fn is_going(class: &AcceleratorClass) -> bool {
    class.metadata.deletion_timestamp.is_some()
}

fn is_canary(class: &AcceleratorClass, variant: Variant) -> bool {
    let mut canaries = class.spec.implementations.iter().filter(|own| own.stage == Stage::Canary);
    canaries.any(|own| variant == Variant::Implementation(&own.name))
}

/// The whole spec is ours. Other labels, annotations and finalizers stay.
fn generated(
    class: &AcceleratorClass,
    name: &str,
    expressions: Vec<String>,
    old: Option<&DeviceClass>,
) -> DeviceClass {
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
    DeviceClass { metadata, spec: json!({"selectors": selectors.collect::<Vec<_>>()}) }
}
