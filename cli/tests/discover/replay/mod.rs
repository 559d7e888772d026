//! `polydra capture`, and `polydra-sim --replay` of what it wrote.

mod captures;
mod command;
mod hidden;
mod hosts;
mod untrusted;

use std::collections::BTreeSet;
use std::fs;

use polydra_sim::replay;
use regex::Regex;
use serde_json::json;

use crate::*;

fn capture_command(root: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_polydra"));
    command.args(["capture", "--host-root"]).arg(root).env("POLYDRA_TPU_METADATA_ADDRESS", "none");
    let preload = Some(Tree::open(root).preload()).filter(|library| library.exists());
    command.envs(preload.map(|library| ("LD_PRELOAD", library)));
    command
}

fn capture(root: &Path, flags: &[&str]) -> String {
    let output = capture_command(root).arg("-").args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

struct Replayed {
    _dir: TempDir,
    tree: Tree,
}

impl Replayed {
    fn of(capture: impl AsRef<[u8]>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("capture.json"), capture).unwrap();
        let tree = replay::build(&dir.path().join("capture.json"), &dir.path().join("host"));
        Self { tree: tree.unwrap(), _dir: dir }
    }

    /// With the flags that the capture was made with.
    fn discover(&self, format: &str) -> String {
        let flags = fs::read_to_string(replay::flags_file(&self.tree)).unwrap();
        let flags = flags.lines().filter(|flag| !flag.starts_with("--host-root="));
        stdout(self.tree.root(), &flags.chain([format]).collect::<Vec<_>>())
    }

    fn found(&self) -> Found {
        Found(serde_json::from_str(&self.discover("-o=json")).unwrap())
    }
}

/// Asserts that the host's replay discovers as the host does, apart from identifiers that map one
/// to one and are nowhere in the capture. Returns the capture.
#[track_caller]
fn round_trip(root: &Path, flags: &[&str]) -> String {
    let file = capture(root, flags);
    let replayed = Replayed::of(&file);
    let mut texts = BTreeSet::new();
    for format in ["-o=json", "-o=slices"] {
        let documents = |text: String, root: &Path| {
            let text = text.replace(root.to_str().unwrap(), "");
            Value::Array(serde_saphyr::from_multiple(&text).unwrap())
        };
        let before = documents(stdout(root, &[flags, &[format]].concat()), root);
        let after = documents(replayed.discover(format), replayed.tree.root());
        pair_texts("", &before, &after, &mut texts);
    }
    let (old, new): (BTreeSet<_>, BTreeSet<_>) = texts.iter().cloned().unzip();
    assert_eq!((old.len(), new.len()), (texts.len(), texts.len()), "not one to one: {texts:#?}");

    let digits = Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12,}").unwrap();
    let lower_case = file.to_lowercase();
    for serial in old.iter().flat_map(|text| digits.find_iter(text)).map(|found| found.as_str()) {
        let decimal = u64::from_str_radix(serial, 16).map(|number| number.to_string());
        for spelling in [serial.into(), serial.replace('-', "")].into_iter().chain(decimal) {
            assert!(!lower_case.contains(&spelling), "the capture has {spelling}");
        }
    }
    file
}

/// Collects the texts of the fields that may hold an identifier. All others must be equal.
fn pair_texts(field: &str, before: &Value, after: &Value, texts: &mut BTreeSet<(String, String)>) {
    const MAY_DIFFER: &[&str] =
        &["name", "id", "parent", "island", "fabric", "device", "counterSet", "message"];
    match (before, after) {
        (Value::Object(before), Value::Object(after)) if before.keys().eq(after.keys()) => {
            for ((key, before), after) in before.iter().zip(after.values()) {
                // A slice wraps each attribute in its type.
                let key = if key == "string" { field } else { key };
                pair_texts(key, before, after, texts);
            }
        }
        (Value::Array(before), Value::Array(after)) if before.len() == after.len() => {
            before.iter().zip(after).for_each(|(old, new)| pair_texts(field, old, new, texts));
        }
        (Value::String(before), Value::String(after)) if MAY_DIFFER.contains(&field) => {
            let without_ids = |text: &str| text.replace(|c: char| c.is_ascii_hexdigit(), "");
            if field == "message" {
                assert_eq!(without_ids(before), without_ids(after), "{before}\n{after}");
            }
            texts.insert((before.clone(), after.clone()));
        }
        _ => assert_eq!(before, after, "{field}"),
    }
}

fn entry(capture: &str, path: &str) -> Value {
    serde_json::from_str::<Value>(capture).unwrap()["files"][path].clone()
}

/// A capture of these files and answers.
fn written(files: Value, answers: Value) -> Value {
    json!({
        "format": "polydra-capture", "version": 1, "polydra": "0.1.0", "architecture": "x86_64",
        "flags": {}, "labels": {}, "config": null, "files": files, "answers": answers,
    })
}
