//! The container's root file system, which no path can lead out of.
//!
//! Symlinks resolve as they would inside the container, and `/proc`'s magic links not at all. That
//! alone would still let an image aim the hook at a volume, which may be a directory of the host,
//! so whatever is read or changed must also be on the root's own mount, or on the `/dev` that the
//! runtime made for this container. [`Rootfs::mount_even_on_volume`] is the one exception.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use pathrs::flags::OpenFlags;
use pathrs::{Handle, Root};
use polydra_model::bounded;
use polydra_model::host::field;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::mounts::{self, Mounts};

/// In a directory that is listed. Each costs several system calls.
const MOST_NAMES: usize = 4096;
const MOST_DANGLING_LINKS: u8 = 3;
/// For what has no place of its own in the container.
pub const SPARE_DIR: &str = "/.polydra";

type Resolve = fn(&Rootfs, &Path) -> Result<Handle>;

pub struct Rootfs {
    root: Root,
    /// The IDs of the mounts that may be read and changed.
    own_mounts: Vec<String>,
    table: Mounts,
}

/// The pod or its image has something else where the hook would put a file.
#[derive(Debug, thiserror::Error)]
pub enum Taken {
    #[error("{} is on a volume, not in the image; refusing to change it", .0.display())]
    Volume(PathBuf),
    #[error("{} leads to nothing inside the image", .0.display())]
    Dangling(PathBuf),
    #[error("{} is another kind of file in the image", .0.display())]
    OtherKind(PathBuf),
}

/// `None` if the place was [`Taken`], which costs that one file and not the container.
pub fn unless_taken<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is::<Taken>() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A directory of the container. Its entries are replaced, never followed.
pub struct Dir(Handle);

impl Rootfs {
    pub fn open(path: &Path, asks_for_own_dev: bool) -> Result<Self> {
        let root = Root::open(path)
            .with_context(|| format!("cannot open the container's root {}", path.display()))?;
        // The modes below must hold whatever the runtime's mask is.
        rustix::process::umask(Mode::empty());
        let (table, own) = (Mounts::read()?, mount_id(&root)?);
        ensure!(!table.covers_the_root(&own), Taken::Volume("/".into()));
        let mut rootfs = Self { own_mounts: vec![own], root, table };
        // Without it, this is not where the container's mounts are, and ours would land on the host.
        rootfs.runtime_mount("/proc").context(
            "the container has no /proc of its own; a sandboxed runtime cannot be given a \
             driver's files",
        )?;
        rootfs.own_mounts.extend(rootfs.runtime_mount("/dev").filter(|_| asks_for_own_dev));
        Ok(rootfs)
    }

    /// The ID of the mount at this place, if it lies directly on the root.
    fn runtime_mount(&self, path: &str) -> Option<String> {
        // Not followed: through a link, the name could lead to a volume.
        let id = mount_id(&self.root.resolve_nofollow(path).ok()?).ok()?;
        self.table.lies_directly_on(&id, self.own_mounts.first()?).then_some(id)
    }

    /// A regular file of the image, open for reading.
    pub fn file(&self, path: &Path) -> Option<File> {
        self.resolve(path).ok().filter(is_file)?.reopen(OpenFlags::O_RDONLY).ok()
    }

    /// The content of a regular file of the image; empty for anything else.
    pub fn read(&self, path: &str, most_mib: usize) -> Result<Vec<u8>> {
        let Some(file) = self.file(Path::new(path)) else { return Ok(Vec::new()) };
        bounded::read_from(file, most_mib)
            .with_context(|| format!("cannot read the image's {path}"))
    }

    /// Whether the container has this path, in its image or on a volume.
    pub fn has(&self, path: &Path) -> bool {
        self.root.resolve(path).is_ok()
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
        self.make_dir(path, Self::resolve, MOST_DANGLING_LINKS)
    }

