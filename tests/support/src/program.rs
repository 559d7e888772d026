//! Finds the programs of other crates, for which Cargo sets no `CARGO_BIN_EXE_` variable.

use std::path::PathBuf;

/// The path of one of the workspace's programs, built with the running test's profile. It panics
/// if the program has not been built.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    // A test is BUILD/PROFILE/deps/TEST, and a program is TARGET/PROFILE/NAME. The two directories
    // are the same unless Cargo was told otherwise.
    let test = std::env::current_exe().unwrap();
    let profile = test.ancestors().nth(2).unwrap();
    let target = std::env::var_os("CARGO_TARGET_DIR").map(PathBuf::from);
    let target = target.as_deref().or(profile.parent()).unwrap();
    // Cargo takes a relative directory from where it was started, which is the workspace's root.
    let root = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let path = root.join(target).join(profile.file_name().unwrap()).join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --workspace`", path.display());
    path
}
