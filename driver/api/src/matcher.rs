//! A choice of devices by their attributes.

use std::collections::BTreeMap;

use polydra_families::Families;
use polydra_model::{ATTRIBUTES, AttributeType, Device, Kind, Value, lenient_version};

/// Read as text and typed by the schema, so that `id: 0123` and `memoryGiB: "80"` both work.
pub type Written = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matcher(BTreeMap<&'static str, Value>);

impl Matcher {
    /// The error goes on from the path of what was written.
    pub fn new(written: &Written, families: &Families) -> Result<Self, String> {
        let own = families
            .iter()
            .flat_map(|family| family.own_attributes())
            .map(|name| (*name, AttributeType::String));
        let schema: Vec<_> = ATTRIBUTES.iter().copied().chain(own).collect();
        let typed = |(name, text): (&String, &String)| {
            let Some((known, kind)) = schema.iter().find(|(known, _)| known == name) else {
                let names: Vec<_> = schema.iter().map(|(name, _)| *name).collect();
                return Err(format!(
                    ".{name}: unknown attribute; expected one of {}",
                    names.join(", ")
                ));
            };
            let value = typed_value(known, *kind, text)
                .map_err(|expected| format!(".{name}: expected {expected}, found {text:?}"))?;
            Ok((*known, value))
        };
        written.iter().map(typed).collect::<Result<_, _>>().map(Self)
    }

    /// A rule's `devices`, which are all if it has none. The error goes on from the rule's path.
    pub fn of_rule(written: Option<Written>, families: &Families) -> Result<Self, String> {
        Self::new(&written.unwrap_or_default(), families)
            .map_err(|error| format!(".devices{error}"))
    }

    pub fn matches(&self, device: &Device) -> bool {
        let attributes = device.attributes();
        self.0.iter().all(|(name, value)| attributes.get(name) == Some(value))
    }
}

/// The error is what was expected.
fn typed_value(name: &str, kind: AttributeType, text: &str) -> Result<Value, String> {
    match kind {
        AttributeType::Bool => {
            text.to_ascii_lowercase().parse().map(Value::Bool).map_err(|_| "true or false".into())
        }
        AttributeType::Int => text.parse().map(Value::Int).map_err(|_| "a whole number".into()),
        AttributeType::Version if text.starts_with(|c: char| c.is_ascii_digit()) => {
            Ok(Value::Version(lenient_version(text)))
        }
        AttributeType::Version => Err("a version such as 1.2.3".into()),
        AttributeType::String if name == "kind" && !Kind::WORDS.contains(&text) => {
            Err(format!("one of {}", Kind::WORDS.join(", ")))
        }
        AttributeType::String => Ok(Value::String(text.to_owned())),
    }
}
