//! The container's root file system, which no path can lead out of.
//!
//! Symlinks resolve as they would inside the container, and `/proc`'s magic links not at all. That
//! alone would still let an image aim the hook at a volume, which may be a directory of the host,
//! so whatever is read or changed must also be on the root's own mount, or on the `/dev` that the
//! runtime made for this container. [`Rootfs::mount_even_on_volume`] is the one exception.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use pathrs::flags::OpenFlags;
use pathrs::{Handle, Root};
use polydra_model::bounded;
use polydra_model::host::field;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::error::{PathError, Taken};
use crate::mounts::{self, Mounts};

/// The most entries that a listed directory may have. Each entry costs several system calls.
const MAX_NAMES: usize = 4096;
/// The longest chain of dangling symlinks whose targets are created.
const MAX_DANGLING_LINKS: u8 = 3;
/// The directory for files whose usual path in the container is taken, or that have none.
pub const SPARE_DIR: &str = "/.polydra";

/// [`Rootfs::resolve`] or [`Rootfs::resolve_anywhere`].
type Resolve = fn(&Rootfs, &Path) -> Result<Handle, PathError>;

/// The root directory of the container that is being created.
pub struct Rootfs {
    root: Root,
    /// The IDs of the mounts that may be read and changed.
    allowed_mounts: Vec<String>,
    table: Mounts,
}

/// A directory of the container. Its methods replace an entry, and never follow a symlink.
pub struct Dir(Handle);

impl Rootfs {
    /// Opens the root at `path`. This process must be in the container's mount namespace.
    ///
    /// `has_private_dev` says that the container's config mounts a tmpfs on `/dev`, which the hook
    /// may then change too.
    pub fn open(path: &Path, has_private_dev: bool) -> Result<Self> {
        let root = Root::open(path)
            .with_context(|| format!("cannot open the container's root {}", path.display()))?;
        // Files must get exactly the modes that the hook gives them, whatever the runtime's umask.
        rustix::process::umask(Mode::empty());
        let (table, root_mount) = (Mounts::read()?, mount_id(&root)?);
        ensure!(!table.covers_the_root(&root_mount), Taken::Volume("/".into()));
        let mut rootfs = Self { allowed_mounts: vec![root_mount], root, table };
        // A root without a `/proc` is not where the container's mounts are, so the hook's mounts
        // would land on the host.
        rootfs.runtime_mount("/proc").context(
            "the container has no /proc of its own; a sandboxed runtime cannot be given a \
             driver's files",
        )?;
        rootfs.allowed_mounts.extend(rootfs.runtime_mount("/dev").filter(|_| has_private_dev));
        Ok(rootfs)
    }

    /// Returns the ID of the mount at `path`, if its parent is the root's mount.
    fn runtime_mount(&self, path: &str) -> Option<String> {
        // A symlink is not followed, because it could lead to a volume.
        let id = mount_id(&self.root.resolve_nofollow(path).ok()?).ok()?;
        self.table.lies_directly_on(&id, self.allowed_mounts.first()?).then_some(id)
    }

    /// Opens a regular file of the image for reading. Returns `None` for anything else.
    pub fn file(&self, path: &Path) -> Option<File> {
        self.resolve(path).ok().filter(is_file)?.reopen(OpenFlags::O_RDONLY).ok()
    }

    /// Reads a regular file of the image. Anything else, or a missing file, reads as empty.
    pub fn read(&self, path: &str, max_mib: usize) -> Result<Vec<u8>> {
        let Some(file) = self.file(Path::new(path)) else { return Ok(Vec::new()) };
        bounded::read_from(file, max_mib).with_context(|| format!("cannot read the image's {path}"))
    }

    /// Whether the container has this path, in its image or on a volume.
    pub fn has(&self, path: &Path) -> bool {
        self.root.resolve(path).is_ok()
    }

