//! Lets kube watch the slim types.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::objects::{HasMetadata, Pod};

/// What kube's watcher requires of an object's type.
pub trait Watchable: Resource + Clone + DeserializeOwned + fmt::Debug + Send + 'static {}

impl<K: Resource + Clone + DeserializeOwned + fmt::Debug + Send + 'static> Watchable for K {}

/// A slim object, with the `ObjectMeta` that kube identifies it by. It dereferences to the object.
#[derive(Clone)]
pub struct Watched<T> {
    /// Has only the name, the namespace, the UID and the resource version.
    identity: ObjectMeta,
    object: T,
}

/// The pods of all namespaces, as the slim type.
pub fn pods(client: Client) -> Api<Watched<Pod>> {
    Api::all_with(client, &ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&()))
}

impl<T> Watched<T> {
    /// The object itself.
    pub fn into_inner(self) -> T {
        self.object
    }
}

impl<T> Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<'de, T: HasMetadata + Deserialize<'de>> Deserialize<'de> for Watched<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::deserialize(deserializer)?;
        let metadata = object.metadata();
        let unless_empty = |text: &String| (!text.is_empty()).then(|| text.clone());
        let identity = ObjectMeta {
            name: unless_empty(&metadata.name),
            namespace: unless_empty(&metadata.namespace),
            uid: unless_empty(&metadata.uid),
            resource_version: unless_empty(&metadata.resource_version),
            ..ObjectMeta::default()
        };
        Ok(Self { identity, object })
    }
}

/// Shows only the name, which keeps the code that prints every field out of the agent.
impl<T> fmt::Debug for Watched<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watched").field(&self.identity.name).finish()
    }
}

impl<T> Resource for Watched<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.identity
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.identity
    }
}
