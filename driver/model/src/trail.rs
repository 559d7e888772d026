//! The files and directories that a computation has looked at, with their state at the time.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// The state of a file. It differs after any change to the file or to a directory's entries, and
/// after something is mounted on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    pub(crate) changed_seconds: i64,
    changed_nanos: i64,
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            changed_seconds: file.ctime(),
            changed_nanos: file.ctime_nsec(),
        }
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }
}

/// Every directory that resolving a path has passed through and every file that was read, each as
/// it was first seen. The stamp is `None` if the entry was unreadable.
#[derive(Debug, Default)]
pub(crate) struct Trail(Mutex<BTreeMap<PathBuf, Option<Stamp>>>);

impl Trail {
    /// Empties the trail and returns what it held.
    pub(crate) fn take(&self) -> BTreeMap<PathBuf, Option<Stamp>> {
        std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn record(&self, path: &Path, file: Option<&Metadata>) {
        let mut stamps = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        stamps.entry(path.to_owned()).or_insert(file.map(Stamp::of));
    }
}
