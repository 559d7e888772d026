//! Where each field of the plugin's config belongs. NVIDIA's plugin passes over a field that is
//! misspelt or misplaced, which leaves its writer with no sharing and no word of why.

use serde_json::{Map, Value};

/// The fields of each map, by its path. `[]` stands for any item of a list.
const SECTIONS: &[(&str, &[&str])] = &[
    ("", &["version", "flags", "resources", "sharing", "imex"]),
    (
        "flags",
        &[
            "migStrategy",
            "failOnInitError",
            "mpsRoot",
            "nvidiaDriverRoot",
            "nvidiaDevRoot",
            "gdrcopyEnabled",
            "gdsEnabled",
            "mofedEnabled",
            "useNodeFeatureAPI",
            "deviceDiscoveryStrategy",
            "plugin",
            "gfd",
        ],
    ),
    (
        "flags.plugin",
        &[
            "passDeviceSpecs",
            "deviceListStrategy",
            "deviceIDStrategy",
            "cdiAnnotationPrefix",
            "nvidiaCTKPath",
            "containerDriverRoot",
            "sharedDevicesAllocationPolicy",
        ],
    ),
    ("flags.gfd", &["oneshot", "noTimestamp", "sleepInterval", "outputFile", "machineTypeFile"]),
    ("sharing", &["timeSlicing", "mps"]),
    (TIME_SLICING, &["renameByDefault", "failRequestsGreaterThanOne", "resources"]),
    ("sharing.timeSlicing.resources[]", &["name", "replicas", "rename", "devices"]),
    (MPS, &["renameByDefault", "failRequestsGreaterThanOne", "resources"]),
    ("sharing.mps.resources[]", &["name", "replicas", "rename", "devices"]),
    ("resources", &["gpus", "mig"]),
    ("imex", &["channelIDs", "required"]),
];
/// The plugin matches the fields within these sections exactly, and all others whatever their case.
const TIME_SLICING: &str = "sharing.timeSlicing";
const MPS: &str = "sharing.mps";

/// The document with only the fields that the plugin reads, each in its usual case, and a message
/// for every other field.
pub fn sort_out(document: Value) -> (Value, Vec<String>) {
    let mut strays = Vec::new();
    (known_part(document, "", "", &mut strays), strays)
}

/// `section` is the value's path as [`SECTIONS`] has it, and `path` has the indexes of lists too.
fn known_part(value: Value, section: &str, path: &str, strays: &mut Vec<String>) -> Value {
    let fields = SECTIONS.iter().find(|(name, _)| *name == section).map(|(_, fields)| *fields);
    match (value, fields) {
        (Value::Object(map), Some(fields)) => {
            let mut known = Map::new();
            let is_exact = section.starts_with(TIME_SLICING) || section.starts_with(MPS);
            for (key, value) in map {
                let is_key = |field: &&&str| {
                    **field == key || (!is_exact && field.eq_ignore_ascii_case(&key))
                };
                let path = join(path, &key);
                match fields.iter().find(is_key) {
                    // The map of this name at the top is not the list of resources to share.
                    Some(&"resources") if section.is_empty() && value.is_array() => {
                        strays.push(misplaced(&path, &join(TIME_SLICING, "resources")));
                    }
                    Some(field) => {
                        known.insert(
                            (*field).into(),
                            known_part(value, &join(section, field), &path, strays),
                        );
                    }
                    None => strays.push(stray(&path, &key, fields)),
                }
            }
            Value::Object(known)
        }
        (Value::Array(items), None) => {
            let section = format!("{section}[]");
            let item =
                |(index, item)| known_part(item, &section, &format!("{path}[{index}]"), strays);
            items.into_iter().enumerate().map(item).collect()
        }
        (value, _) => value,
    }
}

fn stray(path: &str, key: &str, fields_there: &[&str]) -> String {
    let home = |(section, fields): &(&str, &[&str])| {
        Some(join(section, fields.iter().find(|field| field.eq_ignore_ascii_case(key))?))
    };
    let homes: Vec<_> = SECTIONS.iter().filter_map(home).collect();
    if homes.is_empty() {
        format!(
            "{path} is unknown, and so ignored; the fields there are {}",
            fields_there.join(", ")
        )
    } else {
        misplaced(path, &homes.join(" or "))
    }
}

fn misplaced(path: &str, home: &str) -> String {
    format!("{path} is misplaced, and so ignored; it belongs at {home}")
}

fn join(path: &str, field: &str) -> String {
    if path.is_empty() { field.to_owned() } else { format!("{path}.{field}") }
}
