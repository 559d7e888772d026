//! The programs of the Multi-Process Service, which distributions package apart from the driver.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;

use super::mig::dir;
use crate::Tree;

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nvidia-cuda-mps"));
/// The control program and the server, where Debian has them.
pub const PROGRAMS: [&str; 2] =
    ["usr/bin/nvidia-cuda-mps-control", "usr/sbin/nvidia-cuda-mps-server"];

/// A GPU's compute mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComputeMode {
    /// It admits any number of processes.
    Default,
    /// It admits none.
    Prohibited,
    /// It admits one.
    Exclusive,
}

/// Adds the stand-ins to a host whose driver is in its own directories.
pub fn install(tree: &Tree) -> Result<()> {
    PROGRAMS.iter().try_for_each(|path| tree.executable(path, PROGRAM))
}

/// The mode that was last set on the GPU since the host booted.
pub fn compute_mode(tree: &Tree, bus: u8) -> ComputeMode {
    let text = fs::read_to_string(tree.path(format!("{}/compute-mode", dir(bus))));
    match text.unwrap_or_default().trim() {
        "2" => ComputeMode::Prohibited,
        "3" => ComputeMode::Exclusive,
        _ => ComputeMode::Default,
    }
}

/// The directories in `/proc` of the control daemons and servers that run from this host's files.
pub fn processes(tree: &Tree) -> [Vec<PathBuf>; 2] {
    let identity = |path: PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let all = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    let all = Vec::from_iter(all);
    // The control program is a daemon only with `-f`.
    let [control, server] = PROGRAMS;
    [(control, "\0-f\0"), (server, "nvidia-cuda-mps-server\0")].map(|(program, words)| {
        let program = identity(tree.path(program));
        let runs_it = |dir: &&PathBuf| {
            program.is_some()
                && identity(dir.join("exe")) == program
                && fs::read_to_string(dir.join("cmdline")).is_ok_and(|line| line.contains(words))
        };
        all.iter().filter(runs_it).cloned().collect()
    })
}
