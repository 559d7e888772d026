//! Which objects a list or a watch is about.

use serde_json::Value;

use super::request::Request;

/// Whether the object is in the request's namespace and passes its label and field selectors.
pub fn selects(request: &Request, object: &Value) -> bool {
    let label = |key: &str| Some(object.pointer("/metadata/labels")?.get(key)?.as_str()?.into());
    // To a field selector, a missing field is an empty one.
    let field = |path: &str| match object.pointer(&format!("/{}", path.replace('.', "/"))) {
        None | Some(Value::Null) => Some(String::new()),
        Some(Value::String(text)) => Some(text.clone()),
        Some(other) => Some(other.to_string()),
    };
    let terms = |name| split_terms(request.parameter(name).unwrap_or_default());
    (request.namespace.is_empty() || field("metadata.namespace") == Some(request.namespace.clone()))
        && terms("labelSelector").all(|term| holds(term, label))
        && terms("fieldSelector").all(|term| holds(term, field))
}

/// Splits a selector at each comma that is outside parentheses.
fn split_terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut is_in_set = false;
    let ends_term = move |character| {
        is_in_set = character == '(' || is_in_set && character != ')';
        character == ',' && !is_in_set
    };
    selector.split(ends_term).map(str::trim).filter(|term| !term.is_empty())
}

fn holds(term: &str, read: impl Fn(&str) -> Option<String>) -> bool {
    let is_among = |key: &str, values: &str| {
        let mut values = values.trim_matches(['(', ')', ' ']).split(',').map(str::trim);
        read(key.trim()).is_some_and(|actual| values.any(|value| value == actual))
    };
    let split = |operators: &[&str]| operators.iter().find_map(|sign| term.split_once(sign));
    if let Some((key, values)) = split(&["!=", " notin "]) {
        !is_among(key, values)
    } else if let Some((key, values)) = split(&["==", "=", " in "]) {
        is_among(key, values)
    } else if let Some(key) = term.strip_prefix('!') {
        read(key).is_none()
    } else {
        read(term).is_some()
    }
}
