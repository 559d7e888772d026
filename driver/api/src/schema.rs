//! Parts of OpenAPI schemas that several of our resources use.

use schemars::transform::transform_subschemas;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::Value;

/// Removes, at every depth, what schemars infers from Rust's types rather than from our API.
///
/// The API server would store each `default` in every object, keep a `null` where it should drop
/// the field, and enforce the width of a Rust integer. All three would change what a released
/// schema accepts or stores.
pub fn without_rust_details(schema: &mut Schema) {
    schema.remove("default");
    if let Some(Value::Array(types)) = schema.get("type").cloned()
        && let Some(not_null) = types.into_iter().find(|name| name != "null")
    {
        schema.insert("type".into(), not_null);
    }
    let is_number = schema.get("type").is_some_and(|name| name == "integer" || name == "number");
    // Only a derived schema has a `format`. Limits that we state ourselves come without one.
    if is_number && schema.remove("format").is_some() {
        schema.remove("minimum");
        schema.remove("maximum");
    }
    if schema.get("additionalProperties") == Some(&Value::Bool(false)) {
        schema.remove("additionalProperties");
    }
    transform_subschemas(&mut without_rust_details, schema);
}

/// An object whose fields the API server stores without knowing them.
pub fn free_form_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A time in the form of RFC 3339.
pub fn date_time(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "format": "date-time"})
}
