//! Reads the ledger, and rebuilds what is damaged or lost from two witnesses: our CDI specs, which
//! last until a reboot, and the kubelet's checkpoint, which outlasts one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::Deserialize;

use super::record::VERSION;
use super::{Kind, Ledger, LedgerError, Locked, RELEASED, Record, Result, failed, is_uid, put};
use crate::engine::cdi::name;
use polydra_model::host::entry_names;
use polydra_model::{bounded, checksum, durable};

/// Holds the version, so that even an empty ledger has one.
const MARKER: &str = "format";
const DAMAGED: &str = "damaged";
/// A larger record is damaged. The largest claim that Kubernetes allows makes one of under 1 MiB.
const MOST_MIB: usize = 16;

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

impl Locked<'_> {
    /// Also finds what no event tells of, such as a disk that has begun to fail.
    pub fn read_all(&mut self) -> Result<()> {
        let watched = self.memory.watch(&self.ledger.dir);
        let (records, is_whole) = self.ledger.load(&self.memory.released)?;
        self.memory.released.retain(|uid| !records.contains_key(uid));
        self.ledger.announce(&records);
        self.memory.records = records;
        self.memory.trust(watched.filter(|_| is_whole));
        Ok(())
    }

    /// `None` unless each change was a record written or released.
    pub(super) fn read_changes(&mut self) -> Option<()> {
        for uid in self.memory.changes(&self.ledger.dir)? {
            let path = self.ledger.path(&uid);
            let is_released = !path.try_exists().ok()? && self.ledger.tombstone(&uid).exists();
            let record = if is_released { None } else { Some(self.ledger.stored(&uid)?) };
            self.note(&uid, record);
        }
        Some(())
    }
}

impl Ledger {
    /// A sound record as it is on disk. Without the lock, it may change at any moment.
    pub fn stored(&self, uid: &str) -> Option<Record> {
        self.parse(&read(&self.path(uid)).ok()?.ok()?, uid).ok()
    }

    /// The damaged files that have been set aside, by the UID of their record.
    pub fn damaged_files(&self) -> BTreeMap<String, PathBuf> {
        let dir = self.dir.join(DAMAGED);
        let file = |name: String| Some((name.split_once('.')?.0.to_owned(), dir.join(&name)));
        entry_names(&dir).into_iter().filter_map(file).collect()
    }

    /// The error is the damage.
    fn parse(&self, bytes: &[u8], uid: &str) -> Result<Record, String> {
        let record: Record = serde_json::from_slice(bytes).map_err(|cause| cause.to_string())?;
        if record.uid != uid {
            return Err(format!("it is the record of {}", record.uid));
        }
        // An earlier release wrote no checksum, but never a spec with more than the record holds.
        if Kind::of(uid) == Kind::Claim && checksum::check(bytes) != Ok(true) {
            let mut in_spec = self.specs.grants(uid).into_iter();
            if let Some(grant) =
                in_spec.find(|grant| !grant.admin_access && !record.holds(&grant.device))
            {
                return Err(format!("it lacks device {}, which its spec has", grant.device));
            }
        }
        Ok(record)
    }

    /// The records, and whether none had to be rebuilt.
    fn load(&self, released: &VecDeque<String>) -> Result<(BTreeMap<String, Record>, bool)> {
        let marker = self.dir.join(MARKER);
        let is_marked = read(&marker)?.is_ok();
        let (mut records, mut damaged) = (BTreeMap::new(), BTreeMap::new());
        for uid in self.uids()? {
            match read(&self.path(&uid))?.and_then(|bytes| self.parse(&bytes, &uid)) {
                Ok(record) => drop(records.insert(uid, record)),
                Err(cause) => drop(damaged.insert(uid, cause)),
            }
        }

        let kubelet = self.checkpoint.claims();
        let prepared = kubelet.keys().filter(|uid| !released.contains(uid));
        let witnessed = prepared.cloned().chain(self.specs.uids());
        let lost = witnessed.filter(|uid| {
            is_uid(uid) && !records.contains_key(uid) && !self.tombstone(uid).exists()
        });
        let missing: BTreeSet<_> = lost.chain(damaged.keys().cloned()).collect();
        let is_whole = missing.is_empty();
        for uid in missing {
            let mut record =
                kubelet.get(&uid).cloned().unwrap_or_else(|| Record::new(&uid, "", "", Vec::new()));
            record.rebuilt = Kind::of(&uid) == Kind::Claim;
            record.with_metadata = self.specs.has_metadata(&uid);
            record.grants.extend(self.specs.grants(&uid));
            record.grants.sort_by_cached_key(|grant| name::of_grant(&uid, grant));
            record.grants.dedup();
            let cause = damaged.get(&uid).map_or("it was missing", String::as_str);
            tracing::error!(uid, cause, held = ?Vec::from_iter(record.held()), "rebuilt a ledger record");
            // On a full disk it still counts, and is rebuilt again next time.
            if let Err(error) = self.store_rebuilt(&record, damaged.contains_key(&uid)) {
                tracing::error!(uid, %error, "cannot store the rebuilt record");
            }
            records.insert(uid, record);
        }
        if !is_marked {
            let content = serde_json::json!({"version": VERSION}).to_string();
            put(self.synced_bytes(content.as_bytes())?, &marker)?;
            // Now, so that a release finds it on a full disk.
            drop(fs::create_dir(self.dir.join(RELEASED)));
            self.sync_dir()?;
            durable::sync_dir(&self.plugin_dir).map_err(failed("sync", &self.plugin_dir))?;
        }
        Ok((records, is_whole))
    }

    fn store_rebuilt(&self, record: &Record, is_damaged: bool) -> Result<()> {
        let path = self.path(&record.uid);
        if is_damaged {
            self.set_aside(&path, &record.uid).map_err(failed("set aside", &path))?;
        }
        if record.grants.is_empty() {
            self.specs
                .remove(&record.uid)
                .map_err(failed("remove", &self.specs.path(&record.uid)))?;
            return durable::remove(&path).map(drop).map_err(failed("remove", &path));
        }
        put(self.synced_file(record)?, &path)?;
        self.sync_dir()
    }

    /// By a link, so that the damaged file marks the claim until its successor is in place.
    fn set_aside(&self, path: &Path, uid: &str) -> std::io::Result<()> {
        let dir = self.dir.join(DAMAGED);
        fs::create_dir_all(&dir)?;
        let copy = dir.join(format!("{uid}.{}", path.symlink_metadata()?.ino()));
        if copy.exists() { Ok(()) } else { fs::hard_link(path, copy) }
    }
}

/// The outer error is a newer version, which is not damage. The inner one is damage.
fn read(path: &Path) -> Result<Result<Vec<u8>, String>> {
    let bytes = match bounded::read(path, MOST_MIB) {
        Ok(bytes) => bytes,
        // Running out of memory or descriptors says nothing about the file.
        Err(cause)
            if matches!(
                Errno::from_io_error(&cause),
                Some(Errno::NOMEM | Errno::NFILE | Errno::MFILE)
            ) =>
        {
            return Err(failed("read", path)(cause));
        }
        Err(cause) => return Ok(Err(cause.to_string())),
    };
    // Before the version, which may be what was damaged.
    if let Err(mismatch) = checksum::check(&bytes) {
        return Ok(Err(mismatch.to_string()));
    }
    match serde_json::from_slice(&bytes) {
        Ok(Versioned { version }) if version > VERSION => {
            Err(LedgerError::Newer { path: path.to_owned(), version })
        }
        Ok(_) => Ok(Ok(bytes)),
        Err(cause) => Ok(Err(cause.to_string())),
    }
}
