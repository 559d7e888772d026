//! Reads the releases' documents, and holds a running program to their lists.

use std::fs;
use std::path::Path;
use std::time::Duration;

use polydra_compatibility::{Lines, is_recording, lost};
use polydra_test_support::Wait;
use serde_json::Value;

pub const REPO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn documents(path: &Path) -> Vec<Value> {
    serde_saphyr::from_multiple(&fs::read_to_string(path).unwrap()).unwrap()
}

/// Waits until a program has shown every line of each release's `NAME.txt`, at one time or another.
#[track_caller]
pub fn assert_comes_to_keep(name: &str, mut look: impl FnMut() -> Lines) {
    let mut seen = Lines::new();
    if is_recording() {
        // Record only the lines that last, since a later run could miss one that shows briefly.
        std::thread::sleep(Duration::from_secs(20));
        seen = look();
        std::thread::sleep(Duration::from_secs(20));
        lost(name, &(&seen & &look()));
    }
    let still_missing = || {
        seen.extend(look());
        lost(name, &seen)
    };
    let wait = Wait::DEFAULT.every(Duration::from_millis(100));
    wait.for_value("these lines, which a release had", still_missing, Vec::is_empty);
}
