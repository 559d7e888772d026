//! Finds the programs of other crates, for which Cargo sets no `CARGO_BIN_EXE_` variable, and gives
//! the agent its arguments.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};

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

/// The arguments of an agent in DRA mode that reads and writes only under `dir`, serves HTTP at
/// `http`, and asks no metadata server.
pub fn agent_arguments(node: &str, dir: &Path, http: impl Display) -> Vec<OsString> {
    let address = format!("--http-address={http}");
    let flags = ["--node-name", node, "--mode=dra", "--tpu-metadata-address=none", &address];
    let mut arguments = Vec::from(flags.map(OsString::from));
    for (flag, name) in [
        ("--config", "config.yaml"),
        ("--host-root", "host"),
        ("--kubelet-dir", "kubelet"),
        ("--device-plugin-dir", "kubelet/device-plugins"),
        ("--cdi-dir", "cdi"),
    ] {
        arguments.extend([flag.into(), dir.join(name).into()]);
    }
    arguments
}
