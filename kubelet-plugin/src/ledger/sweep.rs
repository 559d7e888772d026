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
    /// Removes files that a killed instance staged, specs that outlived their claim because another
    /// instance released it, and tombstones that no witness contradicts any more.
    pub fn sweep(&self) {
        let ledger = self.ledger;
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |now| now.as_secs() as i64);
        let remove_if_old = |path: &Path| {
            if path.metadata().is_ok_and(|file| now - file.ctime() > KEEP_SECONDS) {
                drop(fs::remove_file(path));
            }
        };
        for dir in [&ledger.dir, &ledger.plugin_dir] {
            let staged = entry_names(dir).into_iter().filter(|name| name.starts_with(STAGED));
            staged.for_each(|name| remove_if_old(&dir.join(name)));
        }
        let kubelet = ledger.checkpoint.claims();
        for uid in entry_names(&ledger.dir.join(RELEASED)) {
            if !self.records().contains_key(&uid)
                && ledger.specs.remove(&uid).is_ok()
                && !kubelet.contains_key(&uid)
            {
                remove_if_old(&ledger.tombstone(&uid));
            }
        }
    }
}
