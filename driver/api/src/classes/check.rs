//! One question about a device, which the scheduler asks in CEL and we ask directly.

use polydra_model::{DRIVER, Precision, Value};
use semver::Version;

use super::attributes::Attributes;
use crate::enforcement::Enforceable;

/// A condition on one attribute. An agent publishes every attribute, but an autoscaler invents
/// devices under our driver's name that have none, and one selector that fails aborts the whole
/// allocation. So a missing attribute counts as an unknown one: empty, false or 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    /// The named attribute is this string.
    Is(&'static str, String),
    /// The named attribute is not this string.
    IsNot(&'static str, &'static str),
    /// The named attribute is a string that is not empty.
    IsSet(&'static str),
    /// The named attribute is one of these strings.
    OneOf(&'static str, Vec<&'static str>),
    /// The named attribute is this boolean.
    Flag(&'static str, bool),
    /// The device has at least this many GiB.
    MinMemory(u32),
    /// The device has at most this many GiB.
    MaxMemory(u32),
    /// The device accelerates this number format.
    Precision(Precision),
    /// The device is not shared, or its shares have an enforced limit on this.
    Enforced(Enforceable),
    /// The driver has at least this version.
    MinDriver(Version),
    /// The driver has a lower version than this.
    DriverBelow(Version),
}

const EXCLUSIVE: Check = Check::Flag("shared", false);

impl Check {
    pub(crate) fn attribute(&self) -> &'static str {
        match self {
            Self::Is(name, _)
            | Self::IsNot(name, _)
            | Self::IsSet(name)
            | Self::OneOf(name, _)
            | Self::Flag(name, _) => name,
            Self::MinMemory(_) | Self::MaxMemory(_) => "memoryGiB",
            Self::Precision(_) => "precisions",
            Self::Enforced(_) => "enforced",
            Self::MinDriver(_) | Self::DriverBelow(_) => "driverVersion",
        }
    }

    /// The condition in CEL. It evaluates without error on any device.
    pub fn cel(&self) -> String {
        let name = self.attribute();
        let unknown = match self {
            Self::Is(..) | Self::IsNot(..) | Self::IsSet(_) | Self::OneOf(..) => r#""""#,
            Self::Flag(..) => "false",
            Self::MinMemory(_) | Self::MaxMemory(_) => "0",
            Self::MinDriver(_) | Self::DriverBelow(_) => r#"semver("0.0.0")"#,
            // The API server cannot estimate the size of the result of `orValue`, so it would
            // refuse an expression that splits it as too costly.
            Self::Precision(_) => {
                return format!("({} && {})", has_cel(name), self.cel_if_present());
            }
            Self::Enforced(_) => {
                let (exclusive, listed) = (EXCLUSIVE.cel(), self.cel_if_present());
                return format!("({exclusive} || {} && {listed})", has_cel(name));
            }
        };
        self.compare(&format!("{}.?{name}.orValue({unknown})", attributes_cel()))
    }

    /// The condition in shorter CEL, which fails on a device that lacks the attribute.
    pub(crate) fn cel_if_present(&self) -> String {
        self.compare(&format!("{}.{}", attributes_cel(), self.attribute()))
    }

    fn compare(&self, value: &str) -> String {
        let order = |version: &Version| {
            format!("{value}.compareTo(semver({}))", quoted(&version.to_string()))
        };
        let lists = |item: &str| format!(r#"{} in {value}.split(",")"#, quoted(item));
        match self {
            Self::Is(_, text) => format!("{value} == {}", quoted(text)),
            Self::IsNot(_, text) => format!("{value} != {}", quoted(text)),
            Self::IsSet(_) => format!(r#"{value} != """#),
            Self::OneOf(_, allowed) => {
                let allowed: Vec<_> = allowed.iter().map(|text| quoted(text)).collect();
                format!("{value} in [{}]", allowed.join(", "))
            }
            Self::Flag(_, wanted) => format!("{value} == {wanted}"),
            Self::MinMemory(gib) => format!("{value} >= {gib}"),
            Self::MaxMemory(gib) => format!("{value} <= {gib}"),
            Self::Precision(precision) => lists(precision.as_str()),
            Self::Enforced(resource) => lists(resource.as_str()),
            Self::MinDriver(version) => format!("{} >= 0", order(version)),
            Self::DriverBelow(version) => format!("{} < 0", order(version)),
        }
    }

    /// Whether the device meets the condition. The answer is that of [`Self::cel`].
    pub fn holds(&self, device: &Attributes) -> bool {
        let name = self.attribute();
        let memory = || match device.get(name) {
            Some(Value::Int(gib)) => *gib,
            _ => 0,
        };
        let order = |other| match device.get(name) {
            Some(Value::Version(driver)) => driver.cmp_precedence(other),
            _ => Version::new(0, 0, 0).cmp_precedence(other),
        };
        let lists = |item: &str| device.text(name).split(',').any(|listed| listed == item);
        match self {
            Self::Is(_, text) => device.text(name) == text,
            Self::IsNot(_, text) => device.text(name) != *text,
            Self::IsSet(_) => !device.text(name).is_empty(),
            Self::OneOf(_, allowed) => allowed.contains(&device.text(name)),
            Self::Flag(_, wanted) => (device.get(name) == Some(&Value::Bool(true))) == *wanted,
            Self::MinMemory(gib) => memory() >= i64::from(*gib),
            Self::MaxMemory(gib) => memory() <= i64::from(*gib),
            Self::Precision(precision) => lists(precision.as_str()),
            Self::Enforced(resource) => EXCLUSIVE.holds(device) || lists(resource.as_str()),
            Self::MinDriver(version) => order(version).is_ge(),
            Self::DriverBelow(version) => order(version).is_lt(),
        }
    }
}

fn attributes_cel() -> String {
    format!("device.attributes[{}]", quoted(DRIVER))
}

/// CEL for whether the device has the named attribute.
pub(crate) fn has_cel(name: &str) -> String {
    format!("has({}.{name})", attributes_cel())
}

/// Any text as a CEL string literal. Each of JSON's escapes means the same in CEL.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
