//! Rules for every Rust file, tests included.

use crate::sources::{paths_in, rust_files};

const FOLDERS: [&str; 5] = ["cli", "driver", "kubelet-plugin", "proto", "tests"];
const MAX_COLUMNS: usize = 100;
const VAGUE_NAMES: [&str; 4] = ["own", "it", "is_it", "is_its"];

fn every_file() -> impl Iterator<Item = (String, String)> {
    FOLDERS.into_iter().flat_map(|folder| {
        let files = rust_files(folder).into_iter();
        files.map(move |(path, text)| (format!("{folder}/{}", path.display()), text))
    })
}

/// When a string or a `json!` body does not fit, rustfmt leaves the whole expression around it
/// unformatted, and `cargo fmt --check` still passes.
#[test]
fn no_line_is_too_long_for_rustfmt() {
    let mut too_long = Vec::new();
    for (path, text) in every_file() {
        let lines = (1..).zip(text.lines()).filter(|(_, line)| line.chars().count() > MAX_COLUMNS);
        too_long.extend(lines.map(|(number, _)| format!("{path}:{number}")));
    }
    assert!(too_long.is_empty(), "break these lines by hand:\n{}", too_long.join("\n"));
}

#[test]
fn no_value_has_a_name_that_says_nothing() {
    let mut vague = Vec::new();
    for (path, text) in every_file() {
        let names = paths_in(text.parse().unwrap()).concat();
        let used = VAGUE_NAMES.iter().filter(|vague| names.iter().any(|name| name == *vague));
        vague.extend(used.map(|name| format!("{path}: {name}")));
    }
    assert!(vague.is_empty(), "name these for what they are:\n{}", vague.join("\n"));
}
