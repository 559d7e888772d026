//! Our files in the CDI directory. Only the holder of the ledger's lock changes them.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use polydra_model::host::entry_names;
use serde_json::Value;

use super::{Spec, name};
use crate::ledger::Grant;
use polydra_model::durable;

const PREFIX: &str = "polydra.dev-claim-";

pub struct SpecDir(PathBuf);

impl SpecDir {
    pub fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, uid: &str) -> PathBuf {
        self.0.join(format!("{PREFIX}{uid}.json"))
    }

    /// Atomic but not synced: the ledger is what lasts. Returns whether anything changed.
    ///
    /// A mount with no source would stop the container. So metadata files lie beside their spec,
    /// where a reboot takes both or neither, come before it, and are mounted only if written.
    pub fn write(&self, uid: &str, spec: &Spec) -> io::Result<bool> {
        let (path, mut mounted) = (self.path(uid), spec.without_metadata());
        fs::create_dir_all(&self.0)?;
        for file in &spec.metadata {
            let source =
                std::path::absolute(path.with_extension(format!("{}.metadata", file.request)));
            match source.and_then(|source| file.write(&source).map(|()| source)) {
                Ok(source) => mounted.mount(file, &source),
                Err(error) => tracing::warn!(uid, %error, "cannot write a device metadata file"),
            }
        }
        write(&path, &mounted)
    }

    /// Durable, since a spec that came back after a crash would count as a lost record.
    pub fn remove(&self, uid: &str) -> io::Result<bool> {
        let existed = durable::remove(&self.path(uid))?;
        let own = format!("{PREFIX}{uid}.");
        for name in entry_names(&self.0).iter().filter(|name| name.starts_with(&own)) {
            drop(fs::remove_file(self.0.join(name)));
        }
        Ok(existed)
    }

    pub fn uids(&self) -> Vec<String> {
        let uid = |name: String| Some(name.strip_prefix(PREFIX)?.strip_suffix(".json")?.to_owned());
        entry_names(&self.0).into_iter().filter_map(uid).collect()
    }

    /// Also those with only metadata files, or half a spec.
    pub fn uids_with_files(&self) -> BTreeSet<String> {
        let uid = |name: String| Some(name.strip_prefix(PREFIX)?.split_once('.')?.0.to_owned());
        entry_names(&self.0).into_iter().filter_map(uid).collect()
    }

    /// Whether a claim's containers get a file of device facts.
    pub fn has_metadata(&self, uid: &str) -> bool {
        let start = format!("{PREFIX}{uid}.");
        entry_names(&self.0)
            .iter()
            .any(|name| name.starts_with(&start) && name.ends_with(".metadata"))
    }

    /// What a claim's spec shows it to hold.
    pub fn grants(&self, uid: &str) -> Vec<Grant> {
        let spec = self.read(uid);
        devices(&spec).filter_map(|device| name::to_grant(device.get("name")?.as_str()?)).collect()
    }

    pub fn has_nodes_of(&self, uid: &str, spec: &Spec) -> bool {
        let nodes = |spec: &Value| {
            devices(spec)
                .map(|device| device.pointer("/containerEdits/deviceNodes").cloned())
                .collect::<Vec<_>>()
        };
        serde_json::to_value(spec).is_ok_and(|spec| nodes(&spec) == nodes(&self.read(uid)))
    }

    fn read(&self, uid: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(uid)).unwrap_or_default()).unwrap_or_default()
    }
}

pub fn write(path: &Path, spec: &Spec) -> io::Result<bool> {
    let content = serde_json::to_vec(spec)?;
    if fs::read(path).is_ok_and(|current| current == content) {
        return Ok(false);
    }
    // Runtimes load only .json and .yaml.
    let new = path.with_extension("tmp");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(&new, content)?;
    fs::rename(new, path).map(|()| true)
}

pub(super) fn devices(spec: &Value) -> impl Iterator<Item = &Value> {
    spec.get("devices").and_then(Value::as_array).into_iter().flatten()
}
