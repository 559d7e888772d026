//! The built programs and the chart, against what each release promised and stored.

#![cfg(test)]

mod api;
mod chart;
mod claim_wire;
mod controller;
mod devices;
mod documents;
mod flags;
mod node;
mod rendering;
mod schema;
mod stored;

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use polydra_compatibility::{Lines, is_recording, lost};
use serde_json::Value;

const REPO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// With no variable of the caller's.
fn program(name: &str) -> Command {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "build {name} first: cargo build --workspace");
    let mut command = Command::new(path);
    command.env_clear();
    command
}

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("{command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn documents(path: &Path) -> Vec<Value> {
    serde_saphyr::from_multiple(&fs::read_to_string(path).unwrap()).unwrap()
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

/// The error is what is still missing.
#[track_caller]
fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match attempt() {
            Ok(outcome) => return outcome,
            Err(missing) => assert!(Instant::now() < deadline, "{missing}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// For a program that takes a moment to show all it has.
#[track_caller]
fn assert_comes_to_keep(name: &str, mut look: impl FnMut() -> Lines) {
    let mut seen = Lines::new();
    if is_recording() {
        // Only what lasts, since a later run could miss what passes.
        std::thread::sleep(Duration::from_secs(20));
        seen = look();
        std::thread::sleep(Duration::from_secs(20));
        lost(name, &(&seen & &look()));
    }
    eventually(|| {
        seen.extend(look());
        let lost = lost(name, &seen);
        let complaint = format!("a release had these, so they must stay:\n{}", lost.join("\n"));
        lost.is_empty().then_some(()).ok_or(complaint)
    });
}

/// Empty until the program listens.
fn get(address: &str, path: &str) -> String {
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let answer = agent.get(format!("http://{address}{path}")).call();
    answer.and_then(|mut answer| answer.body_mut().read_to_string()).unwrap_or_default()
}

/// Each metric's type, and each label of each of its series.
fn metrics(address: &str) -> Lines {
    let mut lines = Lines::new();
    for line in get(address, "/metrics").lines() {
        if let Some(typed) = line.strip_prefix("# TYPE ") {
            lines.insert(format!("metric {typed}"));
        } else if let Some((name, labels)) = line.split_once('{').filter(|_| !line.starts_with('#'))
        {
            let labels = labels.split("\",").filter_map(|label| label.split_once("=\""));
            lines.extend(labels.map(|(label, _)| format!("metric {name} has {label}")));
        }
    }
    lines
}
