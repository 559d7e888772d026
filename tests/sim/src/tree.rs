//! A directory that stands for a host's `/`.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, Mode, major, makedev, minor, mknodat};
use rustix::io::Errno;

/// Marks a tree as ours to replace, and holds the stand-ins' state.
pub(crate) const STATE: &str = ".polydra-sim";
/// Reserved for local use, so no driver answers to it.
pub(crate) const UNUSED_MAJOR: u32 = 120;

const IOCTL: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ioctl.so"));

/// A simulated host. Its methods take paths of the host, with or without the leading `/`.
pub struct Tree {
    root: PathBuf,
    real_nodes: Cell<bool>,
}

impl Tree {
    /// An empty host. Refuses a directory that holds anything but an earlier simulated host.
    pub fn create(dir: &Path) -> Result<Self> {
        let cannot_use = || format!("cannot use {}", dir.display());
        fs::create_dir_all(dir).with_context(cannot_use)?;
        let entries = fs::read_dir(dir)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .with_context(cannot_use)?;
        ensure!(
            entries.is_empty() || dir.join(STATE).is_dir(),
            "{} is not empty and is not a simulated host; choose a new directory",
            dir.display()
        );
        let tree = Self::open(dir);
        for entry in entries {
            tree.remove(entry.file_name())?;
        }
        for dir in [STATE, "dev", "sys/bus/pci/devices"] {
            fs::create_dir_all(tree.path(dir)).with_context(cannot_use)?;
        }
        tree.write("proc/sys/kernel/osrelease", "6.8.0-51-generic\n")?;
        tree.write("proc/meminfo", "MemTotal:       64349240 kB\nMemFree:        60000000 kB\n")?;
        // Its one process is in the kernel's first PID namespace, and has nothing open.
        tree.symlink("proc/1/ns/pid", "pid:[4026531836]")?;
        tree.executable(tree.preload().strip_prefix(dir)?, IOCTL)?;
        // A new host has just booted.
        tree.write(
            "proc/sys/kernel/random/boot_id",
            fs::read("/proc/sys/kernel/random/uuid").unwrap_or_default(),
        )?;
        Ok(tree)
    }

    /// A host that exists already, to be changed.
    pub fn open(dir: &Path) -> Self {
        Self { root: dir.to_owned(), real_nodes: Cell::new(true) }
    }

    /// The directory that stands for `/`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where a path of the host really is.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The library for `LD_PRELOAD` that answers this host's ioctls.
    pub fn preload(&self) -> PathBuf {
        self.path(STATE).join("ioctl.so")
    }

    /// Sets how the preloaded library answers a node's ioctls. `standin/ioctl.c` lists the answers.
    pub fn answer_ioctl(&self, node: &str, answer: &str) -> Result<()> {
        self.write(format!("{STATE}/ioctl/{node}"), answer)
    }

    /// Whether the device nodes made so far are real. Without root they are plain files.
    pub fn has_real_nodes(&self) -> bool {
        self.real_nodes.get()
    }

