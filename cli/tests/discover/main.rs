//! `polydra discover` on simulated hosts and on captures of real ones.

#![cfg(test)]

mod amd;
mod captures;
mod nvidia;
mod output;
mod partitions;

use std::path::Path;
use std::process::{Command, Output};

use polydra_sim::Tree;
use serde_json::Value;
use tempfile::TempDir;

fn run(root: &Path, flags: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_polydra"))
        .args(["discover", "--host-root"])
        .arg(root)
        .args(flags)
        .output()
        .unwrap()
}

fn stdout(root: &Path, flags: &[&str]) -> String {
    let output = run(root, flags);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

struct Found(Value);

impl Found {
    fn at(root: &Path, flags: &[&str]) -> Self {
        Self(serde_json::from_str(&stdout(root, &[&["-o=json"], flags].concat())).unwrap())
    }

    fn on(tree: &Tree) -> Self {
        Self::at(tree.root(), &[])
    }

    fn devices(&self) -> &[Value] {
        self.0["devices"].as_array().unwrap()
    }

    fn names(&self) -> Vec<&str> {
        self.devices().iter().map(|device| device["name"].as_str().unwrap()).collect()
    }

    /// One device has these attributes among its others. `null` means absent.
    #[track_caller]
    fn assert_attributes(&self, index: usize, expected: Value) {
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(self.devices()[index]["attributes"][name], *value, "{name}");
        }
    }

    #[track_caller]
    fn assert_problem(&self, part: &str) {
        assert!(
            self.0["problems"].to_string().contains(part),
            "expected {part:?} in {:#}",
            self.0["problems"]
        );
    }

    #[track_caller]
    fn assert_no_problems(&self) {
        assert_eq!(self.0["problems"], serde_json::json!([]));
    }
}

fn simulate(profile: &str) -> (TempDir, Tree) {
    let dir = tempfile::tempdir().unwrap();
    let tree = polydra_sim::build(profile, dir.path()).unwrap();
    (dir, tree)
}

fn empty_host() -> (TempDir, Tree) {
    let dir = tempfile::tempdir().unwrap();
    let tree = Tree::create(dir.path()).unwrap();
    (dir, tree)
}
