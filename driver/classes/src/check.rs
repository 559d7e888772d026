//! One question about a device, which the scheduler asks in CEL and we ask directly.

use polydra_model::{DRIVER, Precision, Value};
use semver::Version;

use crate::Attributes;

/// Each reads a selector attribute, which every device has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    Is(&'static str, String),
    OneOf(&'static str, Vec<&'static str>),
    Flag(&'static str, bool),
    MinMemory(u32),
    MaxMemory(u32),
    Precision(Precision),
    MinDriver(Version),
    DriverBelow(Version),
}

impl Check {
    /// For a device of our driver; on another's it is an error.
    pub fn cel(&self) -> String {
        let a = format!("device.attributes[{}]", quoted(DRIVER));
        let driver = |version: &Version| {
            format!("{a}.driverVersion.compareTo(semver({}))", quoted(&version.to_string()))
        };
        match self {
            Self::Is(name, text) => format!("{a}.{name} == {}", quoted(text)),
            Self::OneOf(name, words) => {
                let words: Vec<_> = words.iter().map(|word| quoted(word)).collect();
                format!("{a}.{name} in [{}]", words.join(", "))
            }
            Self::Flag(name, value) => format!("{a}.{name} == {value}"),
            Self::MinMemory(gib) => format!("{a}.memoryGiB >= {gib}"),
            Self::MaxMemory(gib) => format!("{a}.memoryGiB <= {gib}"),
            Self::Precision(precision) => {
                format!(r#"{} in {a}.precisions.split(",")"#, quoted(precision.as_str()))
            }
            Self::MinDriver(version) => format!("{} >= 0", driver(version)),
            Self::DriverBelow(version) => format!("{} < 0", driver(version)),
        }
    }

    pub fn holds(&self, device: &Attributes) -> bool {
        let memory = || match device.get("memoryGiB") {
            Some(Value::Int(gib)) => Some(*gib),
            _ => None,
        };
        let driver = |other| match device.get("driverVersion") {
            Some(Value::Version(own)) => Some(own.cmp_precedence(other)),
            _ => None,
        };
        match self {
            Self::Is(name, text) => device.text(name) == text,
            Self::OneOf(name, words) => words.contains(&device.text(name)),
            Self::Flag(name, value) => device.get(name) == Some(&Value::Bool(*value)),
            Self::MinMemory(gib) => memory().is_some_and(|own| own >= i64::from(*gib)),
            Self::MaxMemory(gib) => memory().is_some_and(|own| own <= i64::from(*gib)),
            Self::Precision(precision) => {
                device.text("precisions").split(',').any(|own| own == precision.as_str())
            }
            Self::MinDriver(version) => driver(version).is_some_and(|order| order.is_ge()),
            Self::DriverBelow(version) => driver(version).is_some_and(|order| order.is_lt()),
        }
    }
}

/// Any text as a CEL string literal. Each of JSON's escapes means the same in CEL.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