    /// Creates or replaces a file, and its directories.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        self.replace(path.as_ref(), |new| Ok(fs::write(new, content)?))
    }

    /// Creates or replaces a file that anyone may run.
    pub fn executable(&self, path: impl AsRef<Path>, content: &[u8]) -> Result<()> {
        self.replace(path.as_ref(), |new| {
            fs::write(new, content)?;
            Ok(fs::set_permissions(new, Permissions::from_mode(0o755))?)
        })
    }

    /// Writes one-line files in a directory, each given as its name and its text.
    pub fn facts(&self, dir: &str, facts: &[(&str, &str)]) -> Result<()> {
        facts
            .iter()
            .try_for_each(|(name, value)| self.write(format!("{dir}/{name}"), format!("{value}\n")))
    }

    /// Makes a sysfs counter grow by `rate` a second, from where it stands. A file would stand
    /// still, so this is a dangling link whose value the preloaded library computes.
    pub fn counter(&self, path: &str, rate: f64) -> Result<()> {
        let now = UNIX_EPOCH.elapsed()?.as_secs_f64();
        let old = self.path(path).read_link().unwrap_or_default();
        let old = old.to_string_lossy();
        let value = match old.split(' ').flat_map(str::parse).collect::<Vec<f64>>()[..] {
            [base, rate, since] => base + rate * (now - since),
            _ => 0.0,
        };
        self.symlink(path, format!("counter {value} {rate} {now}"))
    }

    /// The names in a directory, sorted.
    pub(crate) fn names(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.flat_map(|entry| entry.file_name().into_string()).collect();
        names.sort();
        names
    }

    /// The text of a file, without its last newline.
    pub(crate) fn text(&self, path: &str) -> Result<String> {
        let text = fs::read_to_string(self.path(path));
        Ok(text.with_context(|| format!("cannot read {path}"))?.trim_end().to_owned())
    }

    /// Creates or replaces a symlink.
    pub fn symlink(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        self.replace(path.as_ref(), |new| Ok(symlink(target, new)?))
    }

    /// A relative link, as sysfs makes them, between two paths that do not start with `/`.
    pub fn sysfs_link(&self, path: &str, target: &str) -> Result<()> {
        self.symlink(
            path,
            "../".repeat(path.matches('/').count().saturating_sub(1))
                + target.trim_start_matches("sys/"),
        )
    }

    /// A file that blocks whoever opens it, like one whose driver is hung.
    pub fn hang(&self, path: impl AsRef<Path>) -> Result<()> {
        self.replace(path.as_ref(), |new| {
            Ok(mknodat(CWD, new, FileType::Fifo, Mode::from(0o644), 0)?)
        })
    }

    /// Has the preloaded library refuse to open a file or directory, even for root.
    pub fn fail(&self, path: &str, errno: u8) -> Result<()> {
        let name = path.trim_start_matches('/');
        self.write(format!("{STATE}/failures/{name}.errno"), errno.to_string())
    }

    /// A character device with no driver behind it: opening it gives ENXIO where it is allowed.
    /// Without a group, everyone may open it.
    pub fn device_node(
        &self,
        path: impl AsRef<Path>,
        (major, minor): (u32, u32),
        group: Option<u32>,
    ) -> Result<()> {
        let number = if has_real_driver(major) {
            makedev(UNUSED_MAJOR, major << 8 | minor)
        } else {
            makedev(major, minor)
        };
        self.replace(path.as_ref(), |new| {
            match mknodat(CWD, new, FileType::CharacterDevice, Mode::empty(), number) {
                Err(Errno::PERM) => {
                    self.real_nodes.set(false);
                    fs::write(new, "")?;
                }
                made => made.map_err(Into::into).and_then(|()| chown(new, None, group))?,
            }
            Ok(fs::set_permissions(
                new,
                Permissions::from_mode(if group.is_some() { 0o660 } else { 0o666 }),
            )?)
        })
    }

    /// Lists a node by its number in `/sys/dev/char`. A plain file in its place has none.
    pub fn index_node(&self, node: &str, sysfs_dir: &str) -> Result<()> {
        let number = self.path(node).metadata().with_context(|| format!("no {node}"))?.rdev();
        if number == 0 {
            return Ok(());
        }
        self.sysfs_link(&format!("sys/dev/char/{}:{}", major(number), minor(number)), sysfs_dir)
    }

    /// Removes a file or a whole directory, if it exists.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = self.path(path);
        let removed = match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(&path),
            Ok(_) => fs::remove_file(&path),
            Err(_) => Ok(()),
        };
        removed.with_context(|| format!("cannot remove {}", path.display()))
    }

    /// Puts a new file in place by a rename, so that a running agent never sees half of it.
    fn replace(&self, path: &Path, create: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (path, new) = (self.path(path), self.path(STATE).join("new"));
        let replace = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
            create(&new)?;
            anyhow::Ok(fs::rename(&new, &path)?)
        };
        replace().with_context(|| format!("cannot create {}", path.display()))
    }
}

/// Whether this machine has a driver with this major number. A node with that number would hand
/// real hardware to a simulated pod.
fn has_real_driver(major: u32) -> bool {
    let drivers = fs::read_to_string("/proc/devices").unwrap_or_default();
    drivers.lines().any(|line| line.split_whitespace().next() == Some(&major.to_string()))
}
