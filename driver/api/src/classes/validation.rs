//! What the API server demands of an AcceleratorClass: the schemas of its fields, and CEL rules
//! for what involves several fields.
//!
//! The compatibility tests count any change to the text of a released rule as a narrower schema.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use polydra_model::{Interconnect, Kind, Precision};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::enforcement::Enforceable;

/// Several rules are repeated for each index up to this, because a rule's message can name an
/// index in no other way.
pub const MAX_IMPLEMENTATIONS: usize = 16;

const DNS_LABEL_LENGTH: u32 = 63;
const DNS_LABEL_PATTERN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

/// The class's name must be a DNS label. It becomes a label's value, and with a dot it could be
/// the name of another class's DeviceClass.
pub fn metadata_schema() -> JSONSchemaProps {
    let name = JSONSchemaProps {
        type_: Some("string".into()),
        max_length: Some(DNS_LABEL_LENGTH.into()),
        pattern: Some(DNS_LABEL_PATTERN.into()),
        ..JSONSchemaProps::default()
    };
    JSONSchemaProps {
        type_: Some("object".into()),
        properties: Some([("name".into(), name)].into()),
        ..JSONSchemaProps::default()
    }
}

fn string(max_length: u32, pattern: &str) -> Schema {
    json_schema!({"type": "string", "maxLength": max_length, "pattern": pattern})
}

pub fn dns_label(_: &mut SchemaGenerator) -> Schema {
    string(DNS_LABEL_LENGTH, DNS_LABEL_PATTERN)
}

/// Attributes are in lower case, so a capital would be a limit that silently matches nothing.
pub fn attribute(_: &mut SchemaGenerator) -> Schema {
    string(64, r"^[^A-Z\s]([^A-Z]*[^A-Z\s])?$")
}

pub fn version(_: &mut SchemaGenerator) -> Schema {
    string(20, "^[0-9]{1,6}([.][0-9]{1,6}){0,2}$")
}

pub fn gibibytes(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "integer", "minimum": 1, "maximum": 1_048_576})
}

pub fn quantity(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "minimum": 0,
        "maxLength": 20,
        "pattern": "^[0-9]+([.][0-9]+)?([mkMGTP]|[KMGTP]i)?$",
    })
}

pub fn namespaces(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 64, "items": dns_label(generator)})
}

pub fn price(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "number", "minimum": 0})
}

pub fn percentage(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "number", "minimum": 0})
}

pub fn preference(_: &mut SchemaGenerator) -> Schema {
    one_of(&["order", "price"])
}

/// A toleration must name its key, because one without would open every tainted node to the class.
pub fn tolerations(_: &mut SchemaGenerator) -> Schema {
    let name = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
    json_schema!({"type": "array", "maxItems": 16, "items": {
        "type": "object",
        "required": ["key"],
        "properties": {
            "key": string(317, &format!("^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{name}$")),
            "operator": one_of(&["Equal", "Exists"]),
            "value": string(63, &format!("^({name})?$")),
            "effect": one_of(&["NoSchedule", "PreferNoSchedule", "NoExecute"]),
        },
        "x-kubernetes-validations": [{
            "rule": "self.?operator.orValue('') != 'Exists' || self.?value.orValue('') == ''",
            "message": "the operator Exists takes no value",
        }],
    }})
}

/// The variables reach a pod in its claim's parameters, of which Kubernetes stores 10 KiB. The
/// agent would refuse to prepare a claim that has a bad name among them.
pub fn variables(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 32,
        "additionalProperties": {"type": "string", "maxLength": 256},
        "x-kubernetes-validations": [{
            "rule": "self.all(name, name.matches('^[A-Za-z_][A-Za-z0-9_]*$') && \
                     !name.startsWith('POLYDRA_'))",
            "message": "a name has only letters, digits and underscores, and starts with neither a \
                        digit nor POLYDRA_",
        }],
    })
}

/// The API server estimates the cost of a rule from `maxLength`, and not from `enum`.
fn one_of(values: &[&str]) -> Schema {
    json_schema!({"type": "string", "maxLength": 16, "enum": values})
}

pub fn kind(_: &mut SchemaGenerator) -> Schema {
    one_of(Kind::NAMES)
}

pub fn interconnect(_: &mut SchemaGenerator) -> Schema {
    one_of(Interconnect::NAMES)
}

pub fn interconnects(_: &mut SchemaGenerator) -> Schema {
    let links = Interconnect::NAMES;
    json_schema!({"type": "array", "minItems": 1, "maxItems": links.len(), "items": one_of(links)})
}

pub fn enforceables(_: &mut SchemaGenerator) -> Schema {
    let names = Enforceable::NAMES;
    json_schema!({"type": "array", "maxItems": names.len(), "items": one_of(names)})
}

pub fn precisions(_: &mut SchemaGenerator) -> Schema {
    let formats = Precision::NAMES;
    json_schema!({
        "type": "array",
        "maxItems": formats.len(),
        "items": {"type": "string", "enum": formats},
    })
}

