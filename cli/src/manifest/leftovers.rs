//! Names the requests for accelerators that no claim can replace, because no container has them.

use std::iter::successors;
use std::sync::LazyLock;

use polydra_api::placement::class_of_resource;
use polydra_families::conversion::{self, Resource};
use regex::Regex;

use super::containers::{ContainerIndex, SECTIONS, count};
use super::objects::is_inert;
use super::pods::Pod;
use crate::yaml::{Data, Diagnostic, Notes, Value, is_templated};

/// Under these keys a resource's name is that of a label or a taint, or is in a record of the past.
const NOT_REQUESTS: [&str; 9] = [
    "affinity",
    "labels",
    "matchLabels",
    "matchExpressions",
    "nodeSelector",
    "taints",
    "tolerations",
    "managedFields",
    "kubectl.kubernetes.io/last-applied-configuration",
];

/// A name with a domain, and then perhaps a count as YAML, JSON, a flag or a program would give it.
static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let name = r"((?:[a-z0-9-]+\\?\.){1,8}[a-z]+(?:(?:/|~1)[A-Za-z0-9_.-]*[A-Za-z0-9])?)";
    Regex::new(&format!(r#"{name}([\\"'\]]* *[:=] *[\\"']*(?:[1-9$]|\{{\{{))?"#)).ok()
});

/// What charts call a number of GPUs, in lower case and without separators, such as `requestgpu`.
static COUNT_KEY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new("^(request|num|numberof)?gpus?(count|num|number|limit|request|per[a-z]+)?$").ok()
});

fn is_count_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['_', '-'], "");
    COUNT_KEY.as_ref().is_some_and(|pattern| pattern.is_match(&key))
}

fn is_accelerator(name: &str) -> bool {
    class_of_resource(name).is_none()
        && matches!(conversion::resource(name), Resource::Offered(_) | Resource::Refused(_))
}

fn is_offered(name: &str) -> bool {
    matches!(conversion::resource(name), Resource::Offered(_))
}

/// Calls `visit` with each value in an object, its key and the key around that. An item of a list
/// has the keys of the list.
fn walk<'a>(value: &'a Value, keys: [&'a str; 2], visit: &mut impl FnMut(&Value, [&str; 2])) {
    let [_, key] = keys;
    visit(value, keys);
    value.items().iter().for_each(|item| walk(item, keys, visit));
    for (name, child) in value.entries() {
        if !(NOT_REQUESTS.contains(&&**name) || key.is_empty() && is_inert(name)) {
            walk(child, [key, name], visit);
        }
    }
}

/// An error for each accelerator in the limits or requests of something that is no pod's container.
/// Converting only the object's pods could leave it with both a limit and a claim.
pub fn outside_pods(object: &Value, kind: &str) -> Vec<Diagnostic> {
    let mut rest = object.clone();
    for pod in Pod::all(object, kind) {
        for (container, _) in ContainerIndex::all(pod.spec(object)) {
            if let Ok(container) = rest.make(&pod.path).and_then(|spec| container.get_mut(spec)) {
                container.prune(&["resources"]);
            }
        }
    }
    let mut errors = Vec::new();
    walk(&rest, ["", ""], &mut |section, [outer, key]| {
        if !SECTIONS.contains(&key) || !outer.to_ascii_lowercase().contains("resources") {
            return;
        }
        for (name, value) in section.entries() {
            if is_accelerator(name) && count(value) != Some(0) {
                let text = format!(
                    "{name} is not in a container of a pod template, so no claim can go with it"
                );
                errors.push(Diagnostic::at(value.offset, text));
            }
        }
    });
    errors
}

/// Reports the requests in other places, such as Helm values and strings. `text` is the document's.
pub fn elsewhere(object: &Value, text: &str, notes: &mut Notes) {
    let may_be_values = object.get("kind").is_none();
    walk(object, ["", ""], &mut |value, [outer, key]| {
        let outer = outer.to_ascii_lowercase();
        let is_among_limits =
            ["limit", "request", "resource"].iter().any(|word| outer.contains(word));
        let is_amount =
            count(value).map_or(value.text().is_some_and(is_templated), |count| count > 0);
        if is_amount && (is_offered(key) || (is_among_limits && is_accelerator(key))) {
            let text = format!("{key} stays, because it is not in a container of a pod template");
            notes.errors.push(Diagnostic::at(value.offset, text));
        } else if is_amount && may_be_values && (is_count_key(key) || is_count_key(&(outer + key)))
        {
            let text = format!("if {key} asks for GPUs, that stays; convert the rendered manifest");
            notes.warnings.push(Diagnostic::at(value.offset, text));
        }
        // A value without an offset is one that the conversion wrote.
        if let (Data::Text(string), Some(start)) = (&value.data, value.offset) {
            in_string(string, start, text, notes);
        }
    });
}

/// Reports the names in a string that the document's `text` has from `start` on.
fn in_string(string: &str, start: usize, text: &str, notes: &mut Notes) {
    let mut from = start;
    for found in NAME.iter().flat_map(|pattern| pattern.captures_iter(string)) {
        let written = found.get(1).map_or("", |name| name.as_str());
        // Helm's `--set` escapes dots, and a JSON patch's path escapes the slash.
        let path = written.replace('\\', "").replace("~1", "/");
        let is_class = conversion::dra_class(&path).is_some();
        // Keys may come before the name, as in `resources.limits.NAME`.
        let mut names = successors(Some(&*path), |rest| Some(rest.split_once('.')?.1));
        let Some(name) = names.find(|name| is_class || is_offered(name)) else { continue };
        let offset = text.get(from..).and_then(|rest| rest.find(written)).map(|skip| from + skip);
        from = offset.map_or(from, |offset| offset + written.len());
        let at = |message: String| Diagnostic::at(offset.or(Some(start)), message);
        if is_class {
            notes.warnings.push(at(format!("{name} stays, and needs its vendor's DRA driver")));
        } else if found.get(2).is_some() {
            notes.errors.push(at(format!("{name} stays, because it is inside a string")));
        } else if string == written || written.contains("~1") {
            notes.warnings.push(at(format!("if this asks for {name}, that request stays")));
        }
    }
}
