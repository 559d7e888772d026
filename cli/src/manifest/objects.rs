//! Finds the objects in a document.

use crate::yaml::{Data, Value};

/// Calls `edit` with an object and its kind, or with each item of a list. It returns the objects
/// that must be applied first. A list gets those as further items, and otherwise they are returned.
pub fn edit_objects(
    document: &mut Value,
    edit: &mut impl FnMut(&mut Value, &str) -> Vec<Value>,
) -> Vec<Value> {
    visit(document, "", edit)
}

fn visit(
    object: &mut Value,
    default_kind: &str,
    edit: &mut impl FnMut(&mut Value, &str) -> Vec<Value>,
) -> Vec<Value> {
    let kind = object.text_of("kind").unwrap_or(default_kind).to_owned();
    // The items of a `PodList` need not say that they are Pods.
    let item_kind = kind.strip_suffix("List");
    let items = match item_kind {
        _ if matches!(object.data, Data::List(_)) => object.items_mut(),
        Some(_) => object.get_mut("items").and_then(Value::items_mut),
        None if kind == "Template" => object.get_mut("objects").and_then(Value::items_mut),
        None => None,
    };
    let Some(items) = items else { return edit(object, &kind) };
    for mut item in std::mem::take(items) {
        items.extend(visit(&mut item, item_kind.unwrap_or_default(), edit));
        items.push(item);
    }
    Vec::new()
}

/// Whether a key at the top of an object holds nothing that is applied. One that starts with `x-`
/// or `.` only holds anchors.
pub fn is_inert(key: &str) -> bool {
    key == "status" || key.starts_with("x-") || key.starts_with('.')
}
