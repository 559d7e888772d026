//! What a pod says about its node: the labels that it requires, and the taints that it tolerates.

use polydra_families::conversion::is_vendor_label;

use crate::yaml::{Diagnostic, Value};

pub const NODE_SELECTOR_TERMS: [&str; 4] = [
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

fn requirements(spec: &Value) -> impl Iterator<Item = &Value> {
    let terms = spec.at(&NODE_SELECTOR_TERMS).map_or(&[][..], Value::items);
    terms.iter().flat_map(|term| term.items_of("matchExpressions"))
}

/// The values of one label that the pod asks for.
pub fn label_values<'a>(spec: &'a Value, key: &'a str) -> impl Iterator<Item = &'a str> {
    let required = requirements(spec).filter(move |requirement| {
        requirement.text_of("key") == Some(key) && requirement.text_of("operator") == Some("In")
    });
    let required = required.flat_map(|requirement| requirement.items_of("values"));
    spec.at(&["nodeSelector", key]).into_iter().chain(required).filter_map(Value::text)
}

/// A message for each vendor's label that `spec` requires. `text` is given the label's key.
pub fn vendor_labels(spec: &Value, text: impl Fn(&str) -> String) -> Vec<Diagnostic> {
    let selected = spec.get("nodeSelector").map_or(&[][..], Value::entries).iter();
    let required = requirements(spec).filter_map(|requirement| requirement.get("key"));
    let labels = selected.map(|(key, value)| (key.as_str(), value.offset));
    labels
        .chain(required.filter_map(|key| Some((key.text()?, key.offset))))
        .filter(|(key, _)| is_vendor_label(key))
        .map(|(key, offset)| Diagnostic::at(offset, text(key)))
        .collect()
}

/// A warning for each vendor's label that narrows the pod's class.
pub fn labels_that_narrow_a_class(spec: &Value) -> Vec<Diagnostic> {
    vendor_labels(spec, |key| {
        format!("{key} stays, so the pod can use only the class's nodes that have that label")
    })
}

/// Adds the toleration that the admission plugin ExtendedResourceToleration gave the pod for this
/// resource, and no longer will.
pub fn tolerate(spec: &mut Value, resource: &str) -> Result<(), Diagnostic> {
    let covers = |toleration: &Value| {
        let is =
            |key, wanted| toleration.text_of(key).is_none_or(|text| ["", wanted].contains(&text));
        toleration.text_of("operator") == Some("Exists")
            && is("key", resource)
            && is("effect", "NoSchedule")
    };
    if spec.items_of("tolerations").iter().any(covers) {
        return Ok(());
    }
    let fields = [("key", resource), ("operator", "Exists"), ("effect", "NoSchedule")];
    spec.push(&["tolerations"], Value::map(fields.map(|(key, text)| (key, text.into()))))
}
