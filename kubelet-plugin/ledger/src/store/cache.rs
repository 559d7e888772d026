//! The records as last read, so that an operation reads only the files that have changed since.
//!
//! The kernel queues an inotify event before the change returns. So under the ledger's lock, every
//! change by any process is known. After anything unusual, the whole ledger is read again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::directory::{STAGED_PREFIX, uid_of};
use crate::record::Record;

/// This is more than a node releases between two writes of the kubelet's checkpoint.
const RELEASES_KEPT: usize = 256;

/// Tells a directory from another that has taken its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DirectoryId {
    device: u64,
    inode: u64,
}

impl DirectoryId {
    fn of(dir: &Path) -> Option<Self> {
        dir.metadata().ok().map(|metadata| Self { device: metadata.dev(), inode: metadata.ino() })
    }
}

#[derive(Default)]
pub struct Cache {
    pub records: BTreeMap<String, Record>,
    /// The UIDs that were released last, newest first. Their tombstones could be lost before the
    /// kubelet has forgotten the claims, which would then be rebuilt.
    pub released: VecDeque<String>,
    /// The directory of which `records` is a copy, apart from the queued events. `None` means that
    /// the whole ledger must be read.
    pub valid_for: Option<DirectoryId>,
    /// The inotify instance. It is kept when the cache is invalid, since closing one takes
    /// milliseconds.
    events: Option<OwnedFd>,
}

impl Cache {
    /// Invalidates the cache and starts to watch the directory. Call this before reading the whole
    /// ledger, and store the result in [`valid_for`](Self::valid_for) afterwards.
    pub fn watch(&mut self, dir: &Path) -> Option<DirectoryId> {
        self.valid_for = None;
        if self.events.is_none() {
            self.events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let changes = WatchFlags::ALL_EVENTS
            - (WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE);
        let watched = DirectoryId::of(dir)?;
        inotify::add_watch(self.events.as_ref()?, dir, changes).ok()?;
        self.drain_events();
        Some(watched)
    }

    /// Stores a holder's record, or its release if that is `None`. Returns the earlier record.
    pub fn set(&mut self, uid: &str, record: Option<Record>) -> Option<Record> {
        self.released.retain(|released| released != uid);
        match record {
            Some(record) => self.records.insert(uid.into(), record),
            None => {
                self.released.truncate(RELEASES_KEPT - 1);
                self.released.push_front(uid.into());
                self.records.remove(uid)
            }
        }
    }

    /// The UIDs whose files have changed. `None` if anything else may have changed too.
    pub fn changed_uids(&mut self, dir: &Path) -> Option<BTreeSet<String>> {
        (Some(self.valid_for?) == DirectoryId::of(dir)).then(|| self.drain_events())?
    }

    fn drain_events(&self) -> Option<BTreeSet<String>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(self.events.as_ref()?, &mut buffer);
        let (mut uids, mut is_complete) = (BTreeSet::new(), true);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(cause) => return (cause == Errno::AGAIN && is_complete).then_some(uids),
            };
            // An overflow of the queue has no file name, nor has the removal of the directory.
            let name = event.file_name().and_then(|name| name.to_str().ok()).unwrap_or_default();
            match uid_of(name) {
                Some(uid) => drop(uids.insert(uid.to_owned())),
                None => is_complete &= name.starts_with(STAGED_PREFIX),
            }
        }
    }
}
