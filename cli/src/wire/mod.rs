//! Reading only some fields of API objects. Most of a large fleet's bytes are skipped.

pub mod attributes;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

/// Structs whose fields are all public, optional, and in camel case on the wire.
macro_rules! slim {
    ($($(#[$own:meta])* struct $name:ident { $($(#[$more:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        $(#[$own])*
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {$(
            $(#[$more])*
            #[serde(deserialize_with = "crate::wire::or_default")]
            pub $field: $type
        ),*}
    )*};
}
pub(crate) use slim;

slim! {
    struct Meta { name: String, namespace: String, uid: String }
    struct NodeMeta { name: String, labels: BTreeMap<String, String>, annotations: BTreeMap<String, String> }
    /// An entry of a claim's `reservedFor`.
    struct Consumer { resource: String, name: String }
}

impl Consumer {
    /// A pod's name, or the resource and name of a group of pods, such as `podgroups/train`.
    pub fn describe(&self) -> String {
        match self.resource.as_str() {
            "" | "pods" => self.name.clone(),
            resource => format!("{resource}/{}", self.name),
        }
    }
}

/// The API server writes some empty lists as `null`.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
