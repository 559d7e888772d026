//! Keeps one family's faults in `health/FAMILY.json`, so that they outlast a restart of the agent.

use std::path::{Path, PathBuf};
use std::{fs, io};

use polydra_model::Host;
use polydra_model::versioned::{self, FormatError, ReadError};
use serde::{Deserialize, Serialize};

use super::faults::Records;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Content {
    version: u64,
    boot_id: String,
    devices: Records,
}

/// Why the faults could not be loaded or saved. The agent reports it, and goes on without the file.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("a restart would forget its faults: cannot write {}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("earlier faults are forgotten, because {} is damaged", moved_to.display())]
    Damaged { moved_to: PathBuf, source: serde_json::Error },
    #[error(
        "{} is in format {version}, from a newer Polydra, and is neither used nor changed",
        path.display()
    )]
    Newer { path: PathBuf, version: u64 },
}

/// One family's file. Loading and saving block on the disk.
#[derive(Clone)]
pub struct Store {
    file: versioned::File,
    host: Host,
}

impl Store {
    pub fn new(plugin_dir: &Path, family: &str, host: Host) -> Self {
        let path = plugin_dir.join(format!("health/{family}.json"));
        Self { file: versioned::File::new(path, VERSION), host }
    }

    /// Returns the faults that were saved since the node booted. A damaged file is moved aside.
    ///
    /// Older faults are dropped: a reboot resets every device, and a fault that outlasts the reset
    /// shows itself again.
    pub fn load(&self) -> Result<Records, StoreError> {
        let content = self.file.read::<Content>().map_err(|error| self.explain(error));
        if let Err(StoreError::Damaged { moved_to, .. }) = &content {
            drop(fs::rename(self.file.path(), moved_to));
        }
        let of_this_boot = content?.filter(|content| content.boot_id == self.boot_id());
        Ok(of_this_boot.map(|content| content.devices).unwrap_or_default())
    }

    /// Replaces the file durably, or removes it if there are no faults.
    pub fn save(&self, records: &Records) -> Result<(), StoreError> {
        self.file.check_replaceable().map_err(|error| self.explain(error))?;
        let saved = if records.is_empty() {
            self.file.remove()
        } else {
            let (boot_id, devices) = (self.boot_id(), records.clone());
            self.file.write(&Content { version: VERSION, boot_id, devices })
        };
        saved.map_err(|source| StoreError::Write { path: self.file.path().into(), source })
    }

    fn explain(&self, error: ReadError) -> StoreError {
        let path = self.file.path().to_owned();
        match error {
            ReadError::Io(source) => StoreError::Read { path, source },
            ReadError::Format(FormatError::Newer(version)) => StoreError::Newer { path, version },
            ReadError::Format(FormatError::Damaged(source)) => {
                StoreError::Damaged { moved_to: path.with_extension("damaged"), source }
            }
        }
    }

    fn boot_id(&self) -> String {
        self.host.boot_id().unwrap_or_default()
    }
}
