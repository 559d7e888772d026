//! A choice of devices by their name or attributes, in any letter case.

use std::collections::BTreeMap;
use std::fmt;

use polydra_families::Families;
use polydra_model::pci::Address;
use polydra_model::{ATTRIBUTES, AttributeType, Device, Kind, Value, is_within, lenient_version};

use crate::field_error::FieldError;

/// A matcher as the admin wrote it. Each value is read as text and then given its attribute's type,
/// so that `id: 0123` and `memoryGiB: "80"` both work.
pub type Written = BTreeMap<String, String>;

const NAME: &str = "name";
const BUS_ID: &str = "resource.kubernetes.io/pciBusID";
/// Some families have nothing but a PCI address to put in these attributes, so any form of that
/// address matches.
const IDS: [&str; 2] = ["id", "parent"];

/// Matches the devices that meet all its conditions. Its `Display` is what the admin wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matcher {
    conditions: Vec<Condition>,
    written: Written,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Condition {
    /// The device has this name, or is a part of the device that does.
    Name(String),
    BusId(Address),
    Attribute(&'static str, Value),
}

impl Matcher {
    pub fn new(written: &Written, families: &Families) -> Result<Self, FieldError> {
        let of_families = families.iter().flat_map(|family| family.info().attributes).copied();
        let texts = of_families.chain([NAME]).map(|name| (name, AttributeType::String));
        let schema: Vec<_> = ATTRIBUTES.iter().copied().chain(texts).collect();
        let condition = |(key, text): (&String, &String)| {
            let Some((name, kind)) = schema.iter().find(|(name, _)| is_key_of(key, name)) else {
                let names: Vec<_> = schema.iter().map(|(name, _)| *name).collect();
                let message = format!("unknown attribute; expected one of {}", names.join(", "));
                return Err(FieldError::at(key, message));
            };
            Condition::new(name, *kind, text.trim()).map_err(|expected| {
                FieldError::at(key, format!("expected {expected}, found {text:?}"))
            })
        };
        let conditions = written.iter().map(condition).collect::<Result<_, _>>()?;
        Ok(Self { conditions, written: written.clone() })
    }

    /// The matcher in a rule's `devices` field. A rule without that field is for every device.
    pub fn of_rule(written: Option<Written>, families: &Families) -> Result<Self, FieldError> {
        Self::new(&written.unwrap_or_default(), families).map_err(|error| error.within("devices"))
    }

    pub fn asks_for(&self, attribute: &str) -> bool {
        self.conditions.iter().any(|condition| condition.attribute() == Some(attribute))
    }

    pub fn is_for_every_device(&self) -> bool {
        self.conditions.is_empty()
    }

    pub fn matches(&self, device: &Device) -> bool {
        self.matches_apart_from(&[], device)
    }

    /// Whether the device matches, ignoring the conditions on the `unknown` attributes.
    pub fn matches_apart_from(&self, unknown: &[&str], device: &Device) -> bool {
        let attributes = device.attributes();
        self.conditions.iter().all(|condition| {
            condition.attribute().is_some_and(|name| unknown.contains(&name))
                || condition.holds(device, &attributes)
        })
    }

    /// Whether the matcher could mean a device of which only the name is known.
    pub fn may_match_name(&self, device: &str) -> bool {
        self.conditions.iter().all(|condition| match condition {
            Condition::Name(name) => is_within(device, name),
            Condition::BusId(_) | Condition::Attribute(..) => true,
        })
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.written.iter().map(|(key, text)| format!("{key}: {text}"));
        f.write_str(&Vec::from_iter(pairs).join(", "))
    }
}

/// What an attribute's value should have looked like.
#[derive(Debug, thiserror::Error)]
enum Expected {
    #[error("true or false")]
    Bool,
    #[error("a whole number")]
    Int,
    #[error("a version such as 1.2.3")]
    Version,
    #[error("one of {}", Kind::NAMES.join(", "))]
    Kind,
}

impl Condition {
    fn new(name: &'static str, kind: AttributeType, text: &str) -> Result<Self, Expected> {
        let lower = text.to_lowercase();
        if let Some(address) = bus_id(text).filter(|_| name == BUS_ID) {
            return Ok(Self::BusId(address));
        }
        let value = match kind {
            AttributeType::Bool => Value::Bool(lower.parse().map_err(|_| Expected::Bool)?),
            AttributeType::Int => Value::Int(text.parse().map_err(|_| Expected::Int)?),
            AttributeType::Version if text.starts_with(|first: char| first.is_ascii_digit()) => {
                Value::Version(lenient_version(text))
            }
            AttributeType::Version => return Err(Expected::Version),
            AttributeType::String if name == NAME => return Ok(Self::Name(lower)),
            AttributeType::String if name == "kind" && !Kind::NAMES.contains(&lower.as_str()) => {
                return Err(Expected::Kind);
            }
            AttributeType::String => Value::text(&lower),
        };
        Ok(Self::Attribute(name, value))
    }

    fn attribute(&self) -> Option<&'static str> {
        match self {
            Self::Attribute(name, _) => Some(name),
            Self::Name(_) | Self::BusId(_) => None,
        }
    }

    fn holds(&self, device: &Device, attributes: &BTreeMap<&'static str, Value>) -> bool {
        match self {
            Self::Name(name) => is_within(&device.name, name),
            Self::BusId(address) => device.address == Some(*address),
            Self::Attribute(name, wanted) => match (wanted, attributes.get(name)) {
                (Value::String(wanted), Some(Value::String(found))) => {
                    let is_same_address =
                        || bus_id(wanted).is_some_and(|address| bus_id(found) == Some(address));
                    found.to_lowercase() == *wanted || (IDS.contains(name) && is_same_address())
                }
                (wanted, found) => found == Some(wanted),
            },
        }
    }
}

/// Kubernetes' own attributes may be written without their domain.
fn is_key_of(key: &str, attribute: &str) -> bool {
    let short = attribute.rsplit('/').next().unwrap_or(attribute);
    key.eq_ignore_ascii_case(attribute) || key.eq_ignore_ascii_case(short)
}

/// Some tools pad the domain to eight digits, and `lspci` leaves it out where it is 0.
fn bus_id(text: &str) -> Option<Address> {
    text.parse().or_else(|_| format!("0:{text}").parse()).ok()
}
