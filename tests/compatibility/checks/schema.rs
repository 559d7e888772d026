//! Whether a JSON schema still takes all that an earlier one did.

use serde_json::{Value, json};

/// How `new` is narrower than `old`. A pattern or rule that differs counts as narrower.
pub fn narrowings(path: &str, old: &Value, new: &Value) -> Vec<String> {
    let Some(keywords) = new.as_object() else {
        return Vec::from_iter(
            (old != new && *new != true && !old.is_null()).then(|| format!("{path} is gone")),
        );
    };
    let list = |value: &Value| {
        value
            .as_array()
            .cloned()
            .unwrap_or_else(|| Vec::from_iter((!value.is_null()).then(|| value.clone())))
    };
    let is_within =
        |few: &Value, many: &Value| list(few).iter().all(|item| list(many).contains(item));
    let rules = |all: &Value| Value::from_iter(list(all).iter().map(|entry| entry["rule"].clone()));
    let mut found = Vec::new();
    for (keyword, now) in keywords {
        let before = &old[keyword];
        let holds = match keyword.as_str() {
            "description" | "title" | "$schema" | "$comment" | "properties" | "definitions"
            | "$defs" | "items" => true,
            "additionalProperties" if now.is_object() && before.is_object() => true,
            "additionalProperties" => {
                now == before || *now == true || (*before == false && now.is_object())
            }
            "enum" | "type" => !before.is_null() && is_within(before, now),
            "required" => is_within(now, before),
            "x-kubernetes-validations" => is_within(&rules(now), &rules(before)),
            max if max.starts_with("max") => before.is_number() && now.as_f64() >= before.as_f64(),
            min if min.starts_with("min") => before.is_number() && now.as_f64() <= before.as_f64(),
            _ => now == before,
        };
        found.extend((!holds).then(|| format!("{path}: {keyword} was {before}, and is {now}")));
    }
    for keyword in ["default", "x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string"]
    {
        let is_gone = !old[keyword].is_null() && new[keyword].is_null();
        found.extend(is_gone.then(|| format!("{path}: {keyword} is gone")));
    }
    for group in ["properties", "definitions", "$defs"] {
        for (name, field) in old[group].as_object().into_iter().flatten() {
            found.extend(narrowings(&format!("{path}.{name}"), field, &new[group][name]));
        }
    }
    for inner in
        ["items", "additionalProperties"].into_iter().filter(|inner| old[inner].is_object())
    {
        found.extend(narrowings(&format!("{path}[]"), &old[inner], &new[inner]));
    }
    found
}

#[test]
fn only_a_wider_schema_passes() {
    let of = |field: Value| json!({"properties": {"a": {"items": field}}});
    let old = of(json!({"enum": [1, 2], "maximum": 2, "required": ["x"]}));
    for (new, is_wider) in [
        (of(json!({"enum": [1, 2, 3], "maximum": 3, "properties": {"b": {}}})), true),
        (of(json!({"enum": [1]})), false),
        (of(json!({"maximum": 1})), false),
        (of(json!({"minimum": 1})), false),
        (of(json!({"required": ["x", "y"]})), false),
        (of(json!({"pattern": "a"})), false),
        (of(json!({"x-kubernetes-validations": [{"rule": "false"}]})), false),
        (json!({"properties": {"renamed": {}}}), false),
    ] {
        assert_eq!(narrowings("", &old, &new).is_empty(), is_wider, "{new}");
    }
}
