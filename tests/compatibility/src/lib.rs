//! Each folder of `releases/` holds what one release accepted, showed and stored. The tests fail
//! when any of it is lost, and pass when more is added. docs/compatibility.md says how to record a
//! release.

#![deny(missing_docs)]
#![allow(clippy::panic, clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// Facts about a program, one to a line. Each line stands alone, so sets of them can be compared.
pub type Lines = BTreeSet<String>;

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/releases");

/// Lines of a release that were wrong, each with the line that must now stand in its place.
/// CHANGELOG.md has the upgrade step for each.
const CORRECTED: &[(&str, &str)] =
    &[("gaudi3x8 gaudi-0000-3b-00-0 rdma=true", "gaudi3x8 gaudi-0000-3b-00-0 rdma=false")];

/// Lines of a release for things that nobody could use, and that are gone. CHANGELOG.md lists each.
const WITHDRAWN: &[&str] = &["deviceclasses every-field.impl.former"];

/// Lines with this prefix describe the documents of a commit that was never released. They promise
/// nothing, but a release's files are never edited.
const NEVER_RELEASED: &str = "0.1.0-98be52e/";

/// The paths in a folder, sorted. A missing folder has none.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    Vec::from_iter(BTreeSet::from_iter(entries))
}

/// This file or folder in each release that has it, of which there must be one.
#[track_caller]
pub fn of_each_release(name: &str) -> Vec<PathBuf> {
    let mut all =
        Vec::from_iter(entries(RELEASES.as_ref()).iter().map(|release| release.join(name)));
    all.retain(|path| path.exists());
    assert!(!all.is_empty(), "no release has {name}");
    all
}

/// The files in this folder of every release.
#[track_caller]
pub fn files(folder: &str) -> Vec<PathBuf> {
    of_each_release(folder)
        .iter()
        .flat_map(|dir| entries(dir))
        .filter(|path| path.is_file())
        .collect()
}

/// Reads a JSON file, and panics if it cannot.
pub fn json(path: &Path) -> Value {
    let bytes = fs::read(path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    serde_json::from_slice(&bytes).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()))
}

/// Whether this run records a new release, which `POLYDRA_RECORD` names.
pub fn is_recording() -> bool {
    std::env::var_os("POLYDRA_RECORD").is_some()
}

/// Writes a file of the release that `POLYDRA_RECORD` names, if any. It never replaces one.
pub fn record(name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let Some(release) = std::env::var_os("POLYDRA_RECORD") else { return };
    let path = Path::new(RELEASES).join(release).join(name);
    if !path.exists() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// The lines of any release's `NAME.txt` that are not among these.
pub fn lost(name: &str, now: &Lines) -> Vec<String> {
    let name = format!("{name}.txt");
    record(&name, String::from_iter(now.iter().map(|line| format!("{line}\n"))));
    let mut lost = Vec::new();
    for path in of_each_release(&name) {
        let promised = fs::read_to_string(&path).unwrap();
        assert!(!promised.is_empty(), "{} is empty", path.display());
        let release = path.strip_prefix(RELEASES).unwrap().display();
        let correction = |line: &str| CORRECTED.iter().find(|(wrong, _)| *wrong == line);
        let promised = promised.lines().filter(|line| !line.starts_with(NEVER_RELEASED));
        let promised = promised.filter(|line| !WITHDRAWN.contains(line));
        let expected = promised.map(|line| correction(line).map_or(line, |(_, right)| right));
        let gone = expected.filter(|line| !now.contains(*line));
        lost.extend(gone.map(|line| format!("{release}: {line}")));
    }
    lost
}

/// Panics unless `now` has every line of each release's `NAME.txt`.
#[track_caller]
pub fn assert_kept(name: &str, now: &Lines) {
    let lost = lost(name, now);
    assert!(lost.is_empty(), "a release had these, so they must stay:\n{}", lost.join("\n"));
}

/// Each plain value with its JSON pointer.
pub fn leaves(value: &Value) -> Vec<(String, &Value)> {
    let children: Vec<(String, _)> = match value {
        Value::Array(items) => {
            items.iter().zip(0..).map(|(item, index)| (index.to_string(), item)).collect()
        }
        Value::Object(all) => {
            all.iter().map(|(key, field)| (key.replace('/', "~1"), field)).collect()
        }
        _ => return vec![(String::new(), value)],
    };
    let below = |(key, child)| {
        leaves(child).into_iter().map(move |(rest, leaf)| (format!("/{key}{rest}"), leaf))
    };
    children.into_iter().flat_map(below).collect()
}

/// The path and type of each field, such as `.devices[].name: string`, after `prefix`.
pub fn fields(prefix: &str, value: &Value) -> Lines {
    let kind = match value {
        Value::Array(items) => {
            return items.iter().flat_map(|item| fields(&format!("{prefix}[]"), item)).collect();
        }
        Value::Object(all) => {
            return all
                .iter()
                .flat_map(|(key, field)| fields(&format!("{prefix}.{key}"), field))
                .collect();
        }
        Value::Null => return Lines::new(),
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    Lines::from([format!("{prefix}: {kind}")])
}

/// Panics unless every value of the stored JSON file is in `now`, at the same place.
#[track_caller]
pub fn assert_whole(stored: &Path, now: &Value) {
    for (pointer, value) in leaves(&json(stored)) {
        assert_eq!(now.pointer(&pointer), Some(value), "{pointer} of {}", stored.display());
    }
}
