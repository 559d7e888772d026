//! A run's settings: everything that must be the same for the figures of two runs to say something
//! about their hardware.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::classes::record::Record;
use serde_json::Value;

use crate::json::{as_text, text};

/// The prefix of a setting that the Job itself reports.
pub const REPORTED: &str = "reported.";
/// The prefix of a setting that is an entry of an image list: `image.CONTAINER.KEY`.
const IMAGE: &str = "image.";
const IMAGE_ANNOTATION: &str = "image.polydra.dev/";

/// The fields that say where and whether a pod runs, rather than what it does. They may differ
/// between kinds of hardware.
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
/// The fields of a Job's own spec that change what it measures.
const JOB_SHAPE: [&str; 3] = ["completionMode", "completions", "parallelism"];

/// The value of each setting, by its path in the Job.
pub type Settings = BTreeMap<String, String>;

/// The settings that are known from the Job's manifest.
pub fn of_job(job: &Value) -> Settings {
    let mut settings = Settings::new();
    let fields = |path| job.pointer(path).and_then(Value::as_object).into_iter().flatten();
    for (name, value) in fields("/spec").filter(|(name, _)| JOB_SHAPE.contains(&name.as_str())) {
        add_leaves(&mut settings, name.clone(), value);
    }
    for (name, value) in fields("/spec/template/spec") {
        if !POD_PLACEMENT.contains(&name.as_str()) {
            add_leaves(&mut settings, name.clone(), value);
        }
    }
    for (name, value) in fields("/spec/template/metadata/annotations") {
        let Some(container) = name.strip_prefix(IMAGE_ANNOTATION) else {
            add_leaves(&mut settings, format!("annotations.{name}"), value);
            continue;
        };
        for (key, image) in text(value, "").split(',').filter_map(|entry| entry.split_once('=')) {
            settings.insert(format!("{IMAGE}{container}.{}", key.trim()), image.trim().into());
        }
    }
    settings
}

/// Adds one setting for each leaf of `value`, which is at `path`.
fn add_leaves(settings: &mut Settings, path: String, value: &Value) {
    match value {
        Value::Null => {}
        Value::Object(fields) if !fields.is_empty() => {
            for (name, field) in fields {
                add_leaves(settings, format!("{path}.{name}"), field);
            }
        }
        Value::Array(items) => {
            // Items go by their names where those are unique, so that adding one variable is one
            // difference and does not shift all the others.
            let names: BTreeSet<_> = items.iter().map(|item| text(item, "/name")).collect();
            let is_named = names.len() == items.len() && !names.contains("");
            for (index, item) in items.iter().enumerate() {
                let key = if is_named { text(item, "/name").into() } else { index.to_string() };
                add_leaves(settings, format!("{path}[{key}]"), item);
            }
        }
        leaf => drop(settings.insert(path, as_text(leaf))),
    }
}

/// The settings of a finished run that were known before it started.
pub fn before_running(settings: &Settings) -> Settings {
    let mut known = settings.clone();
    known.retain(|name, _| !name.starts_with(REPORTED));
    known
}

/// A line for each setting that differs. `ran_on` is the hardware that `earlier` ran on.
///
/// An image list may gain an entry, as it must for new hardware. It may not change an entry, nor
/// gain one that would have given the earlier run another image.
pub fn differences(earlier: &Settings, later: &Settings, ran_on: &[Record]) -> Vec<String> {
    let names: BTreeSet<_> = earlier.keys().chain(later.keys()).collect();
    let show = |value: Option<&String>| value.map_or("unset".into(), |text| format!("{text:?}"));
    let differ = |name: &String| match (earlier.get(name), later.get(name)) {
        (before, after) if before == after => None,
        (None, Some(image)) if may_gain(earlier, name, image, ran_on) => None,
        (before, after) => Some(format!("{name}: {}, then {}", show(before), show(after))),
    };
    names.into_iter().filter_map(differ).collect()
}

/// Whether the setting `name` is an entry of an image list that leaves each device of the earlier
/// run with the image that it had.
fn may_gain(earlier: &Settings, name: &str, image: &str, ran_on: &[Record]) -> bool {
    let entry = name.strip_prefix(IMAGE).and_then(|rest| rest.split_once('.'));
    let Some((container, gained)) = entry else { return false };
    let listed = |key: &String| earlier.get(&format!("{IMAGE}{container}.{key}"));
    let mut devices = ran_on.iter().flat_map(|record| &record.devices).peekable();
    devices.peek().is_some()
        && devices.all(|device| {
            // The controller takes the most specific key that is listed.
            let keys = [&device.model, &device.architecture, &device.runtime];
            let wins =
                keys.iter().take_while(|key| listed(key).is_none()).any(|key| *key == gained);
            !wins || keys.into_iter().find_map(listed).is_some_and(|had| had == image)
        })
}

/// The names of the ConfigMaps that a pod's spec reads, at any depth.
pub fn config_maps(value: &Value) -> BTreeSet<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(config_maps).collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(name, field)| match name.as_str() {
                "configMap" | "configMapRef" | "configMapKeyRef" => [text(field, "/name")].into(),
                _ => config_maps(field),
            })
            .filter(|name| !name.is_empty())
            .collect(),
        _ => BTreeSet::new(),
    }
}
