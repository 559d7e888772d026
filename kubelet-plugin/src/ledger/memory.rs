//! The records as last read, so that an operation reads only the files that have changed since.
//!
//! The kernel queues an inotify event before the change returns. So under the ledger's lock, every
//! change by any process is known. On anything unusual, the whole ledger is read again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::{Record, STAGED, is_uid};

/// More than a node releases between two writes of the kubelet's checkpoint.
const RELEASES_KEPT: usize = 256;

#[derive(Default)]
pub struct Memory {
    pub records: BTreeMap<String, Record>,
    /// The last UIDs released. Their tombstones could be lost before the kubelet has forgotten them.
    pub released: VecDeque<String>,
    /// Kept when it is not trusted, since closing one takes milliseconds.
    events: Option<OwnedFd>,
    /// The directory that the records are true of, but for the events.
    trusted: Option<(u64, u64)>,
}

impl Memory {
    /// Call before reading the whole ledger. Returns what to [`trust`](Self::trust) afterwards.
    pub fn watch(&mut self, dir: &Path) -> Option<(u64, u64)> {
        self.trusted = None;
        if self.events.is_none() {
            self.events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let changes = WatchFlags::ALL_EVENTS
            - (WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE);
        let watched = identity(dir)?;
        inotify::add_watch(self.events.as_ref()?, dir, changes).ok()?;
        self.drain();
        Some(watched)
    }

    pub fn note_release(&mut self, uid: &str) {
        self.released.truncate(RELEASES_KEPT - 1);
        self.released.push_front(uid.into());
    }

    pub fn trust(&mut self, dir: Option<(u64, u64)>) {
        self.trusted = dir;
    }

    /// The UIDs whose files have changed. `None` if anything else may have.
    pub fn changes(&mut self, dir: &Path) -> Option<BTreeSet<String>> {
        (Some(self.trusted?) == identity(dir)).then(|| self.drain())?
    }

    fn drain(&self) -> Option<BTreeSet<String>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(self.events.as_ref()?, &mut buffer);
        let (mut uids, mut is_all) = (BTreeSet::new(), true);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(cause) => return (cause == Errno::AGAIN && is_all).then_some(uids),
            };
            // An overflow, and the end of the directory itself, have no name.
            let name = event.file_name().and_then(|name| name.to_str().ok()).unwrap_or_default();
            match name.strip_suffix(".json").filter(|uid| is_uid(uid)) {
                Some(uid) => drop(uids.insert(uid.to_owned())),
                None => is_all &= name.starts_with(STAGED),
            }
        }
    }
}

fn identity(dir: &Path) -> Option<(u64, u64)> {
    dir.metadata().ok().map(|dir| (dir.dev(), dir.ino()))
}
