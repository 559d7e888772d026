//! The chart's schema refuses unknown fields too, so it must know each one that the agent does.

#![cfg(test)]

use std::collections::BTreeSet;
use std::path::Path;

use polydra_config::ConfigFile;
use serde_json::Value;

/// The fields that are allowed beside an unknown one, which the parser lists in its error.
fn fields_around(unknown: &str) -> BTreeSet<String> {
    let text = format!("apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n{unknown}\n");
    let error =
        ConfigFile::from_bytes(Path::new("config"), text.as_bytes()).unwrap_err().to_string();
    let listed = error.split_once("expected one of ").unwrap_or_else(|| panic!("{error}")).1;
    let listed = listed.split(" at line").next().unwrap();
    let first_word = |item: &str| item.split_whitespace().next().unwrap().trim_matches('`').into();
    let mut fields: BTreeSet<String> =
        listed.lines().next().unwrap().split(", ").map(first_word).collect();
    fields.retain(|name| name != "apiVersion" && name != "kind");
    fields
}

#[test]
fn the_chart_takes_each_field_of_a_node_config() {
    let schema: Value =
        serde_json::from_str(include_str!("../../../chart/values.schema.json")).unwrap();
    let document = &schema["properties"]["nodeConfig"]["items"]["properties"];
    let names = |properties: &Value| properties.as_object().unwrap().keys().cloned().collect();
    assert_eq!(fields_around("typo: 1"), names(document));
    for list in ["health", "partitions", "sharing"] {
        let rule = &document[list]["items"]["properties"];
        assert_eq!(fields_around(&format!("{list}: [{{typo: 1}}]")), names(rule), "{list}");
    }
}
