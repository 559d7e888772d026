//! Who holds each device: one file for each claim or other [`Kind`] of holder, shared by every live instance of the agent.
//!
//! Each operation takes the lock, reads the records that have changed, and acts. The slow parts,
//! building a spec and syncing a record, happen outside the lock.
//!
//! A record is written before its spec, and becomes a tombstone after it. So a claim that a spec or
//! the kubelet knows, and that has neither, is one whose record was lost.

mod conflict;
mod holders;
mod kind;
mod load;
mod memory;
mod observe;
mod record;
mod sweep;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use holders::Holders;
pub use kind::{Kind, digest};
use memory::Memory;
pub use record::{Allocation, Grant, Record, is_uid};
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::{Notify, watch};

use crate::dra::Checkpoint;
use crate::engine::cdi::{Spec, SpecDir};
use polydra_model::{checksum, durable};

const RELEASED: &str = "released";
/// How the names of temporary files start.
const STAGED: &str = ".tmp";
const LOCK_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("device {device} is still held by {holder}; it is free once that pod has ended")]
    Held { device: String, holder: String },
    #[error(
        "device {device} may overlap {former} of an earlier partitioning, which {holder} still \
         holds"
    )]
    Overlaps { device: String, former: String, holder: String },
    #[error(
        "device {device} overlaps {held}, which {holder} still holds; it is free once that pod \
         has ended"
    )]
    Covers { device: String, held: String, holder: String },
    #[error("device {device} has no room for this share; it will once another holder has ended")]
    Full { device: String },
    #[error(
        "{holder} has device {device} too, with other settings for it; all holders must have the \
         same"
    )]
    Settings { device: String, holder: String },
    #[error("{} is in format {version}, from a newer Polydra; this version will not change the ledger, so upgrade the agent", path.display())]
    Newer { path: PathBuf, version: u64 },
    #[error("another process has held {} for {:?}", .0.display(), .1)]
    Busy(PathBuf, Duration),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl LedgerError {
    /// Whether another holder is in the way, and nothing is wrong with the ledger.
    pub fn is_contention(&self) -> bool {
        match self {
            Self::Held { .. }
            | Self::Overlaps { .. }
            | Self::Covers { .. }
            | Self::Full { .. }
            | Self::Settings { .. } => true,
            Self::Newer { .. } | Self::Busy(..) | Self::Io { .. } => false,
        }
    }
}

type Result<T, E = LedgerError> = std::result::Result<T, E>;

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> LedgerError {
    let path = path.to_owned();
    move |cause| LedgerError::Io { action, path, cause }
}

pub struct Ledger {
    plugin_dir: PathBuf,
    dir: PathBuf,
    specs: SpecDir,
    checkpoint: Checkpoint,
    holders: watch::Sender<Holders>,
    noted: Notify,
    memory: Mutex<Memory>,
}

/// A record that is on disk but does not count yet.
pub struct Staged {
    pub record: Record,
    file: TempPath,
}

pub struct Locked<'a> {
    ledger: &'a Ledger,
    memory: MutexGuard<'a, Memory>,
    _lock: File,
}

impl Ledger {
    pub fn new(plugin_dir: PathBuf, specs: SpecDir, checkpoint: Checkpoint) -> Self {
        Self {
            dir: plugin_dir.join("ledger"),
            plugin_dir,
            specs,
            checkpoint,
            holders: watch::Sender::default(),
            noted: Notify::new(),
            memory: Mutex::default(),
        }
    }

    /// As of this process's last use of the ledger. For telling others, never for granting.
    pub fn holders(&self) -> watch::Receiver<Holders> {
        self.holders.subscribe()
    }

    pub fn lock(&self) -> Result<Locked<'_>> {
        let _lock = lock_file(&self.plugin_dir.join("serialize.lock"), LOCK_DEADLINE)?;
        let memory = self.memory.lock().unwrap_or_else(|poisoned| {
            let mut memory = poisoned.into_inner();
            memory.trust(None);
            memory
        });
        let mut locked = Locked { ledger: self, memory, _lock };
        if locked.read_changes().is_none() {
            locked.read_all()?;
        }
        Ok(locked)
    }

    pub fn stage(&self, record: Record) -> Result<Staged> {
        let file = self.synced_file(&record)?;
        Ok(Staged { record, file })
    }

    /// The claims that have a record. A directory that cannot be read is not an empty one.
    pub fn uids(&self) -> Result<Vec<String>> {
        let entries: Vec<_> = match fs::read_dir(&self.dir).and_then(Iterator::collect) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(failed("list", &self.dir))?,
        };
        let uid = |entry: &fs::DirEntry| {
            Some(entry.file_name().to_str()?.strip_suffix(".json")?.to_owned())
        };
        Ok(entries.iter().filter_map(uid).filter(|uid| is_uid(uid)).collect())
    }

    fn path(&self, uid: &str) -> PathBuf {
        self.dir.join(format!("{uid}.json"))
    }

    fn tombstone(&self, uid: &str) -> PathBuf {
        self.dir.join(RELEASED).join(uid)
    }

    fn synced_file(&self, record: &Record) -> Result<TempPath> {
        let json = serde_json::to_vec(record).map_err(io::Error::from);
        self.synced_bytes(&checksum::add(&json.map_err(failed("write in", &self.dir))?))
    }

    fn synced_bytes(&self, content: &[u8]) -> Result<TempPath> {
        let write = || {
            let create = || NamedTempFile::new_in(&self.dir);
            let mut file =
                create().or_else(|_| fs::create_dir_all(&self.dir).and_then(|()| create()))?;
            file.write_all(content)?;
            file.as_file().sync_all()?;
            Ok(file.into_temp_path())
        };
        write().map_err(failed("write in", &self.dir))
    }

    fn sync_dir(&self) -> Result<()> {
        durable::sync_dir(&self.dir).map_err(failed("sync", &self.dir))
    }
}

