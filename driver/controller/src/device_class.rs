//! A DeviceClass as the leader keeps it in order to write it.

use kube::api::{DynamicObject, ObjectMeta};
use polydra_api::classes::{KIND, Variant};
use polydra_kubernetes::ExtendedClass;
use polydra_kubernetes::objects::DeviceClassSpec;
use polydra_model::DRIVER;
use serde::Deserialize;
use serde_json::Value;

/// A DeviceClass of any driver, with all of its metadata and its spec. The slim type would not do:
/// an update must keep other people's metadata, and undo an edit to any field of the spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredClass {
    pub metadata: ObjectMeta,
    pub spec: Value,
}

impl From<DynamicObject> for StoredClass {
    fn from(mut object: DynamicObject) -> Self {
        object.metadata.managed_fields = None;
        let spec = object.data.get_mut("spec").map(Value::take).unwrap_or_default();
        Self { metadata: object.metadata, spec }
    }
}

impl StoredClass {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// The `extendedResourceName` that the API server has stored for it.
    pub fn extended_resource(&self) -> Option<&str> {
        self.spec.get("extendedResourceName")?.as_str()
    }

    /// `None` unless it has an `extendedResourceName`.
    pub fn as_extended(&self) -> Option<ExtendedClass> {
        self.extended_resource()?;
        let spec = DeviceClassSpec::deserialize(&self.spec).ok()?;
        ExtendedClass::new(self.name(), self.metadata.creation_timestamp.clone(), &spec)
    }

    /// The name of the AcceleratorClass that generated it, or `None` if it is someone else's. That
    /// AcceleratorClass may since have been deleted and created again.
    pub fn owner(&self) -> Option<&str> {
        let mut owners = self.metadata.owner_references.iter().flatten();
        let owner = owners.find(|owner| owner.controller == Some(true))?;
        let (group, _) = owner.api_version.split_once('/')?;
        let (class, _) = Variant::parse(self.metadata.name.as_ref()?)?;
        (group == DRIVER && owner.kind == KIND && owner.name == class).then_some(class)
    }
}