    /// Returns, sorted, the names in a directory of the image that lead to its regular files.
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
        // Leave room for `.`, `..` and one entry beyond the limit.
        let entries = Vec::from_iter(entries.take(MAX_NAMES + 3));
        ensure!(
            entries.len() <= MAX_NAMES + 2,
            "the image's {} has more than {MAX_NAMES} entries",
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
    pub fn dir(&self, path: &Path) -> Result<Dir, PathError> {
        self.make_dir(path, Self::resolve, MAX_DANGLING_LINKS)
    }

    /// Opens a file's directory like [`Self::dir`], and also returns the file's name.
    pub fn parent_dir<'a>(&self, path: &'a Path) -> Result<(Dir, &'a str), PathError> {
        let (parent, name) = split(path)?;
        Ok((self.dir(parent)?, name))
    }

    /// Mounts a file of the host at `path`, which may be on a volume.
    ///
    /// As a runtime does for any mount, this creates the directories and the empty file that the
    /// mount needs, on a writable volume too. It changes and removes nothing that is there.
    pub fn mount_even_on_volume(&self, path: &Path, source: &OwnedFd) -> Result<()> {
        let (parent, name) = split(path)?;
        let dir = self.make_dir(parent, Self::resolve_anywhere, MAX_DANGLING_LINKS)?;
        match fs::mknodat(&dir.0, name, FileType::RegularFile, Mode::from(0o644), 0) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let target = dir.entry(name)?;
        // Anything but an empty file belongs to the pod, or is the mount of an earlier call.
        let is_empty = is_file(&target) && fs::fstat(&target)?.st_size == 0;
        if !is_empty || mount_id(&target)? != mount_id(&dir.0)? {
            return Ok(());
        }
        mounts::bind_read_only(source, &target, || dir.entry(name))
    }

    /// Covers a file in the container's `/proc` with a changed copy. Does nothing if the container
    /// has no such file.
    pub fn cover_in_proc(
        &self,
        path: &Path,
        change: impl Fn(&str) -> String,
    ) -> Result<(), PathError> {
        let is_in_proc = |file: &Handle| mount_id(file).ok() == self.runtime_mount("/proc");
        let Some(target) = self.root.resolve(path).ok().filter(is_file).filter(is_in_proc) else {
            return Ok(());
        };
        let text = read_proc_file(&target)?;
        let relative = path.strip_prefix("/").map_err(anyhow::Error::from)?;
        let copy = Path::new(SPARE_DIR).join(relative);
        let (dir, name) = self.parent_dir(&copy)?;
        dir.write(name, change(&text).as_bytes())?;
        let reopen = || Ok(self.root.resolve(path)?.into());
        Ok(mounts::bind_read_only(&dir.entry(name)?, &target, reopen)?)
    }

    /// Opens a directory, and first creates whatever is missing of its path.
    ///
    /// As a runtime does, this creates the target of a dangling symlink on the way. It never does
    /// that on a volume, whatever `resolve` allows.
    fn make_dir(&self, path: &Path, resolve: Resolve, links_left: u8) -> Result<Dir, PathError> {
        if let (Err(_), Some(parent), Some(name)) =
            (self.root.resolve(path), path.parent(), path.file_name())
        {
            let dir = self.make_dir(parent, resolve, links_left)?;
            match (self.root.readlink(path), links_left.checked_sub(1)) {
                (Ok(target), Some(left)) => {
                    drop(self.make_dir(&parent.join(target), Self::resolve, left)?)
                }
                _ => match fs::mkdirat(dir.0, name, Mode::from(0o755)) {
                    Ok(()) | Err(Errno::EXIST) => {}
                    Err(error) => {
                        return Err(anyhow!("cannot create {}: {error}", path.display()).into());
                    }
                },
            }
        }
        let dir = resolve(self, path)?;
        if kind(&dir) != Some(FileType::Directory) {
            return Err(Taken::OtherKind(path.into()).into());
        }
        Ok(Dir(dir))
    }

