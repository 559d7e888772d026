//! What must be the same for two runs' figures to say something about their hardware.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::classes::record::Record;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::files::text;

/// Before the name of a setting that the Job itself reports.
pub const REPORTED: &str = "reported.";
/// Before a container's name and a key of its image list.
const IMAGE: &str = "image.";
const IMAGE_ANNOTATION: &str = "image.polydra.dev/";

/// Where and whether a pod runs, which may well differ between hardware, rather than what it does.
const POD_PLACEMENT: [&str; 8] = [
    "affinity",
    "imagePullSecrets",
    "nodeName",
    "nodeSelector",
    "priorityClassName",
    "resourceClaims",
    "tolerations",
    "activeDeadlineSeconds",
];
const JOB_SHAPE: [&str; 3] = ["completionMode", "completions", "parallelism"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings(pub BTreeMap<String, String>);

impl Settings {
    pub fn of_job(job: &Value) -> Self {
        let mut all = Self::default();
        let fields = |path| job.pointer(path).and_then(Value::as_object).into_iter().flatten();
        for (name, value) in fields("/spec").filter(|own| JOB_SHAPE.contains(&own.0.as_str())) {
            all.add(name.clone(), value);
        }
        for (name, value) in fields("/spec/template/spec") {
            if !POD_PLACEMENT.contains(&name.as_str()) {
                all.add(name.clone(), value);
            }
        }
        for (name, value) in fields("/spec/template/metadata/annotations") {
            let Some(container) = name.strip_prefix(IMAGE_ANNOTATION) else {
                all.add(format!("annotations.{name}"), value);
                continue;
            };
            for (key, image) in text(value, "").split(',').filter_map(|own| own.split_once('=')) {
                all.0.insert(format!("{IMAGE}{container}.{}", key.trim()), image.trim().into());
            }
        }
        all
    }

    /// One entry for each leaf of `value`.
    fn add(&mut self, path: String, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(fields) if fields.is_empty() => drop(self.0.insert(path, "{}".into())),
            Value::Object(fields) => {
                fields.iter().for_each(|(name, own)| self.add(format!("{path}.{name}"), own));
            }
            Value::Array(items) => {
                // By name where that is unique, so that one more variable is one difference.
                let names: BTreeSet<_> = items.iter().map(|own| text(own, "/name")).collect();
                let is_named = names.len() == items.len() && !names.contains("");
                for (index, item) in items.iter().enumerate() {
                    let key = if is_named { text(item, "/name").into() } else { index.to_string() };
                    self.add(format!("{path}[{key}]"), item);
                }
            }
            Value::String(text) => drop(self.0.insert(path, text.clone())),
            other => drop(self.0.insert(path, other.to_string())),
        }
    }

    pub fn before_running(&self) -> Self {
        let mut known = self.clone();
        known.0.retain(|name, _| !name.starts_with(REPORTED));
        known
    }

    /// An image list may gain a key, as it must for new hardware, but not change one, nor the image
    /// for the hardware that these settings `ran_on`.
    pub fn differences(&self, other: &Self, ran_on: &[Record]) -> Vec<String> {
        let names: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        let show = |value: Option<&String>| value.map_or("unset".into(), |own| format!("{own:?}"));
        let differ = |name: &String| match (self.0.get(name), other.0.get(name)) {
            (ours, theirs) if ours == theirs => None,
            (None, Some(image)) if self.may_gain(name, image, ran_on) => None,
            (ours, theirs) => Some(format!("{name}: {}, then {}", show(ours), show(theirs))),
        };
        names.into_iter().filter_map(differ).collect()
    }

    /// Whether this is an entry of an image list that leaves each device with the image it had.
    fn may_gain(&self, name: &str, image: &str, ran_on: &[Record]) -> bool {
        let entry = name.strip_prefix(IMAGE).and_then(|rest| rest.split_once('.'));
        let Some((container, gained)) = entry else { return false };
        let listed = |key: &String| self.0.get(&format!("{IMAGE}{container}.{key}"));
        let mut devices = ran_on.iter().flat_map(|record| &record.devices).peekable();
        devices.peek().is_some()
            && devices.all(|device| {
                // Most specific first, as the controller chooses.
                let keys = [&device.model, &device.architecture, &device.runtime];
                let wins =
                    keys.iter().take_while(|key| listed(key).is_none()).any(|key| *key == gained);
                !wins || keys.into_iter().find_map(listed).is_some_and(|had| had == image)
            })
    }
}

/// The ConfigMaps that a pod's spec reads.
pub fn config_maps(value: &Value) -> BTreeSet<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(config_maps).collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(name, own)| match name.as_str() {
                "configMap" | "configMapRef" | "configMapKeyRef" => [text(own, "/name")].into(),
                _ => config_maps(own),
            })
            .filter(|name| !name.is_empty())
            .collect(),
        _ => BTreeSet::new(),
    }
}
