//! The mounts of the container's namespace: reading the kernel's table of them, and adding one.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use polydra_model::Host;
use rustix::fs::{self, Mode, OFlags, StatVfsMountFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags};

/// The kernel's table of mounts. The container's config is no substitute: it says only where a
/// mount was aimed, and an image's symlinks can make the mount land elsewhere.
pub struct Mounts(Vec<Mount>);

struct Mount {
    id: String,
    parent: String,
    /// The mount point, with the octal escapes that `mountinfo` gives it.
    point: String,
}

impl Mounts {
    pub fn read() -> Result<Self> {
        let table =
            std::fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?;
        let mount = |line: &str| {
            let mut fields = line.split(' ').map(str::to_owned);
            Some(Mount { id: fields.next()?, parent: fields.next()?, point: fields.nth(2)? })
        };
        Ok(Self(String::from_utf8_lossy(&table).lines().filter_map(mount).collect()))
    }

    /// Whether mount `id` is a child of `parent`. A mount that covers another mount at the same
    /// path is the child of the covered one.
    pub fn lies_directly_on(&self, id: &str, parent: &str) -> bool {
        self.0.iter().any(|mount| mount.id == id && mount.parent == parent)
    }

    /// Whether mount `id` is a volume that covers the container's real root. The real root is the
    /// mount on which the runtime mounted `/proc`.
    pub fn covers_the_root(&self, id: &str) -> bool {
        let Some(top) = self.0.iter().find(|mount| mount.id == id) else { return false };
        let point = format!("{}/proc", top.point);
        let mut procs = self.0.iter().filter(|mount| mount.point == point).peekable();
        procs.peek().is_some() && procs.all(|mount| mount.parent != id)
    }
}

/// Opens a file or directory of the host, to be the source of a mount.
pub fn open_source(host: &Host, path: &Path) -> Result<OwnedFd> {
    fs::open(host.path(path), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .with_context(|| format!("cannot open the host's {}", path.display()))
}

/// Mounts `source` on `target`. Making the new mount read-only takes a second call, with the
/// handle that `reopen` gives once the mount is there.
pub fn bind_read_only(
    source: &OwnedFd,
    target: &impl AsFd,
    reopen: impl FnOnce() -> Result<OwnedFd>,
) -> Result<()> {
    mount::mount_bind_recursive(descriptor_path(source), descriptor_path(target))?;
    // A running container that shares a volume could have put something else in its place.
    let mounted = reopen()?;
    ensure!(is_same_file(&mounted, source), "its place changed while it was mounted");
    let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    // In a user namespace's mounts, the kernel refuses to drop this flag.
    flags.set(MountFlags::NOEXEC, fs::fstatvfs(source)?.f_flag.contains(StatVfsMountFlags::NOEXEC));
    mount::mount_remount(descriptor_path(&mounted), flags, "")?;
    Ok(mount::mount_change(
        descriptor_path(&mounted),
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )?)
}

pub fn is_same_file(one: &impl AsFd, other: &impl AsFd) -> bool {
    matches!((fs::fstat(one), fs::fstat(other)),
        (Ok(one), Ok(other)) if (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino))
}

/// Returns a path that leads to this very file, whatever happens to its name.
fn descriptor_path(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}
