//! Imports run one way. `docs/architecture.md` describes the layers.

use crate::imports::{Import, imports, in_cycles};
use crate::sources::{repository, rust_files};

/// Each crate's folder. A crate may depend only on those before it.
const CRATES: [(&str, &str); 12] = [
    ("polydra-proto", "proto"),
    ("polydra-model", "driver/model"),
    ("polydra-kubernetes", "driver/kubernetes"),
    ("polydra-api", "driver/api"),
    ("polydra-slices", "driver/slices"),
    ("polydra-families", "driver/families"),
    ("polydra-controller", "driver/controller"),
    ("polydra-config", "driver/config"),
    ("polydra-hook", "kubelet-plugin/hook"),
    ("polydra-ledger", "kubelet-plugin/ledger"),
    ("polydra-node", "kubelet-plugin"),
    ("polydra", "cli"),
];

/// A module of the agent may import only those before it. Any other module comes after them all.
const AGENT_LAYERS: [&str; 10] = [
    "args",
    "state",
    "election",
    "discovery",
    "engine",
    "dra",
    "device_plugin",
    "migration",
    "upgrade",
    "status",
];

fn describe(folder: &str, import: &Import) -> String {
    format!("{folder}: crate::{} uses crate::{}", import.from.join("::"), import.to.join("::"))
}

/// The names under `[dependencies]` in a crate's manifest.
fn dependencies(folder: &str) -> Vec<String> {
    let manifest = std::fs::read_to_string(repository().join(folder).join("Cargo.toml")).unwrap();
    let section = manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1);
    let lines = section.take_while(|line| !line.starts_with('['));
    let names: Vec<_> = lines.filter_map(|line| line.split(['.', ' ']).next()).collect();
    assert!(!names.is_empty(), "{folder} has no dependencies");
    names.into_iter().map(String::from).collect()
}

#[test]
fn no_modules_import_each_other() {
    let mut found = Vec::new();
    for (_, folder) in CRATES {
        let imports = imports(&rust_files(&format!("{folder}/src")));
        found.extend(in_cycles(&imports).into_iter().map(|import| describe(folder, import)));
    }
    assert!(found.is_empty(), "these imports form cycles:\n{}", found.join("\n"));
}

#[test]
fn the_agents_modules_import_only_lower_layers() {
    let layer = |module: &[String]| {
        let position =
            AGENT_LAYERS.iter().position(|name| module.first() == Some(&name.to_string()));
        position.unwrap_or(AGENT_LAYERS.len())
    };
    let imports = imports(&rust_files("kubelet-plugin/src"));
    for (position, name) in AGENT_LAYERS.iter().enumerate() {
        let is_used = imports.iter().any(|import| layer(&import.to) == position);
        assert!(is_used, "the agent has no module {name}");
    }
    let upward = imports.iter().filter(|import| layer(&import.to) > layer(&import.from));
    let upward: Vec<_> = upward.map(|import| describe("kubelet-plugin", import)).collect();
    assert!(upward.is_empty(), "these imports run upward:\n{}", upward.join("\n"));
}

#[test]
fn crates_depend_only_on_lower_crates() {
    for (position, (name, folder)) in CRATES.iter().enumerate() {
        let dependencies = dependencies(folder);
        for (higher, _) in &CRATES[position..] {
            assert!(!dependencies.contains(&higher.to_string()), "{name} depends on {higher}");
        }
    }
}

#[test]
fn the_model_and_the_families_know_no_transport() {
    for folder in ["driver/model", "driver/families"] {
        let dependencies = dependencies(folder);
        for transport in ["kube", "tonic", "polydra-api", "polydra-kubernetes", "polydra-proto"] {
            assert!(!dependencies.contains(&transport.into()), "{folder} depends on {transport}");
        }
    }
}
