//! Rebuilds the part of the host's tree that discovery passed through. This looks only at names,
//! types and links, and opens no file: all content is what discovery itself read.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use polydra_model::Host;
use polydra_model::host::entry_names;

use super::format::{Content, Entry, Kind};
use super::trace::Access;

const MAX_SYMLINKS: usize = 40;

pub struct Mirror {
    host: Host,
    entries: BTreeMap<PathBuf, Entry>,
    /// The links that discovery read or went through.
    used_links: BTreeSet<PathBuf>,
    /// The directories whose entries have been added.
    listed: BTreeSet<PathBuf>,
}

impl Mirror {
    pub fn of(host: Host, accesses: Vec<Access>) -> BTreeMap<String, Entry> {
        let (entries, used_links, listed) = Default::default();
        let mut mirror = Self { host, entries, used_links, listed };
        accesses.into_iter().for_each(|access| mirror.add(access));
        // A link in /dev that discovery did not use is dropped, since such links are named after
        // the host's disks and volumes.
        let is_relevant = |(path, entry): &(PathBuf, Entry)| {
            !(path.starts_with("/dev") && matches!(entry.kind, Kind::Link { .. }))
                || mirror.used_links.contains(path)
        };
        let entries = mirror.entries.into_iter().filter(is_relevant);
        entries.filter_map(|(path, entry)| Some((path.to_str()?.to_owned(), entry))).collect()
    }

    fn add(&mut self, access: Access) {
        let Some(path) = self.walk(&access) else { return };
        if access.reads_link {
            self.used_links.insert(path.clone());
        }
        if access.lists && self.listed.insert(path.clone()) {
            for name in entry_names(&self.host.path(&path)) {
                drop(self.add_entry(&path.join(name)));
            }
        }
        let Some(entry) = self.entries.get_mut(&path) else { return };
        // Only files and directories have content and errors. What a device node returned is among
        // the capture's answers.
        if !matches!(entry.kind, Kind::File | Kind::Dir) {
            return;
        }
        let is_of_the_tree =
            |errno: &i32| [libc::EISDIR, libc::ENOTDIR, libc::EINTR].contains(errno);
        entry.errno = entry.errno.or(access.errno.filter(|errno| !is_of_the_tree(errno)));
        entry.hangs |= access.hangs;
        if entry.content.is_none() && !access.seeks {
            entry.content = access.content.and_then(|bytes| shareable(&path, bytes));
        }
    }

    /// Resolves the access's path as the kernel would, and adds each entry on the way. Returns the
    /// path that it leads to, or `None` if there is nothing there.
    fn walk(&mut self, access: &Access) -> Option<PathBuf> {
        let (mut reached, mut rest) = (PathBuf::from("/"), access.path.clone());
        'path: for _ in 0..=MAX_SYMLINKS {
            let mut components = rest.components();
            while let Some(next) = components.next() {
                let name = match next {
                    Component::Normal(name) => name,
                    Component::RootDir => {
                        reached = "/".into();
                        continue;
                    }
                    Component::ParentDir => {
                        reached.pop();
                        continue;
                    }
                    Component::CurDir | Component::Prefix(_) => continue,
                };
                reached.push(name);
                let is_last = components.clone().next().is_none();
                let unseen = if is_last { Kind::File } else { Kind::Dir };
                let kind = match self.add_entry(&reached) {
                    // Discovery was denied this path too, and that is all that it learned of it.
                    Err(cause) if access.errno.is_some_and(|errno| is_denied(errno, &cause)) => {
                        self.entries.insert(reached.clone(), unseen.clone().into());
                        unseen
                    }
                    seen => seen.ok()?,
                };
                if let (Kind::Link { target }, true) = (kind, access.follows || !is_last) {
                    self.used_links.insert(reached.clone());
                    reached.pop();
                    rest = Path::new(&target).join(components.as_path());
                    continue 'path;
                }
            }
            return Some(reached);
        }
        None
    }

    fn add_entry(&mut self, path: &Path) -> io::Result<Kind> {
        if let Some(entry) = self.entries.get(path) {
            return Ok(entry.kind.clone());
        }
        let real = self.host.path(path);
        let file = real.symlink_metadata()?;
        let kind = if file.is_dir() {
            Kind::Dir
        } else if file.is_symlink() {
            Kind::Link { target: real.read_link()?.to_string_lossy().into_owned() }
        } else if file.file_type().is_char_device() || file.file_type().is_block_device() {
            Kind::Node { major: libc::major(file.rdev()), minor: libc::minor(file.rdev()) }
        } else {
            Kind::File
        };
        self.entries.insert(path.to_owned(), kind.clone().into());
        Ok(kind)
    }
}

fn is_denied(errno: i32, cause: &io::Error) -> bool {
    errno == libc::EACCES && cause.kind() == io::ErrorKind::PermissionDenied
}

/// The part of a file's content that may leave the host. Binary files are programs and firmware,
/// and are left out, except in the kernel's own trees and among the host's settings.
fn shareable(path: &Path, bytes: Vec<u8>) -> Option<Content> {
    let describes_the_host = path.starts_with("/sys")
        || path.starts_with("/proc")
        || path.iter().any(|name| name == "etc");
    let is_binary = bytes.contains(&0) || str::from_utf8(&bytes).is_err();
    if bytes.starts_with(b"\x7fELF") || (is_binary && !describes_the_host) {
        return None;
    }
    // A driver's crash dump holds the name and the memory of the job that hung.
    if path.starts_with("/sys") && path.ends_with("error") {
        let headline = bytes.split(|byte| b",\n".contains(byte)).next().unwrap_or_default();
        return Some(Content::Text(format!("{}\n", String::from_utf8_lossy(headline))));
    }
    Some(
        String::from_utf8(bytes)
            .map_or_else(|error| Content::Binary(error.into_bytes()), Content::Text),
    )
}
