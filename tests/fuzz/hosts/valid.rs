//! What the API server, the kubelet and the runtime demand. One breach costs a node all its slices,
//! all its labels, or a container its start.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use polydra_model::{Discovery, Edits, Reading, Value};

/// A node's status must hold these for all its devices, within etcd's 1.5 MiB.
const MOST_TEXT_BYTES: usize = 1024;

fn is_word(text: &str, inner: &str) -> bool {
    let is_edge = |character: char| character.is_ascii_alphanumeric();
    (text.len() <= 63 && text.starts_with(is_edge) && text.ends_with(is_edge))
        && text.chars().all(|character| is_edge(character) || inner.contains(character))
}

pub fn discovery(found: &Discovery) {
    let (mut names, mut listings) = (BTreeSet::new(), BTreeSet::new());
    for device in found.devices.iter().chain(&found.on_demand) {
        let (name, attributes) = (&device.name, device.attributes());
        assert!(is_word(name, "-") && *name == name.to_lowercase(), "{name:?} is no DNS label");
        assert!(names.insert(name), "{name} is there twice");
        assert!(attributes.len() + device.capacity().len() <= 32, "{name}: {attributes:?}");
        for (attribute, value) in attributes {
            let is_long = matches!(&value, Value::String(text) if text.len() > 64);
            assert!(!is_long, "{name}: {attribute} is {value}");
        }
        assert!(device.fabric.iter().all(|fabric| is_word(fabric, "-_.")), "{:?}", device.fabric);
        let signals =
            device.vitals.signals.iter().flat_map(|signal| [&signal.code, &signal.detail]);
        let facts = [&device.id, &device.product, &device.firmware, &device.driver_version];
        for text in facts.into_iter().chain(&device.fault).chain(signals) {
            assert!(text.len() <= MOST_TEXT_BYTES, "{name} has a text of {} bytes", text.len());
        }
    }
    for listing in found.devices.iter().flat_map(|device| &device.listing) {
        assert!(listings.insert((&listing.resource, &listing.id)), "{listing:?} is there twice");
    }
    for (key, value) in &found.vendor_labels {
        assert!(is_word(key.split_once('/').unwrap().1, "-_."), "the label {key}");
        assert!(is_word(value, "-_."), "the label {key}={value}");
    }
    for problem in &found.problems {
        assert!(problem.message.len() <= MOST_TEXT_BYTES, "a problem is too long: {problem}");
    }
}

pub fn edits(edits: &Edits) {
    let is_plain = |path: &Path| {
        (path.is_absolute() && !path.as_os_str().as_encoded_bytes().contains(&0))
            && path.components().all(|part| part != Component::ParentDir)
    };
    for node in &edits.nodes {
        assert!(is_plain(&node.container_path) && node.container_path.starts_with("/dev"));
    }
    for mount in &edits.mounts {
        assert!(is_plain(&mount.host_path) && is_plain(&mount.container_path), "{mount:?}");
    }
    assert!(edits.files.links.keys().all(|path| is_plain(path)), "{:?}", edits.files.links);
    assert!(edits.env.values().all(|value| !value.contains('\0')), "{:?}", edits.env);
    for (path, source) in edits.files.mounts.iter().chain(&edits.files.run_mounts) {
        assert!(is_plain(path) && is_plain(source), "{path:?} from {source:?}");
    }
    let libraries = edits.libraries.iter().flat_map(|libraries| &libraries.files);
    for name in libraries.flat_map(|(file, library)| library.names.iter().chain([file])) {
        assert_eq!(Path::new(name).file_name(), Some(name.as_ref()), "the hook cannot link it");
    }
}

pub fn reading(reading: &Reading) {
    let Reading { utilization, temperature_celsius, power_watts, energy_joules, raw, .. } = reading;
    assert!(utilization.iter().all(|part| (0.0..=1.0).contains(part)), "{reading:?}");
    let numbers = [temperature_celsius, power_watts, energy_joules].into_iter().flatten();
    assert!(numbers.chain(raw.values()).all(|number| number.is_finite()), "{reading:?}");
}