impl Locked<'_> {
    pub fn records(&self) -> &BTreeMap<String, Record> {
        &self.memory.records
    }

    /// Grants the claim its devices and writes its spec, unless another claim holds one of them.
    /// With no spec it only reserves them. Durable when it returns.
    pub fn commit(
        mut self,
        mut staged: Staged,
        spec: Option<&Spec>,
        slots_of: conflict::SlotsOf,
    ) -> Result<()> {
        let (ledger, records) = (self.ledger, self.records());
        let record = &staged.record;
        conflict::check(record, records, slots_of)?;
        let before = records.get(&record.uid).into_iter().flat_map(Record::held);
        let also_held: Vec<_> = before.filter(|device| !record.holds(device)).cloned().collect();
        if let Some(earlier) = records.get(&record.uid).filter(|_| !also_held.is_empty()) {
            staged = ledger.stage(staged.record.also_holding(also_held, earlier))?;
        }
        let mut spec = spec.map(Cow::Borrowed);
        let began_without = records.get(&staged.record.uid).is_some_and(|old| !old.with_metadata);
        if began_without && staged.record.with_metadata {
            staged = ledger.stage(Record { with_metadata: false, ..staged.record })?;
            spec.iter_mut().for_each(|spec| spec.to_mut().metadata.clear());
        }
        let uid = &staged.record.uid;
        put(staged.file, &ledger.path(uid))?;
        self.note(uid, Some(staged.record.clone()));
        drop(fs::remove_file(ledger.tombstone(uid)));
        if let Some(spec) = spec {
            ledger.specs.write(uid, &spec).map_err(failed("write", &ledger.specs.path(uid)))?;
        }
        drop(self);
        ledger.sync_dir()
    }

    /// Replaces a record that is still `old` with one that holds nothing more, and so needs no check.
    /// One with no grants has no spec. Returns whether anything changed.
    pub fn amend(mut self, old: &Record, new: Record) -> Result<bool> {
        let (ledger, uid) = (self.ledger, &old.uid);
        if self.records().get(uid) != Some(old) || new == *old {
            return Ok(false);
        }
        // First, so that a full disk cannot leave the spec in use.
        if new.grants.is_empty() {
            ledger.specs.remove(uid).map_err(failed("remove", &ledger.specs.path(uid)))?;
        }
        put(ledger.synced_file(&new)?, &ledger.path(uid))?;
        self.note(uid, Some(new));
        drop(self);
        ledger.sync_dir().map(|()| true)
    }

    /// Makes a held claim's spec this one, or takes it away. Returns whether anything changed.
    pub fn set_spec(&self, record: &Record, spec: Option<&Spec>) -> Result<bool> {
        let (specs, uid) = (&self.ledger.specs, &record.uid);
        let changed = match spec {
            _ if self.records().get(uid) != Some(record) => Ok(false),
            Some(spec) => specs.write(uid, spec),
            None => specs.remove(uid),
        };
        changed.map_err(failed("change", &specs.path(uid)))
    }

    /// Whether the claim's spec on disk grants the same device nodes as this one.
    pub fn has_nodes_of(&self, uid: &str, spec: &Spec) -> bool {
        self.ledger.specs.has_nodes_of(uid, spec)
    }

    /// Needs nothing but the ledger. Returns whether the claim held anything.
    pub fn release(mut self, uid: &str) -> Result<bool> {
        let was_held = self.remove(uid)?;
        self.note(uid, None);
        Ok(was_held)
    }

    fn remove(&self, uid: &str) -> Result<bool> {
        if !is_uid(uid) {
            return Ok(false);
        }
        let (specs, path) = (&self.ledger.specs, self.ledger.path(uid));
        specs.remove(uid).map_err(failed("remove", &specs.path(uid)))?;
        let tombstone = self.ledger.tombstone(uid);
        let bury = |lay: &dyn Fn() -> io::Result<()>| {
            fs::create_dir_all(self.ledger.dir.join(RELEASED)).and_then(|()| lay())
        };
        if bury(&|| fs::rename(&path, &tombstone)).is_ok() {
            return self.ledger.sync_dir().map(|()| true);
        }
        // It has no file, or the disk is full. With no tombstone, a claim that the kubelet's
        // checkpoint names would be rebuilt and held for good, so the kubelet must ask again.
        let is_held = self.records().contains_key(uid);
        if is_held && self.ledger.checkpoint.claims().contains_key(uid) {
            bury(&|| File::create(&tombstone).map(drop)).map_err(failed("write", &tombstone))?;
        }
        Ok(durable::remove(&path).map_err(failed("remove", &path))? || is_held)
    }
}

/// Polled, so that a frozen instance costs an error and not every thread that we have.
pub fn lock_file(path: &Path, deadline: Duration) -> Result<File> {
    // Truncating it would add a change to the next sync.
    let lock =
        File::options().create(true).append(true).open(path).map_err(failed("open", path))?;
    let started = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(cause)) => return Err(failed("lock", path)(cause)),
            Err(TryLockError::WouldBlock) if started.elapsed() > deadline => {
                return Err(LedgerError::Busy(path.into(), deadline));
            }
            Err(TryLockError::WouldBlock) => {
                sleep(Duration::from_micros(100) + started.elapsed() / 16)
            }
        }
    }
}

fn put(file: TempPath, path: &Path) -> Result<()> {
    file.persist(path).map_err(|error| failed("write", path)(error.error))
}
