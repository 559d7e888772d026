//! Removes what the ledger no longer needs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use polydra_model::host::entry_names;

use super::{Locked, RELEASED, STAGED};

/// Longer than any call lives, and than any update of the agent takes.
const KEEP_SECONDS: i64 = 600;

impl Locked<'_> {
    pub fn spec_dir(&self) -> &Path {
        self.ledger.specs.dir()
    }

    /// Removes specs that outlived their claim because another instance released it.
    pub fn sweep_specs(&self) {
        let ledger = self.ledger;
        for uid in ledger.specs.uids_with_files() {
            if !self.records().contains_key(&uid) && ledger.tombstone(&uid).exists() {
                drop(ledger.specs.remove(&uid));
            }
        }
    }

    /// Removes files that a killed instance staged, and tombstones that no witness contradicts any more.
    pub fn sweep_old_files(&self, now: SystemTime) {
        let ledger = self.ledger;
        let now = now.duration_since(UNIX_EPOCH).map_or(0, |now| now.as_secs() as i64);
        let remove_if_old = |path: &Path| {
            if path.metadata().is_ok_and(|file| now - file.ctime() > KEEP_SECONDS) {
                drop(fs::remove_file(path));
            }
        };
        for dir in [&ledger.dir, &ledger.plugin_dir] {
            let staged = entry_names(dir).into_iter().filter(|name| name.starts_with(STAGED));
            staged.for_each(|name| remove_if_old(&dir.join(name)));
        }
        let (kubelet, specs) = (ledger.checkpoint.claims(), ledger.specs.uids_with_files());
        // One at a time, since a busy node has thousands.
        for tombstone in fs::read_dir(ledger.dir.join(RELEASED)).into_iter().flatten().flatten() {
            if let Some(uid) = tombstone.file_name().to_str()
                && !self.records().contains_key(uid)
                && !specs.contains(uid)
                && !kubelet.contains_key(uid)
            {
                remove_if_old(&tombstone.path());
            }
        }
    }
}
