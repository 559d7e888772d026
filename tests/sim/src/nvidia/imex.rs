//! The programs of IMEX, which distributions package apart from the driver, and a host that uses
//! them.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::mig::CAPABILITIES;
use super::{Gpu, Layout};
use crate::Tree;

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nvidia-imex"));
/// Where Debian has the daemon.
pub const DAEMON: &str = "usr/bin/nvidia-imex";
/// The buses of the GPUs in a [`tray`].
pub const BUSES: [u8; 4] = [0x18, 0x2a, 0x3a, 0x5d];

/// A GB200 compute tray with this driver. All such trays are in one clique.
pub fn tray(tree: &Tree, version: &str) -> Result<()> {
    let clique = BUSES.map(|bus| format!("{bus:02x}:00.0 clique 2\n"));
    super::set_readings(tree, &clique.concat())?;
    let gpus =
        Vec::from_iter(BUSES.into_iter().zip(0..).map(|(bus, minor)| Gpu::gb200(bus, minor)));
    super::install(tree, &gpus, Layout::Host, version)
}

/// Adds the stand-ins to a host whose driver is in its own directories. The host's network is that
/// of whichever process looks.
pub fn install(tree: &Tree) -> Result<()> {
    let capability = "DeviceFileMinor: 4323\nDeviceFileMode: 256\nDeviceFileModify: 1\n";
    tree.write(format!("{CAPABILITIES}/fabric-imex-mgmt"), capability)?;
    tree.symlink("proc/1/ns/net", "/proc/self/ns/net")?;
    tree.executable(format!("{DAEMON}-ctl"), PROGRAM)?;
    tree.executable(DAEMON, PROGRAM)
}

/// Keeps the daemon from being ready, or lets it be ready again.
pub fn stall(tree: &Tree, stalls: bool) -> Result<()> {
    let file = format!("{DAEMON}.stalls");
    if stalls { tree.write(file, "") } else { tree.remove(file) }
}

/// The directories in `/proc` of the daemons that run from this host's files.
pub fn daemons(tree: &Tree) -> Vec<PathBuf> {
    let identity = |path: PathBuf| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let program = identity(tree.path(DAEMON));
    let all = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(|dir| program.is_some() && identity(dir.join("exe")) == program).collect()
}

/// The address that the daemon with this socket has for each of its peers, in their order. It is
/// empty if no daemon answers.
pub fn peers(socket: &Path) -> Vec<String> {
    let mut answer = String::new();
    drop(UnixStream::connect(socket).and_then(|mut daemon| daemon.read_to_string(&mut answer)));
    answer.lines().skip(1).map(str::to_owned).collect()
}
