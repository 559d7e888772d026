//! Our files in the CDI directory. Only the holder of the ledger's lock changes them.

use std::fs;
use std::io;
use std::path::PathBuf;

use polydra_model::host::entry_names;
use serde::Deserialize;

use super::{Spec, name};
use crate::ledger::{Grant, remove_durably};

const PREFIX: &str = "polydra.dev-claim-";

pub struct SpecDir(PathBuf);

impl SpecDir {
    pub fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    pub fn path(&self, uid: &str) -> PathBuf {
        self.0.join(format!("{PREFIX}{uid}.json"))
    }

    /// Atomic but not synced: the ledger is what lasts. Returns whether anything changed.
    pub fn write(&self, uid: &str, spec: &Spec) -> io::Result<bool> {
        let (path, content) = (self.path(uid), serde_json::to_vec(spec)?);
        if fs::read(&path).is_ok_and(|current| current == content) {
            return Ok(false);
        }
        // Runtimes load only .json and .yaml.
        let new = path.with_extension("tmp");
        fs::create_dir_all(&self.0)?;
        fs::write(&new, content)?;
        fs::rename(new, path).map(|()| true)
    }

    /// Durable, since a spec that came back after a crash would count as a lost record.
    pub fn remove(&self, uid: &str) -> io::Result<bool> {
        remove_durably(&self.path(uid).with_extension("tmp"))?;
        remove_durably(&self.path(uid))
    }

    pub fn uids(&self) -> Vec<String> {
        let uid = |name: String| Some(name.strip_prefix(PREFIX)?.strip_suffix(".json")?.to_owned());
        entry_names(&self.0).into_iter().filter_map(uid).collect()
    }

    /// What a claim's spec shows it to hold.
    pub fn grants(&self, uid: &str) -> Vec<Grant> {
        #[derive(Deserialize)]
        struct Names {
            devices: Vec<Named>,
        }
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let names = fs::read(self.path(uid))
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Names>(&bytes).ok());
        names
            .into_iter()
            .flat_map(|names| names.devices)
            .filter_map(|device| name::to_grant(&device.name))
            .collect()
    }
}
