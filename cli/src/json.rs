//! Reads and edits objects whose other fields must pass through unchanged, such as a user's Job.

use anyhow::{Context, Result};
use serde_json::{Map, Value};

/// The string at a JSON pointer, or `""` if there is none.
pub fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The items of the list at a JSON pointer. There are none if there is no such list.
pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The field that `keys` lead to. A missing one is added as null, with the maps around it.
pub fn field<'a>(mut value: &'a mut Value, keys: &[&str]) -> Result<&'a mut Value> {
    for key in keys {
        if value.is_null() {
            *value = Map::new().into();
        }
        let map = value.as_object_mut().with_context(|| format!("expected a map around {key}"))?;
        value = map.entry(*key).or_insert(Value::Null);
    }
    Ok(value)
}

/// A string as it is, and any other value as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
