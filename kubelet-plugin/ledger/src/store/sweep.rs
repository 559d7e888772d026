//! Removes the files that the ledger no longer needs. A failure is left for the next sweep.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use polydra_model::host::entry_names;

use super::directory::STAGED_PREFIX;
use super::ledger::Locked;

/// This is longer than any call of the kubelet lasts, and than any update of the agent takes.
const KEEP_SECONDS: i64 = 600;

impl Locked<'_> {
    /// Removes the specs of released holders. Such a spec is left behind when an instance with
    /// another CDI directory does the release.
    pub fn sweep_specs(&self) {
        let storage = &self.ledger.storage;
        for uid in storage.specs.uids_with_files() {
            if !self.records().contains_key(&uid) && storage.dir.tombstone(&uid).exists() {
                drop(storage.specs.remove(&uid));
            }
        }
    }

    /// Removes the files that a killed instance staged, and the tombstones of holders that neither
    /// a spec nor the kubelet knows any more, once they are ten minutes old.
    pub fn sweep_old_files(&self, now: SystemTime) {
        let storage = &self.ledger.storage;
        let now = now.duration_since(UNIX_EPOCH).map_or(0, |now| now.as_secs() as i64);
        let remove_if_old = |path: &Path| {
            if path.metadata().is_ok_and(|file| now - file.ctime() > KEEP_SECONDS) {
                drop(fs::remove_file(path));
            }
        };
        for dir in [&storage.dir.path, &storage.dir.plugin_dir] {
            let names = entry_names(dir).into_iter();
            let staged = names.filter(|name| name.starts_with(STAGED_PREFIX));
            staged.for_each(|name| remove_if_old(&dir.join(name)));
        }
        let (prepared, with_specs) = (storage.prepared_claims(), storage.specs.uids_with_files());
        // The entries are not collected, since a busy node has thousands.
        for tombstone in fs::read_dir(storage.dir.tombstones()).into_iter().flatten().flatten() {
            if let Some(uid) = tombstone.file_name().to_str()
                && !self.records().contains_key(uid)
                && !with_specs.contains(uid)
                && !prepared.contains_key(uid)
            {
                remove_if_old(&tombstone.path());
            }
        }
    }
}
