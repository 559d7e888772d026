//! The chart's CustomResourceDefinitions are those that the Rust types give.

#![cfg(test)]

use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};

const REGENERATE: &str = "UPDATE_CRDS=1 cargo test --test crds";

/// Joins the lines of each description, which a doc comment has broken at an arbitrary place.
fn unwrap_descriptions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(unwrap_descriptions),
        Value::Object(fields) => {
            if let Some(Value::String(description)) = fields.get_mut("description") {
                *description = description.replace('\n', " ");
            }
            fields.values_mut().for_each(unwrap_descriptions);
        }
        _ => {}
    }
}

#[test]
fn the_chart_has_the_definitions_that_the_types_give() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../chart/definitions");
    for definition in polydra_api::definitions() {
        let file = format!("{}.yaml", definition.spec.names.plural);
        let mut spec = json!(definition.spec);
        unwrap_descriptions(&mut spec);
        if env::var_os("UPDATE_CRDS").is_some() {
            let yaml = serde_saphyr::to_string(&spec).unwrap();
            let text = format!("# Generated from driver/api by: {REGENERATE}\n{yaml}");
            fs::write(folder.join(&file), text).unwrap();
        }
        let text = fs::read_to_string(folder.join(&file)).unwrap();
        assert!(
            serde_saphyr::from_str::<Value>(&text).unwrap() == spec,
            "chart/definitions/{file} is not what the types in driver/api give. To rewrite it, \
             run: {REGENERATE}"
        );
    }
}