    /// The same for the directory of a file, with the file's name.
    pub fn place<'a>(&self, path: &'a Path) -> Result<(Dir, &'a str)> {
        let (parent, name) = split(path)?;
        Ok((self.dir(parent)?, name))
    }

    /// As a runtime does for any mount, this creates the directories and the empty file that the
    /// mount needs, on a writable volume too. It changes and removes nothing that is there.
    pub fn mount_even_on_volume(&self, path: &Path, source: &OwnedFd) -> Result<()> {
        let (parent, name) = split(path)?;
        let dir = self.make_dir(parent, Self::resolve_anywhere, MOST_DANGLING_LINKS)?;
        match fs::mknodat(&dir.0, name, FileType::RegularFile, Mode::from(0o644), 0) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let target = dir.entry(name)?;
        // Whatever else is there is the pod's own, or ours from an earlier call.
        let is_empty = is_file(&target) && fs::fstat(&target)?.st_size == 0;
        if !is_empty || mount_id(&target)? != mount_id(&dir.0)? {
            return Ok(());
        }
        mounts::bind_read_only(source, &target, || dir.entry(name))
    }

    /// Covers a file of the container's own `/proc`, if it has it, with a changed copy.
    pub fn cover_in_proc(&self, path: &Path, change: impl Fn(&str) -> String) -> Result<()> {
        let is_in_proc = |file: &Handle| mount_id(file).ok() == self.runtime_mount("/proc");
        let Some(target) = self.root.resolve(path).ok().filter(is_file).filter(is_in_proc) else {
            return Ok(());
        };
        let text = String::from_utf8(bounded::read_from(target.reopen(OpenFlags::O_RDONLY)?, 1)?)?;
        let copy = Path::new(SPARE_DIR).join(path.strip_prefix("/")?);
        let (dir, name) = self.place(&copy)?;
        dir.write(name, change(&text).as_bytes())?;
        mounts::bind_read_only(&dir.entry(name)?, &target, || Ok(self.root.resolve(path)?.into()))
    }

    /// A dangling symlink on the way gets its target, as in a runtime, but never on a volume.
    fn make_dir(&self, path: &Path, resolve: Resolve, links_left: u8) -> Result<Dir> {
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
                    Err(error) => bail!("cannot create {}: {error}", path.display()),
                },
            }
        }
        let dir = resolve(self, path)?;
        ensure!(kind(&dir) == Some(FileType::Directory), Taken::OtherKind(path.into()));
        Ok(Dir(dir))
    }

    fn resolve(&self, path: &Path) -> Result<Handle> {
        let handle = self.resolve_anywhere(path)?;
        ensure!(self.own_mounts.contains(&mount_id(&handle)?), Taken::Volume(path.into()));
        Ok(handle)
    }

    fn resolve_anywhere(&self, path: &Path) -> Result<Handle> {
        Ok(self.root.resolve(path).map_err(|_| Taken::Dangling(path.into()))?)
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

    /// Mounts a file or directory of the host here, read-only.
    pub fn mount(&self, name: &str, source: &OwnedFd) -> Result<()> {
        let mount = || {
            if kind(source) != Some(FileType::Directory) {
                self.write(name, b"")?;
            } else if self.entry(name).ok().and_then(|entry| kind(&entry)) != kind(source) {
                self.remove(name)?;
                fs::mkdirat(&self.0, name, Mode::from(0o755))?;
            }
            let target = self.entry(name)?;
            ensure!(mount_id(&target)? == mount_id(&self.0)?, Taken::Volume(name.into()));
            mounts::bind_read_only(source, &target, || self.entry(name))
        };
        mount().with_context(|| format!("cannot mount {name}"))
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        mounts::is_same_file(&self.0, &other.0)
    }

    fn entry(&self, name: &str) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(&self.0, name, flags, Mode::empty())?)
    }

    fn remove(&self, name: &str) -> Result<()> {
        ensure!(!name.contains('/'), "it is not a plain file name");
        match fs::unlinkat(&self.0, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(Errno::BUSY) => Err(Taken::Volume(name.into()).into()),
            Err(Errno::ISDIR) => Err(Taken::OtherKind(name.into()).into()),
            Err(error) => Err(error.into()),
        }
    }
}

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

/// From `fdinfo`, because `statx` has it only from Linux 5.8 and `st_dev` cannot see a bind mount.
fn mount_id(file: &impl AsFd) -> Result<String> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_fd().as_raw_fd()));
    let info = info.context("cannot read /proc/self/fdinfo")?;
    Ok(field(&info, "mnt_id", ':').context("the kernel gives no mount ID")?.to_owned())
}
