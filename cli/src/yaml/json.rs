//! Converts between a document's values and plain JSON.

use serde_json::Value as Json;

use super::value::{Data, Value};

impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        match json {
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::list(items.iter().map(Self::from)),
            Json::Object(map) => Self::map(map.iter().map(|(key, value)| (&**key, value.into()))),
            scalar => Data::Bare(scalar.to_string()).into(),
        }
    }
}

/// This undoes the conversion from JSON. An unquoted scalar that JSON does not have becomes text.
impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        match &value.data {
            Data::Text(text) => text.as_str().into(),
            Data::Bare(text) => text.parse().unwrap_or_else(|_| text.as_str().into()),
            Data::List(items) => items.iter().map(Self::from).collect(),
            Data::Map(entries) => {
                entries.iter().map(|(key, value)| (key.clone(), Self::from(value))).collect()
            }
        }
    }
}
