//! The operations that change who holds what. Each orders its writes so that a crash at any point
//! frees no device that a container may have.

use std::fs::{self, File};
use std::io;

use tempfile::TempPath;

use super::ledger::{Ledger, Locked};
use crate::conflict::{self, SlotsOf};
use crate::error::{Result, failed};
use crate::holder::{HolderKind, is_uid};
use crate::record::Record;
use crate::sources::WritableSpec;

/// A record that is synced to disk, but does not count until it is [committed](Locked::commit).
pub struct Staged {
    record: Record,
    file: TempPath,
}

impl Staged {
    /// The record that the file holds.
    pub fn record(&self) -> &Record {
        &self.record
    }
}

impl Ledger {
    /// Does the slow part of writing a record, which needs no lock.
    pub fn stage(&self, record: Record) -> Result<Staged> {
        let file = self.storage.dir.stage(&record)?;
        Ok(Staged { record, file })
    }
}

impl Locked<'_> {
    /// Gives a holder its devices and writes its spec, unless that conflicts with another holder.
    /// Without a spec, the devices are only reserved. The record is durable when this returns.
    ///
    /// The holder keeps whatever else a container of it may have, as its former devices.
    pub fn commit(
        mut self,
        mut staged: Staged,
        spec: Option<&dyn WritableSpec>,
        slots_of: SlotsOf,
    ) -> Result<()> {
        let (ledger, storage) = (self.ledger, &self.ledger.storage);
        conflict::check(&staged.record, self.records(), slots_of)?;
        let earlier = self.records().get(&staged.record.uid);
        if let Some(earlier) = earlier.filter(|earlier| !earlier.awaits_kubelet) {
            let former = earlier.held().filter(|device| !staged.record.holds(device));
            let former = Vec::from_iter(former.cloned());
            if !former.is_empty() {
                staged = ledger.stage(staged.record.with_former_devices(former, earlier))?;
            }
            if staged.record.with_metadata && !earlier.with_metadata {
                staged = ledger.stage(Record { with_metadata: false, ..staged.record })?;
            }
        }
        let Staged { record, file } = staged;
        let (uid, with_metadata) = (record.uid.clone(), record.with_metadata);
        storage.dir.install(file, &uid)?;
        self.remember(&uid, Some(record));
        drop(fs::remove_file(storage.dir.tombstone(&uid)));
        if let Some(spec) = spec {
            let path = storage.specs.path(&uid);
            spec.write(&path, with_metadata).map_err(failed("write", &path))?;
        }
        // The sync is slow, and others need not wait for it.
        drop(self);
        storage.dir.sync()
    }

    /// Replaces a record that is still `old` with `new`, and returns whether anything changed.
    ///
    /// Conflicts are not checked, so `new` must hold nothing that `old` does not. If `new` has no
    /// grants, the holder's spec is removed.
    pub fn amend(mut self, old: &Record, new: Record) -> Result<bool> {
        let (storage, uid) = (&self.ledger.storage, &old.uid);
        if self.records().get(uid) != Some(old) || new == *old {
            return Ok(false);
        }
        // The spec goes first, so that a full disk cannot leave it in use.
        if new.grants.is_empty() {
            storage.remove_spec(uid)?;
        }
        storage.dir.write(&new)?;
        self.remember(uid, Some(new));
        drop(self);
        storage.dir.sync().map(|()| true)
    }

    /// Writes a holder's spec, or removes it if `spec` is `None`, provided that the holder's record
    /// is still `record`. Returns whether anything changed.
    pub fn set_spec(&self, record: &Record, spec: Option<&dyn WritableSpec>) -> Result<bool> {
        if self.records().get(&record.uid) != Some(record) {
            return Ok(false);
        }
        let specs = &self.ledger.storage.specs;
        let path = specs.path(&record.uid);
        let changed = match spec {
            Some(spec) => spec.write(&path, record.with_metadata),
            None => specs.remove(&record.uid),
        };
        changed.map_err(failed("change", &path))
    }

    /// Removes a holder's spec and record, and returns whether it had a record.
    pub fn release(mut self, uid: &str) -> Result<bool> {
        let had_record = self.replace_with_tombstone(uid)?;
        self.remember(uid, None);
        Ok(had_record)
    }

    /// Records what pods were seen to have through device plugins.
    ///
    /// Afterwards the records of pods and `Allocate` responses are those in `seen`, and those whose
    /// UID `keep` accepts. They are facts and not requests, so none is refused for a conflict.
    pub fn observe(mut self, mut seen: Vec<Record>, keep: impl Fn(&str) -> bool) -> Result<()> {
        seen.retain(|record| is_uid(&record.uid));
        let dir = &self.ledger.storage.dir;
        let has_ended = |stored: &&Record| {
            !stored.is_claim()
                && !keep(&stored.uid)
                && !seen.iter().any(|record| record.uid == stored.uid)
        };
        let ended = self.records().values().filter(has_ended);
        let ended = Vec::from_iter(ended.map(|record| record.uid.clone()));
        // What is held is written first, so that a crash between the two loops frees nothing.
        for record in seen {
            if self.records().get(&record.uid) != Some(&record) {
                dir.write(&record)?;
                drop(fs::remove_file(dir.tombstone(&record.uid)));
                dir.sync()?;
                self.remember(&record.uid.clone(), Some(record));
            }
        }
        for uid in ended {
            match HolderKind::of(&uid) {
                // Neither a spec nor the kubelet's checkpoint could bring a pod's record back.
                HolderKind::Pod => dir.remove(&uid)?,
                HolderKind::AllocateResponse | HolderKind::Claim => {
                    self.replace_with_tombstone(&uid)?
                }
            };
            self.remember(&uid, None);
        }
        Ok(())
    }

    /// Returns whether the holder had a record.
    fn replace_with_tombstone(&self, uid: &str) -> Result<bool> {
        if !is_uid(uid) {
            return Ok(false);
        }
        let (storage, dir) = (&self.ledger.storage, &self.ledger.storage.dir);
        storage.remove_spec(uid)?;
        let tombstone = dir.tombstone(uid);
        let make_tombstone = |make: &dyn Fn() -> io::Result<()>| {
            fs::create_dir_all(dir.tombstones()).and_then(|()| make())
        };
        if make_tombstone(&|| fs::rename(dir.record(uid), &tombstone)).is_ok() {
            return dir.sync().map(|()| true);
        }
        // The record has no file, or the disk is full. Without a tombstone, a claim that the
        // kubelet's checkpoint names would be rebuilt and held for good. So the release fails
        // unless one can be made, and the kubelet asks again.
        let is_held = self.records().contains_key(uid);
        if is_held && storage.prepared_claims().contains_key(uid) {
            make_tombstone(&|| File::create(&tombstone).map(drop))
                .map_err(failed("write", &tombstone))?;
        }
        Ok(dir.remove(uid)? || is_held)
    }
}
