//! Converts the objects of a document. An object is converted whole or not at all.

use polydra_families::conversion::{self, ANY_CLASS, Resource};
use polydra_kubernetes::ApiVersion;

use super::template::{Owner, Templates};
use super::{pod, vendor_claim};
use crate::manifest::{Pod, edit_objects, leftovers};
use crate::yaml::{Diagnostic, Document, Notes, Source, Value, is_templated};

pub struct Converter<'a> {
    templates: Templates,
    /// The AcceleratorClass to ask for, in place of the devices that each request names.
    class: Option<&'a str>,
}

impl<'a> Converter<'a> {
    pub fn new(source: &Source, version: ApiVersion, class: Option<&'a str>) -> Self {
        let mut templates = Templates::new(version);
        source.values().for_each(|document| templates.learn(&document));
        Self { templates, class }
    }

    /// The document's new text, with its templates before it.
    pub fn convert(
        &mut self,
        document: &Document,
        notes: &mut Notes,
    ) -> Result<String, Diagnostic> {
        let (mark, mut value) = (self.templates.mark(), document.value().clone());
        let templates = edit_objects(&mut value, &mut |object, kind| {
            if kind.ends_with("Quota") || kind == "LimitRange" || kind == "ClusterQueue" {
                object.get("spec").inspect(|spec| warn_of_quota(spec, &mut notes.warnings));
                return Vec::new();
            }
            let (mark, mut converted) = (self.templates.mark(), object.clone());
            let Notes { warnings, errors } = self.object(&mut converted, kind);
            if !errors.is_empty() {
                notes.errors.extend(errors);
                self.templates.forget_since(mark);
                return Vec::new();
            }
            *object = converted;
            notes.warnings.extend(warnings);
            leftovers::elsewhere(object, document.text(), notes);
            self.templates.made_since(mark)
        });
        document.edited(&value, &templates).inspect_err(|_| self.templates.forget_since(mark))
    }

    /// Converts one object. If the notes have an error, it may be half changed.
    fn object(&mut self, object: &mut Value, kind: &str) -> Notes {
        let mut notes = Notes::default();
        let metadata = |key| object.text_at(&["metadata", key]);
        let name = metadata("name").or(metadata("generateName")).unwrap_or(kind).to_owned();
        let before = object.clone();
        for pod in Pod::all(object, kind) {
            let namespace = pod.namespace.clone();
            let owner = Owner { kind: kind.into(), name: name.clone(), namespace };
            let target = match self.class {
                Some(class) => pod::Target::Class(class),
                None => pod::Target::Templates(&mut self.templates, owner),
            };
            let result = pod::convert(object, &pod, target, &mut notes.warnings);
            notes.errors.extend(result.err().into_iter().flatten());
        }
        notes.errors.extend(leftovers::outside_pods(object, kind));
        if self.class.is_none() && *object != before {
            check_names(object, &mut notes);
        }
        vendor_claim::convert(object, kind, self.class, &mut notes);
        notes
    }
}

/// Reports the names of an object from which no template's name or namespace can be made.
fn check_names(object: &Value, notes: &mut Notes) {
    for (key, value) in object.get("metadata").map_or(&[][..], Value::entries) {
        let is_name = ["name", "generateName", "namespace"].contains(&key.as_str());
        if is_name && value.text().is_some_and(is_templated) {
            let text = format!("its {key} is templated; convert the rendered manifest");
            notes.errors.push(Diagnostic::at(value.offset, text));
        }
    }
    if let Some(name) = object.at(&["metadata", "generateName"])
        && object.at(&["metadata", "name"]).is_none()
    {
        let text = "its claim template has a fixed name, so every `kubectl create` after the first \
                    says that it exists, and goes on";
        notes.warnings.push(Diagnostic::at(name.offset, text));
    }
}

/// Warns of each accelerator resource in a quota's spec, since the quota will not count claims.
fn warn_of_quota(value: &Value, warnings: &mut Vec<Diagnostic>) {
    value.items().iter().for_each(|item| warn_of_quota(item, warnings));
    for (key, child) in value.entries() {
        let name = if key == "name" { child.text().unwrap_or_default() } else { key };
        let name = name.trim_start_matches("requests.").trim_start_matches("limits.");
        if let Resource::Offered(_) = conversion::resource(name) {
            let text = format!(
                "what is set here for {name} does not apply to claims; a ResourceQuota counts \
                 them as {ANY_CLASS}.deviceclass.resource.k8s.io/devices"
            );
            warnings.push(Diagnostic::at(child.offset, text));
        }
        let class = name.strip_suffix(".deviceclass.resource.k8s.io/devices");
        if let Some(Ok(ours)) = class.and_then(conversion::dra_class) {
            let text = format!("converted claims do not count as {name}; they name {}", ours.class);
            warnings.push(Diagnostic::at(child.offset, text));
        }
        warn_of_quota(child, warnings);
    }
}
