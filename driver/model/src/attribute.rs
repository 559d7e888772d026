//! The attributes that devices publish. Users' selectors read them, so their names and types are a
//! public API.

use std::fmt;

use semver::Version;
use serde::{Serialize, Serializer};

/// The API server rejects a whole ResourceSlice if one of its strings is longer than this.
const MAX_STRING_BYTES: usize = 64;

/// The types that Kubernetes allows an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeType {
    /// True or false.
    Bool,
    /// A signed 64-bit integer.
    Int,
    /// A string of at most 64 bytes.
    String,
    /// A strict semantic version.
    Version,
}

/// The attribute by which a DeviceClass for an extended resource selects its devices.
///
/// It repeats `resourceName`, or is empty if the kubelet would not prepare the claims that the
/// scheduler makes for an extended resource. A device that lacks it counts by its `resourceName`,
/// so that an old agent which a failed upgrade has left in place goes on serving.
pub const EXTENDED_RESOURCE_ATTRIBUTE: &str = "extendedResourceName";

/// The attributes that mean the same in every family.
pub const ATTRIBUTES: &[(&str, AttributeType)] = &[
    ("vendor", AttributeType::String),
    ("kind", AttributeType::String),
    ("model", AttributeType::String),
    ("architecture", AttributeType::String),
    ("runtime", AttributeType::String),
    ("id", AttributeType::String),
    ("memoryGiB", AttributeType::Int),
    ("precisions", AttributeType::String),
    ("interconnect", AttributeType::String),
    ("partition", AttributeType::String),
    ("shared", AttributeType::Bool),
    ("rdma", AttributeType::Bool),
    ("ecc", AttributeType::Bool),
    ("driverVersion", AttributeType::Version),
    ("stack", AttributeType::String),
    ("parent", AttributeType::String),
    ("island", AttributeType::String),
    ("fabric", AttributeType::String),
    ("group2", AttributeType::String),
    ("group4", AttributeType::String),
    ("group8", AttributeType::String),
    ("resourceName", AttributeType::String),
    ("enforced", AttributeType::String),
    ("passthrough", AttributeType::Bool),
    ("resource.kubernetes.io/pcieRoot", AttributeType::String),
    ("resource.kubernetes.io/pciBusID", AttributeType::String),
    ("resource.kubernetes.io/numaNode", AttributeType::Int),
];

/// The value of one attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// True or false.
    Bool(bool),
    /// A signed 64-bit integer.
    Int(i64),
    /// A string. Make it with [`Value::text`], which keeps it within the API server's limit.
    String(String),
    /// A strict semantic version.
    Version(Version),
}

impl Value {
    /// A string, cut to the length that the API server accepts.
    pub fn text(text: &str) -> Self {
        let (fitting, _) = text.split_at(text.floor_char_boundary(MAX_STRING_BYTES));
        Self::String(fitting.to_owned())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::String(value) => value.fmt(f),
            Self::Version(value) => value.fmt(f),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Int(value) => serializer.serialize_i64(*value),
            Self::String(_) | Self::Version(_) => serializer.collect_str(self),
        }
    }
}

/// The first three numbers of a vendor's version, as a strict semantic version. A number that is
/// missing counts as 0.
pub fn lenient_version(text: &str) -> Version {
    let text = text.trim().trim_start_matches(['v', 'V']);
    let numeric = text.split(|c: char| !c.is_ascii_digit() && c != '.').next();
    let mut numbers =
        numeric.unwrap_or("").split('.').map_while(|part| part.parse::<u32>().ok()).fuse();
    let mut next = || numbers.next().map_or(0, u64::from);
    Version::new(next(), next(), next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vendor_versions_become_strict_semver() {
        for (raw, expected) in [
            ("550.163.01", "550.163.1"),
            ("550.54", "550.54.0"),
            ("6.12.12.4", "6.12.12"),
            ("v1.34.3+k3s1", "1.34.3"),
            ("1.7.24~ds1", "1.7.24"),
            ("6.8-2.1", "6.8.0"),
            ("1..3", "1.0.0"),
            ("", "0.0.0"),
            ("unknown", "0.0.0"),
            ("99999999999999999999999.1", "0.0.0"),
        ] {
            assert_eq!(lenient_version(raw).to_string(), expected, "{raw:?}");
        }
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(Value::text(&"€".repeat(30)), Value::String("€".repeat(21)));
    }
}
