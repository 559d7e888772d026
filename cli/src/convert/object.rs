//! Finds the pod specs in a document's objects. An object is converted whole or not at all.

use polydra_families::conversion::{self, Resource};

use super::diagnostic::{Diagnostic, is_templated};
use super::pod;
use super::template::{Owner, Templates};
use super::yaml::{Data, Value};

/// The API groups of Kubernetes' own workloads, whose schemas are known to keep `resourceClaims`.
const BUILT_IN_GROUPS: &[&str] = &["", "apps", "batch", "extensions"];

pub struct Converter<'a> {
    templates: &'a mut Templates,
    pub warnings: Vec<Diagnostic>,
    /// Why objects were left as they are.
    pub errors: Vec<Diagnostic>,
}

impl<'a> Converter<'a> {
    pub fn new(templates: &'a mut Templates) -> Self {
        Self { templates, warnings: Vec::new(), errors: Vec::new() }
    }

    /// Converts an object, or each item of a list. Returns the templates that must go before the
    /// object; a list gets its templates as further items instead.
    pub fn convert(&mut self, object: &mut Value, default_kind: &str) -> Vec<Value> {
        let kind = object.text_of("kind").unwrap_or(default_kind).to_owned();
        // The items of a `PodList` need not say that they are Pods.
        let item_kind = kind.strip_suffix("List");
        let items = match item_kind {
            _ if matches!(object.data, Data::List(_)) => object.items_mut(),
            Some(_) => object.get_mut("items").and_then(Value::items_mut),
            None if kind == "Template" => object.get_mut("objects").and_then(Value::items_mut),
            None => None,
        };
        if let Some(items) = items {
            for mut item in std::mem::take(items) {
                items.extend(self.convert(&mut item, item_kind.unwrap_or_default()));
                items.push(item);
            }
            return Vec::new();
        }
        if kind.ends_with("Quota") || kind == "LimitRange" || kind == "ClusterQueue" {
            object.get("spec").inspect(|spec| self.warn_of_quota(spec));
            return Vec::new();
        }

        let mark = self.templates.mark();
        let mut trial = Converter::new(self.templates);
        let mut converted = object.clone();
        let metadata = |key| object.find(&["metadata", key]).and_then(Value::text);
        let name = metadata("name").or(metadata("generateName")).unwrap_or(&kind).to_owned();
        let owner = Owner { kind, name, namespace: metadata("namespace").map(Into::into) };
        trial.walk(&mut converted, "", 0, &owner);
        if converted != *object {
            trial.check_owner(object, &owner);
        }
        if !trial.errors.is_empty() {
            self.errors.append(&mut trial.errors);
            self.templates.forget_since(mark);
            return Vec::new();
        }
        *object = converted;
        self.warnings.append(&mut trial.warnings);
        self.templates.made_since(mark)
    }

    /// Converts every pod spec within `value`, which is under `key` at this depth of the object.
    fn walk(&mut self, value: &mut Value, key: &str, depth: usize, owner: &Owner) {
        // An object inside another runs its pods in its own namespace.
        let inner = value.get("apiVersion").and(value.find(&["metadata", "namespace"]));
        let inner = inner.and_then(Value::text);
        let inner = inner.map(|name| Owner { namespace: Some(name.into()), ..owner.clone() });
        let owner = inner.as_ref().unwrap_or(owner);

        // Not everything with `containers` is a pod spec. An operator's resource may list sidecars
        // in its own `spec`, for example.
        let lower = key.to_ascii_lowercase();
        let is_pod_spec = match depth {
            0 => false,
            1 => owner.kind == "Pod" && key == "spec",
            _ => !owner.kind.is_empty() && (lower.ends_with("spec") || lower == "podtemplate"),
        };
        if is_pod_spec
            && ["containers", "initContainers"].iter().any(|list| value.get(list).is_some())
            && let Err(errors) = pod::convert(value, owner, self.templates, &mut self.warnings)
        {
            return self.errors.extend(errors);
        }
        if lower.contains("resources") {
            self.errors.extend(pod::unconverted(value));
        }
        match &mut value.data {
            Data::List(items) => {
                items.iter_mut().for_each(|item| self.walk(item, key, depth + 1, owner))
            }
            Data::Map(entries) => {
                for (key, child) in entries {
                    // A top-level key that starts with `x-` or `.` only holds anchors, and a status
                    // is never applied.
                    let is_inert = key == "status" || key.starts_with("x-") || key.starts_with('.');
                    if depth > 0 || !is_inert {
                        self.walk(child, key, depth + 1, owner);
                    }
                }
            }
            _ => {}
        }
    }

    /// Reports what may go wrong with an object that has been converted.
    fn check_owner(&mut self, object: &Value, owner: &Owner) {
        for (key, value) in object.get("metadata").map_or(&[][..], Value::entries) {
            let is_name = ["name", "generateName", "namespace"].contains(&key.as_str());
            if is_name && value.text().is_some_and(is_templated) {
                let text = format!("its {key} is templated; convert the rendered manifest");
                self.errors.push(Diagnostic::at(value.offset, text));
            }
        }
        if let Some(name) = object.find(&["metadata", "generateName"])
            && object.find(&["metadata", "name"]).is_none()
        {
            let text = "its claim template has a fixed name, so every `kubectl create` after the \
                        first says that it exists, and goes on";
            self.warnings.push(Diagnostic::at(name.offset, text));
        }
        let version = object.text_of("apiVersion").unwrap_or_default();
        if !BUILT_IN_GROUPS.contains(&version.split_once('/').map_or("", |(group, _)| group)) {
            let text = format!(
                "check that the schema of {} keeps resourceClaims, and that its controller does \
                 not count devices by their limits",
                owner.kind
            );
            self.warnings
                .push(Diagnostic::at(object.get("kind").and_then(|kind| kind.offset), text));
        }
    }

    /// Warns of each accelerator resource in a quota's spec, since the quota will not count claims.
    fn warn_of_quota(&mut self, value: &Value) {
        value.items().iter().for_each(|item| self.warn_of_quota(item));
        for (key, child) in value.entries() {
            let name = if key == "name" { child.text().unwrap_or_default() } else { key };
            let name = name.trim_start_matches("requests.").trim_start_matches("limits.");
            if let Resource::Offered(offer) = conversion::resource(name) {
                let text = format!(
                    "what is set here for {name} does not apply to claims; a ResourceQuota counts \
                     them as {}.deviceclass.resource.k8s.io/devices",
                    offer.class
                );
                self.warnings.push(Diagnostic::at(child.offset, text));
            }
            self.warn_of_quota(child);
        }
    }
}
