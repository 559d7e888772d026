//! A device's attributes, from a node's status or from a slice.

use std::borrow::Cow;
use std::fmt;

use polydra_model::{ATTRIBUTES, DRIVER, EXTENDED_RESOURCE_ATTRIBUTE};
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

pub const BUS_ID: &str = "resource.kubernetes.io/pciBusID";
pub const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";
pub const NUMA_NODE: &str = "resource.kubernetes.io/numaNode";

/// A list, since a fleet has a million of these values and reads few.
#[derive(Clone, Debug, Default)]
pub struct Attributes(Vec<(Cow<'static, str>, Scalar)>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Text(String),
    Version(String),
    /// A list, or a type that is newer than we are.
    Other,
}

impl Attributes {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn as_written(&self) -> impl Iterator<Item = (&str, &Scalar)> + Clone {
        self.0.iter().map(|(name, value)| (name.as_ref(), value))
    }

    /// With our own names unqualified.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Scalar)> {
        self.as_written().map(|(name, value)| {
            (name.strip_prefix(DRIVER).and_then(|it| it.strip_prefix('/')).unwrap_or(name), value)
        })
    }

    /// As a slice would have them. A node's status has the version as plain text.
    pub fn typed(mut self) -> Self {
        for (_, value) in self.0.iter_mut().filter(|(name, _)| name == "driverVersion") {
            if let Scalar::Text(text) = value {
                *value = Scalar::Version(std::mem::take(text));
            }
        }
        self
    }

    /// `""` if there is none.
    pub fn text(&self, name: &str) -> &str {
        match self.iter().find(|(own, _)| *own == name) {
            Some((_, Scalar::Text(text) | Scalar::Version(text))) => text,
            _ => "",
        }
    }

    /// Whether its agent keeps it from pods that ask for its `resourceName`, for the kubelet's sake.
    pub fn is_kept_from_old_manifests(&self) -> bool {
        self.iter().any(|(name, _)| name == EXTENDED_RESOURCE_ATTRIBUTE)
            && self.text(EXTENDED_RESOURCE_ATTRIBUTE).is_empty()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        match self.iter().find(|(own, _)| *own == name)? {
            (_, Scalar::Int(number)) => (*number).try_into().ok(),
            _ => None,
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
        deserializer.deserialize_map(Entries)
    }
}

struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Attributes;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of attributes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Attributes, A::Error> {
        let mut all = Vec::with_capacity(ATTRIBUTES.len());
        while let Some((Name(name), value)) = map.next_entry::<Name, Scalar>()? {
            let known = ATTRIBUTES.iter().find(|(own, _)| *own == name);
            all.push((known.map_or_else(|| name.into_owned().into(), |own| own.0.into()), value));
        }
        Ok(Attributes(all))
    }
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PlainOrTyped)
    }
}

/// A status has `80` where a slice has `{"int": 80}`.
struct PlainOrTyped;

impl<'de> Visitor<'de> for PlainOrTyped {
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
        let text = r#"{"model": {"string": "a"}, "polydra.dev/memoryGiB": 80, "v": {"version": "1.0.0"},
            "list": {"ints": [1, 2]}, "ratio": 0.5, "none": null, "a\u0062": true}"#;
        let read: Attributes = serde_json::from_str(text).unwrap();
        assert_eq!(
            serde_json::to_string(&read).unwrap(),
            r#"{"model":"a","memoryGiB":80,"v":"1.0.0","list":null,"ratio":null,"none":null,"ab":true}"#
        );
    }
}