/// A class has either implementations or `anyImplementation`, and none of its implementations
/// contradicts its capabilities.
pub fn spec_rules() -> Vec<Value> {
    let mut rules = vec![
        json!({
            "rule": "self.?anyImplementation.orValue(false) || \
                     has(self.implementations) && size(self.implementations) > 0",
            "fieldPath": ".implementations",
            "reason": "FieldValueRequired",
            "message": "list implementations, or set anyImplementation: true",
        }),
        json!({
            "rule": "!self.?anyImplementation.orValue(false) || \
                     !has(self.implementations) || size(self.implementations) == 0",
            "fieldPath": ".anyImplementation",
            "reason": "FieldValueForbidden",
            "message": "it would admit what implementations leaves out; remove one of them",
        }),
    ];
    for index in 0..MAX_IMPLEMENTATIONS {
        let item = format!("self.implementations[{index}]");
        let is_absent = format!(
            "!has(self.capabilities) || !has(self.implementations) || \
             size(self.implementations) <= {index}"
        );
        rules.push(json!({
            "rule": format!(
                "{is_absent} || !has({item}.maxMemoryGiB) || \
                 {item}.maxMemoryGiB >= self.capabilities.?minMemoryGiB.orValue(0)"
            ),
            "fieldPath": ".implementations",
            "message": format!(
                "implementations[{index}].maxMemoryGiB is below capabilities.minMemoryGiB"
            ),
        }));
        rules.push(json!({
            "rule": format!(
                "{is_absent} || !has({item}.interconnect) || \
                 (!has(self.capabilities.interconnect) || \
                 {item}.interconnect in self.capabilities.interconnect) && \
                 !(self.capabilities.?highSpeedCollective.orValue(false) && \
                 {item}.interconnect in ['pcie', 'none'])"
            ),
            "fieldPath": ".implementations",
            "message": format!(
                "implementations[{index}].interconnect is ruled out by capabilities.interconnect \
                 or highSpeedCollective"
            ),
        }));
    }
    rules
}

pub fn capabilities_rules() -> Value {
    json!([{
        "rule": "!self.?highSpeedCollective.orValue(false) || !has(self.interconnect) || \
                 self.interconnect.exists(link, !(link in ['pcie', 'none']))",
        "fieldPath": ".interconnect",
        "message": "highSpeedCollective needs a link other than pcie or none",
    }])
}

/// No implementation has the name of an earlier one, or only devices that an earlier one takes.
pub fn implementation_list_rules() -> Vec<Value> {
    let mut rules = Vec::new();
    for index in 1..MAX_IMPLEMENTATIONS {
        let earlier = json!(Vec::from_iter(0..index));
        let no_earlier =
            |condition: &str| format!("size(self) <= {index} || !{earlier}.exists(i, {condition})");
        rules.push(json!({
            "rule": no_earlier(&format!("self[i].name == self[{index}].name")),
            "message": format!("implementations[{index}].name is a duplicate"),
        }));
        rules.push(json!({
            "rule": no_earlier(&covers("self[i]", &format!("self[{index}]"))),
            "message": format!(
                "implementations[{index}] would never apply, since an earlier one matches all its \
                 devices; put the narrower one first"
            ),
        }));
    }
    rules
}

pub fn implementation_rules() -> Value {
    let limits = [
        "vendor",
        "kind",
        "model",
        "architecture",
        "runtime",
        "minMemoryGiB",
        "maxMemoryGiB",
        "interconnect",
        "driverVersion",
        "stack",
    ];
    json!([
        {
            "rule": limits.map(|limit| format!("has(self.{limit})")).join(" || "),
            "message": format!("it needs at least one of {}", limits.join(", ")),
        },
        {
            "rule": "!has(self.maxMemoryGiB) || self.maxMemoryGiB >= self.?minMemoryGiB.orValue(0)",
            "fieldPath": ".maxMemoryGiB",
            "message": "it is below minMemoryGiB",
        },
    ])
}

pub fn driver_range_rules() -> Value {
    let (min, below) = (version_number("self.min"), version_number("self.below"));
    json!([{
        "rule": format!("!has(self.min) || !has(self.below) || {min} < {below}"),
        "fieldPath": ".below",
        "message": "it is not above min",
    }])
}

pub fn bounds_rules() -> Value {
    let in_order = |(min, max)| {
        json!({
            "rule": format!("!has(self.{min}) || !has(self.{max}) || self.{min} <= self.{max}"),
            "fieldPath": format!(".{max}"),
            "message": format!("it is below {min}"),
        })
    };
    json!([("minPercent", "maxPercent"), ("min", "max")].map(in_order))
}

/// CEL that turns a version of up to three numbers into one number.
fn version_number(version: &str) -> String {
    let parts = format!("({version} + '.0.0').split('.', 4)");
    format!("((int({parts}[0]) * 1000000 + int({parts}[1])) * 1000000 + int({parts}[2]))")
}

/// CEL for whether the implementation `wide` matches every device that `narrow` does.
fn covers(wide: &str, narrow: &str) -> String {
    let compare = |field: &str, operator: &str| {
        format!(
            "(!has({wide}.{field}) || has({narrow}.{field}) && \
             {wide}.{field} {operator} {narrow}.{field})"
        )
    };
    let compare_versions = |end: &str, operator: &str| {
        let [wide, narrow] = [wide, narrow].map(|item| format!("{item}.driverVersion.{end}"));
        let (left, right) = (version_number(&wide), version_number(&narrow));
        format!("(!has({wide}) || has({narrow}) &&{left} {operator} {right})")
    };
    let exact = ["vendor", "kind", "model", "architecture", "runtime", "interconnect", "stack"];
    let mut conditions = Vec::from(exact.map(|field| compare(field, "==")));
    conditions.extend([compare("maxMemoryGiB", ">="), compare("minMemoryGiB", "<=")]);
    conditions.push(format!(
        "(!has({wide}.driverVersion) || has({narrow}.driverVersion) && {} && {})",
        compare_versions("below", ">="),
        compare_versions("min", "<="),
    ));
    conditions.join(" && ")
}
