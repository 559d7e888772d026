//! Deserializing only some fields of an API object. Most of a large cluster's bytes are skipped.

use serde::{Deserialize, Deserializer};

/// Declares structs that read a part of an API object.
///
/// Every field is public, and has its name in camel case on the wire. A field that is absent or
/// `null` gets its default, and fields that are not declared are skipped. A struct may have type
/// parameters, each with a default; it then needs a `#[serde(bound = "...")]` attribute.
#[macro_export]
macro_rules! slim {
    ($(
        $(#[$struct_attribute:meta])*
        struct $name:ident $(<$($parameter:ident = $default:ty),+>)? {
            $($(#[$field_attribute:meta])* $field:ident: $type:ty),* $(,)?
        }
    )*) => {$(
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        $(#[$struct_attribute])*
        #[serde(default, rename_all = "camelCase")]
        pub struct $name $(<$($parameter = $default),+>)? {$(
            $(#[$field_attribute])*
            #[serde(deserialize_with = "polydra_kubernetes::or_default")]
            pub $field: $type
        ),*}
    )*};
}

/// Reads `null` as the default value. The API server writes some empty lists as `null`.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
