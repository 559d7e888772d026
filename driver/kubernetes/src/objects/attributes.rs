//! A device's attributes, from a ResourceSlice or from an AcceleratorNode's status.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use polydra_model::{ATTRIBUTES, DRIVER, EXTENDED_RESOURCE_ATTRIBUTE, Value};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// The standard attribute with a device's PCI address.
pub const BUS_ID: &str = "resource.kubernetes.io/pciBusID";
/// The standard attribute that names a device's PCIe root complex.
pub const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";
/// The standard attribute with a device's NUMA node.
pub const NUMA_NODE: &str = "resource.kubernetes.io/numaNode";

/// A device's attributes, of any driver.
///
/// A large cluster has a million of these values, and a reader looks at few of them. So they are a
/// list and not a map, and a name from our own schema is not allocated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes(Vec<(Cow<'static, str>, Scalar)>);

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Scalar {
    /// A `bool` attribute.
    Bool(bool),
    /// An `int` attribute.
    Int(i64),
    /// A `string` attribute.
    Text(String),
    /// A `version` attribute, which has not been parsed.
    Version(String),
    /// A list, or a type that is newer than this code.
    Other,
}

impl Attributes {
    /// The attributes of a device of which nothing is known.
    pub const NONE: &Self = &Self(Vec::new());

    /// Each attribute under the name that the object gives it.
    pub fn as_written(&self) -> impl Iterator<Item = (&str, &Scalar)> + Clone {
        self.0.iter().map(|(name, value)| (name.as_ref(), value))
    }

    /// Each attribute, with our own domain taken off the names that have it.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Scalar)> {
        self.as_written().map(|(name, value)| {
            let unqualified = name.strip_prefix(DRIVER).and_then(|rest| rest.strip_prefix('/'));
            (unqualified.unwrap_or(name), value)
        })
    }

    /// Gives the values the types that a slice has. An AcceleratorNode's status has the driver's
    /// version as plain text.
    pub fn typed(mut self) -> Self {
        for (_, value) in self.0.iter_mut().filter(|(name, _)| name == "driverVersion") {
            if let Scalar::Text(text) = value {
                *value = Scalar::Version(std::mem::take(text));
            }
        }
        self
    }

    /// The value of an attribute, whose name has no domain if it is one of ours.
    pub fn get(&self, name: &str) -> Option<&Scalar> {
        self.iter().find(|(candidate, _)| *candidate == name).map(|(_, value)| value)
    }

    /// A string or version attribute, or `""` if there is none.
    pub fn text(&self, name: &str) -> &str {
        match self.get(name) {
            Some(Scalar::Text(text) | Scalar::Version(text)) => text,
            _ => "",
        }
    }

    /// An integer attribute, or `None` if there is none or it is negative.
    pub fn number(&self, name: &str) -> Option<u64> {
        match self.get(name)? {
            Scalar::Int(number) => (*number).try_into().ok(),
            _ => None,
        }
    }

    /// Whether the agent keeps the device from pods that ask for its `resourceName`. It does so
    /// where the kubelet would not prepare the claim that the scheduler makes for such a pod.
    pub fn is_kept_from_old_manifests(&self) -> bool {
        self.get(EXTENDED_RESOURCE_ATTRIBUTE).is_some()
            && self.text(EXTENDED_RESOURCE_ATTRIBUTE).is_empty()
    }
}

/// Converts what [`Device::attributes`](polydra_model::Device::attributes) returns.
impl From<BTreeMap<&'static str, Value>> for Attributes {
    fn from(attributes: BTreeMap<&'static str, Value>) -> Self {
        let scalar = |value| match value {
            Value::Bool(flag) => Scalar::Bool(flag),
            Value::Int(number) => Scalar::Int(number),
            Value::String(text) => Scalar::Text(text),
            Value::Version(version) => Scalar::Version(version.to_string()),
        };
        Self(attributes.into_iter().map(|(name, value)| (name.into(), scalar(value))).collect())
    }
}

impl Scalar {
    /// The value as the device model has it. `None` for a list, or a version that is not semver.
    pub fn to_value(&self) -> Option<Value> {
        match self {
            Self::Bool(flag) => Some(Value::Bool(*flag)),
            Self::Int(number) => Some(Value::Int(*number)),
            Self::Text(text) => Some(Value::String(text.clone())),
            Self::Version(text) => text.parse().ok().map(Value::Version),
            Self::Other => None,
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::Bool(flag) => flag.fmt(f),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Version(text) => text.fmt(f),
            Self::Other => f.write_str("a list"),
        }
    }
}

impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Attributes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AttributesVisitor)
    }
}

struct AttributesVisitor;

impl<'de> Visitor<'de> for AttributesVisitor {
    type Value = Attributes;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of attributes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Attributes, A::Error> {
        let mut entries = Vec::with_capacity(ATTRIBUTES.len());
        while let Some((Name(name), value)) = map.next_entry::<Name, Scalar>()? {
            let name = match ATTRIBUTES.iter().find(|(known, _)| *known == name) {
                Some((known, _)) => Cow::Borrowed(*known),
                None => Cow::Owned(name.into_owned()),
            };
            entries.push((name, value));
        }
        Ok(Attributes(entries))
    }
}

/// A key that borrows from the input, unless it has an escape.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

/// Reads both spellings of a value: an AcceleratorNode has `80` where a slice has `{"int": 80}`.
struct ScalarVisitor;

impl<'de> Visitor<'de> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an attribute's value")
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Scalar, E> {
        Ok(Scalar::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Scalar, E> {
        Ok(Scalar::Int(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Scalar, E> {
        Ok(value.try_into().map_or(Scalar::Other, Scalar::Int))
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Scalar, E> {
        Ok(Scalar::Other)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Scalar, E> {
        Ok(Scalar::Other)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Scalar, E> {
        Ok(Scalar::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Scalar, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| Scalar::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Scalar, A::Error> {
        let mut found = Scalar::Other;
        while let Some((Name(kind), value)) = map.next_entry()? {
            found = match value {
                Scalar::Text(text) if kind == "version" => Scalar::Version(text),
                value => value,
            };
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_and_typed_values_read_alike_and_odd_ones_cost_nothing() {
        let text = r#"{"model": {"string": "a"}, "polydra.dev/memoryGiB": 80,
            "v": {"version": "1.0.0"}, "list": {"ints": [1, 2]}, "ratio": 0.5, "none": null,
            "a\u0062": true}"#;
        let read: Attributes = serde_json::from_str(text).unwrap();
        assert_eq!(
            serde_json::to_string(&read).unwrap(),
            concat!(
                r#"{"model":"a","memoryGiB":80,"v":"1.0.0","#,
                r#""list":null,"ratio":null,"none":null,"ab":true}"#
            )
        );
    }
}