    /// Resolves a path as the container would, and refuses one that ends on a volume.
    fn resolve(&self, path: &Path) -> Result<Handle, PathError> {
        let handle = self.resolve_anywhere(path)?;
        if !self.allowed_mounts.contains(&mount_id(&handle)?) {
            return Err(Taken::Volume(path.into()).into());
        }
        Ok(handle)
    }

    fn resolve_anywhere(&self, path: &Path) -> Result<Handle, PathError> {
        Ok(self.root.resolve(path).map_err(|_| Taken::Dangling(path.into()))?)
    }
}

impl Dir {
    /// Replaces the entry `name` with a new regular file.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<(), PathError> {
        let write = || -> Result<(), PathError> {
            self.remove(name)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(fs::openat(&self.0, name, flags, Mode::from(0o644))?);
            Ok(file.write_all(content)?)
        };
        write().map_err(|error| error.during("write", name))
    }

    /// Replaces the entry `name` with a symlink.
    pub fn symlink(&self, name: &str, target: &Path) -> Result<(), PathError> {
        self.remove(name)
            .and_then(|()| Ok(fs::symlinkat(target, &self.0, name)?))
            .map_err(|error| error.during("link", name))
    }

    /// Mounts a file or directory of the host at the entry `name`, read-only.
    pub fn mount(&self, name: &str, source: &OwnedFd) -> Result<(), PathError> {
        let mount = || -> Result<(), PathError> {
            if kind(source) != Some(FileType::Directory) {
                self.write(name, b"")?;
            } else if self.entry(name).ok().and_then(|entry| kind(&entry)) != kind(source) {
                self.remove(name)?;
                fs::mkdirat(&self.0, name, Mode::from(0o755))?;
            }
            let target = self.entry(name)?;
            if mount_id(&target)? != mount_id(&self.0)? {
                return Err(Taken::Volume(name.into()).into());
            }
            Ok(mounts::bind_read_only(source, &target, || self.entry(name))?)
        };
        mount().map_err(|error| error.during("mount", name))
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        mounts::is_same_file(&self.0, &other.0)
    }

    fn entry(&self, name: &str) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(&self.0, name, flags, Mode::empty())?)
    }

    fn remove(&self, name: &str) -> Result<(), PathError> {
        if name.contains('/') {
            return Err(anyhow!("it is not a plain file name").into());
        }
        match fs::unlinkat(&self.0, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(Errno::BUSY) => Err(Taken::Volume(name.into()).into()),
            Err(Errno::ISDIR) => Err(Taken::OtherKind(name.into()).into()),
            Err(error) => Err(error.into()),
        }
    }
}

fn read_proc_file(file: &Handle) -> Result<String> {
    Ok(String::from_utf8(bounded::read_from(file.reopen(OpenFlags::O_RDONLY)?, 1)?)?)
}

/// Returns a path's directory and its file name.
fn split(path: &Path) -> Result<(&Path, &str)> {
    let name = path.file_name().and_then(|name| name.to_str());
    path.parent().zip(name).with_context(|| format!("{} names no file", path.display()))
}

fn kind(file: &impl AsFd) -> Option<FileType> {
    fs::fstat(file).ok().map(|stat| FileType::from_raw_mode(stat.st_mode))
}

fn is_file(file: &impl AsFd) -> bool {
    kind(file) == Some(FileType::RegularFile)
}

/// Returns the ID of the mount that a file is on. It comes from `fdinfo`, because `statx` has it
/// only from Linux 5.8, and `st_dev` cannot tell a bind mount from its source.
fn mount_id(file: &impl AsFd) -> Result<String> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_fd().as_raw_fd()));
    let info = info.context("cannot read /proc/self/fdinfo")?;
    Ok(field(&info, "mnt_id", ':').context("the kernel gives no mount ID")?.to_owned())
}
