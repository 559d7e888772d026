//! One process's handle on the ledger, and the lock under which it is up to date.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::cache::Cache;
use super::directory::Directory;
use super::holders::{Holders, Publisher};
use super::lock::lock_file;
use super::recovery::{Loaded, Storage};
use crate::error::{LedgerError, Result};
use crate::record::Record;
use crate::sources::{PreparedClaims, SpecStore};

const LOCK_DEADLINE: Duration = Duration::from_secs(10);

/// One process's handle on a node's ledger. Methods that are not `async` block on the file system,
/// apart from the two that subscribe.
pub struct Ledger {
    pub(super) storage: Storage,
    publisher: Publisher,
    cache: Mutex<Cache>,
}

/// The ledger while this process holds its lock, so that no other process changes it.
pub struct Locked<'a> {
    pub(super) ledger: &'a Ledger,
    cache: MutexGuard<'a, Cache>,
    _lock: File,
}

impl Ledger {
    /// The ledger in `plugin_dir`, which must exist. Nothing is read before the first lock.
    pub fn new(
        plugin_dir: PathBuf,
        specs: impl SpecStore + 'static,
        kubelet: impl PreparedClaims + 'static,
    ) -> Self {
        Self {
            storage: Storage::new(Directory::new(plugin_dir), Box::new(specs), Box::new(kubelet)),
            publisher: Publisher::default(),
            cache: Mutex::default(),
        }
    }

    /// Subscribes to the holders as of this process's last use of the ledger. Another process may
    /// have changed them since, so they are for reporting and never for granting.
    pub fn holders(&self) -> watch::Receiver<Holders> {
        self.publisher.holders.subscribe()
    }

    /// Subscribes to whether any claim has a record, as of this process's last use of the ledger. A
    /// claim that has lost all its devices counts, though it is not among the
    /// [`holders`](Self::holders).
    pub fn has_claims(&self) -> watch::Receiver<bool> {
        self.publisher.has_claims.subscribe()
    }

    /// Wakes the subscribers of [`holders`](Self::holders) shortly after each change. Without this
    /// task they can read a change, but may not be woken by it.
    pub async fn keep_waking_subscribers(&self) -> ! {
        self.publisher.keep_waking_subscribers().await
    }

    /// Takes the lock, waiting up to ten seconds, and brings the records up to date. Any that are
    /// damaged or lost are rebuilt.
    pub fn lock(&self) -> Result<Locked<'_>> {
        let _lock = lock_file(&self.storage.dir.lock_path(), LOCK_DEADLINE)?;
        let cache = self.cache.lock().unwrap_or_else(|poisoned| {
            let mut cache = poisoned.into_inner();
            cache.valid_for = None;
            cache
        });
        let mut locked = Locked { ledger: self, cache, _lock };
        if locked.read_changes().is_none() {
            locked.read_all()?;
        }
        Ok(locked)
    }

    /// Runs `action` under the lock, on a thread that may block.
    ///
    /// If this future is dropped before the lock is taken, `action` does not run. A kubelet that
    /// gave up on a prepare may have unprepared the claim since, and would never release it again.
    pub async fn locked<T, E>(
        self: &Arc<Self>,
        action: impl FnOnce(Locked) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<LedgerError> + Send + 'static,
    {
        let (ledger, waiting) = (self.clone(), Arc::new(()));
        let caller = Arc::downgrade(&waiting);
        let thread = spawn_blocking(move || {
            let locked = ledger.lock()?;
            if caller.strong_count() == 0 {
                return Err(LedgerError::Abandoned.into());
            }
            action(locked)
        });
        thread.await.map_err(LedgerError::Panicked)?
    }

    /// A copy of all records, by UID, as they were under the lock.
    pub async fn records(self: &Arc<Self>) -> Result<BTreeMap<String, Record>> {
        self.locked(|locked| Ok(locked.records().clone())).await
    }

    /// The UIDs that have a record, read without the lock. A directory that cannot be read is an
    /// error, and not an empty ledger.
    pub fn uids(&self) -> Result<Vec<String>> {
        self.storage.dir.uids()
    }

    /// A record as it is on disk, or `None` if there is no sound one. It is read without the lock,
    /// so it may change at any moment.
    pub fn stored(&self, uid: &str) -> Option<Record> {
        self.storage.read_record(uid).ok()
    }

    /// The damaged files that have been set aside, by the UID of their record.
    pub fn damaged_files(&self) -> BTreeMap<String, PathBuf> {
        self.storage.dir.damaged_files()
    }
}

impl Locked<'_> {
    /// All records, by UID.
    pub fn records(&self) -> &BTreeMap<String, Record> {
        &self.cache.records
    }

    /// Reads every file again. This also finds what causes no inotify event, such as a disk that
    /// has begun to fail.
    pub fn read_all(&mut self) -> Result<()> {
        let Ledger { storage, publisher, .. } = self.ledger;
        let watched = self.cache.watch(&storage.dir.path);
        let Loaded { records, is_intact } = storage.load(&self.cache.released)?;
        self.cache.released.retain(|uid| !records.contains_key(uid));
        publisher.replace(&records);
        self.cache.records = records;
        self.cache.valid_for = watched.filter(|_| is_intact);
        Ok(())
    }

    /// Reads the files that have changed. Returns `None` if the whole ledger must be read, because
    /// some change was not the writing or the release of a record.
    pub(super) fn read_changes(&mut self) -> Option<()> {
        let (ledger, dir) = (self.ledger, &self.ledger.storage.dir);
        for uid in self.cache.changed_uids(&dir.path)? {
            let is_released = !dir.record(&uid).try_exists().ok()? && dir.tombstone(&uid).exists();
            let record = if is_released { None } else { Some(ledger.stored(&uid)?) };
            self.remember(&uid, record);
        }
        Some(())
    }

    /// Caches and publishes what is now on disk for one holder.
    pub(super) fn remember(&mut self, uid: &str, record: Option<Record>) {
        let earlier = self.cache.set(uid, record);
        self.ledger.publisher.update(uid, earlier.as_ref(), &self.cache.records);
    }
}
