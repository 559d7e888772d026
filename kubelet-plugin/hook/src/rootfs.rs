//! The container's root file system, which no path can lead out of.
//!
//! Symlinks resolve as they would inside the container, and `/proc`'s magic links not at all. That
//! alone would still let an image aim the hook at a volume, which may be a directory of the host,
//! so whatever is read or changed must also be on the root's own mount, or on the `/dev` that the
//! runtime made for this container.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pathrs::flags::OpenFlags;
use pathrs::{Handle, Root};
use polydra_model::bounded;
use polydra_model::host::field;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::mounts::Mounts;

/// In a directory that is listed. Each costs several system calls.
const MOST_NAMES: usize = 4096;

pub struct Rootfs {
    root: Root,
    mounts: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is on a volume, not in the image; refusing to change it", .0.display())]
pub struct OnVolume(PathBuf);

/// A directory on the root's mount. Its entries are replaced, never followed.
pub struct Dir(Handle);

impl Rootfs {
    pub fn open(path: &Path, asks_for_own_dev: bool) -> Result<Self> {
        let root = Root::open(path)
            .with_context(|| format!("cannot open the container's root {}", path.display()))?;
        // The modes below must hold whatever the runtime's mask is.
        rustix::process::umask(Mode::empty());
        let (table, own) = (Mounts::read()?, mount_id(&root)?);
        ensure!(!table.covers_the_root(&own), OnVolume("/".into()));
        // Not followed: through a link, the name could lead to a volume.
        let dev = root.resolve_nofollow("/dev").ok().filter(|_| asks_for_own_dev);
        let dev = dev.as_ref().map(mount_id).transpose()?;
        let dev = dev.filter(|dev| table.lies_directly_on(dev, &own));
        Ok(Self { mounts: [own].into_iter().chain(dev).collect(), root })
    }

    /// The content of a regular file of the image; empty for anything else.
    pub fn read(&self, path: &str, most_mib: usize) -> Result<Vec<u8>> {
        let handle = self.resolve(Path::new(path)).ok().filter(is_file);
        let Some(file) = handle.and_then(|handle| handle.reopen(OpenFlags::O_RDONLY).ok()) else {
            return Ok(Vec::new());
        };
        bounded::read_from(file, most_mib)
            .with_context(|| format!("cannot read the image's {path}"))
    }

    /// The names in a directory of the image that lead to regular files of the image, sorted.
    pub fn file_names(&self, dir: &Path) -> Result<Vec<String>> {
        let opened = self
            .resolve(dir)
            .ok()
            .and_then(|handle| handle.reopen(OpenFlags::O_RDONLY | OpenFlags::O_DIRECTORY).ok());
        let entries = opened
            .and_then(|dir| fs::Dir::new(dir).ok())
            .into_iter()
            .flatten()
            .map_while(Result::ok);
        // With `.`, `..` and one too many.
        let entries = Vec::from_iter(entries.take(MOST_NAMES + 3));
        ensure!(
            entries.len() <= MOST_NAMES + 2,
            "the image's {} has more than {MOST_NAMES} entries",
            dir.display()
        );
        let mut names: Vec<_> = entries
            .iter()
            .filter_map(|entry| entry.file_name().to_str().ok().map(str::to_owned))
            .collect();
        names.retain(|name| self.resolve(&dir.join(name)).is_ok_and(|handle| is_file(&handle)));
        names.sort();
        Ok(names)
    }

    /// Opens a directory for changes, creating what is missing of it.
    pub fn dir(&self, path: &Path) -> Result<Dir> {
        if let (Err(_), Some(parent), Some(name)) =
            (self.root.resolve_nofollow(path), path.parent(), path.file_name())
        {
            fs::mkdirat(self.dir(parent)?.0, name, Mode::from(0o755))
                .with_context(|| format!("cannot create {}", path.display()))?;
        }
        self.resolve(path).map(Dir)
    }

    fn resolve(&self, path: &Path) -> Result<Handle> {
        let handle = self
            .root
            .resolve(path)
            .ok()
            .with_context(|| format!("{} leads to nothing inside the image", path.display()))?;
        ensure!(self.mounts.contains(&mount_id(&handle)?), OnVolume(path.into()));
        Ok(handle)
    }
}

impl Dir {
    pub fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let write = || {
            self.remove(name)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            anyhow::Ok(
                File::from(fs::openat(&self.0, name, flags, Mode::from(0o644))?)
                    .write_all(content)?,
            )
        };
        write().with_context(|| format!("cannot write {name}"))
    }

    pub fn symlink(&self, name: &str, target: &Path) -> Result<()> {
        let link = || anyhow::Ok(fs::symlinkat(target, &self.0, name)?);
        self.remove(name).and_then(|()| link()).with_context(|| format!("cannot link {name}"))
    }

    fn remove(&self, name: &str) -> Result<()> {
        ensure!(!name.contains('/'), "it is not a plain file name");
        match fs::unlinkat(&self.0, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(Errno::BUSY) => Err(OnVolume(name.into()).into()),
            Err(error) => Err(error.into()),
        }
    }
}

fn is_file(handle: &Handle) -> bool {
    fs::fstat(handle)
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)
}

/// From `fdinfo`, because `statx` has it only from Linux 5.8 and `st_dev` cannot see a bind mount.
fn mount_id(file: &impl AsFd) -> Result<String> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_fd().as_raw_fd()));
    let info = info.context("cannot read /proc/self/fdinfo")?;
    Ok(field(&info, "mnt_id", ':').context("the kernel gives no mount ID")?.to_owned())
}
