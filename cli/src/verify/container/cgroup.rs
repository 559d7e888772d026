//! A cgroup that allows only the container's device nodes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{major, minor};

use super::bpf;
use crate::terminal::warn;

#[derive(Clone, Copy, PartialEq)]
enum Version {
    /// The `devices` controller takes a list.
    One,
    /// A BPF program decides.
    Two,
}

/// The cgroup below which a container's cgroup goes.
pub struct Hierarchy {
    version: Version,
    dir: PathBuf,
}

/// A cgroup that is removed when this is dropped.
pub struct Cgroup(PathBuf);

impl Hierarchy {
    /// A cgroup of the unified hierarchy.
    pub fn unified(dir: &Path) -> Self {
        Self { version: Version::Two, dir: dir.into() }
    }

    /// The cgroup of this process, so that a container stays within this process's limits.
    pub fn find() -> Result<Self> {
        let read = |path| fs::read(path).with_context(|| format!("cannot read {path}"));
        let (mounts, cgroups) = (read("/proc/self/mountinfo")?, read("/proc/self/cgroup")?);
        let (mounts, cgroups) =
            (String::from_utf8_lossy(&mounts), String::from_utf8_lossy(&cgroups));
        let has_devices = |list: &str| list.split(',').any(|name| name == "devices");
        let find = |version| {
            let our_cgroup = cgroups.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                let controls_devices = match version {
                    Version::One => has_devices(controllers),
                    Version::Two => controllers.is_empty(),
                };
                controls_devices.then_some(Path::new(path))
            })?;
            mounts.lines().rev().find_map(|line| {
                let (mount, source) = line.split_once(" - ")?;
                let (mut mount, mut source) = (mount.split(' '), source.split(' '));
                let (root, point) = (mount.nth(3)?, Path::new(mount.next()?));
                let controls_devices = match (version, source.next()?) {
                    (Version::One, "cgroup") => has_devices(source.nth(1)?),
                    (Version::Two, "cgroup2") => true,
                    _ => false,
                };
                let dir = point.join(our_cgroup.strip_prefix(root).ok()?);
                // A pod with the host's root mounted sees each hierarchy a second time there.
                (controls_devices
                    && point.starts_with("/sys/fs/cgroup")
                    && dir.join("cgroup.procs").exists())
                .then_some(Self { version, dir })
            })
        };
        find(Version::One).or_else(|| find(Version::Two)).context(
            "verify needs a device cgroup, and /sys/fs/cgroup has neither cgroup v2 nor the \
             devices controller of v1",
        )
    }

    /// Makes a cgroup that, like a runtime's, lets the container make any character node but open
    /// only those with these numbers.
    pub fn create(&self, name: &OsStr, numbers: &BTreeSet<u64>) -> Result<Cgroup> {
        let dir = self.dir.join(name);
        fs::create_dir(&dir)
            .with_context(|| format!("cannot make the cgroup {}", dir.display()))?;
        let cgroup = Cgroup(dir);
        let numbers: Vec<_> =
            numbers.iter().map(|number| (major(*number), minor(*number))).collect();
        match self.version {
            Version::One => {
                cgroup.write("devices.deny", "a")?;
                cgroup.write("devices.allow", "c *:* m")?;
                for (major, minor) in numbers {
                    cgroup.write("devices.allow", &format!("c {major}:{minor} rw"))?;
                }
            }
            Version::Two => bpf::allow_only(&File::open(&cgroup.0)?, &numbers)?,
        }
        Ok(cgroup)
    }
}

impl Cgroup {
    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn add(&self, process: u32) -> Result<()> {
        self.write("cgroup.procs", &process.to_string())
    }

    fn write(&self, file: &str, text: &str) -> Result<()> {
        let path = self.0.join(file);
        fs::write(&path, text)
            .with_context(|| format!("cannot write {text:?} to {}", path.display()))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(cause) = fs::remove_dir(&self.0) {
            warn(&format!(" cannot remove the cgroup {}: {cause}", self.0.display()));
        }
    }
}
