//! Our files in the CDI directory. A holder's files change only under the ledger's lock.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use polydra_ledger::{Grant, SpecStore, cdi_name};
use polydra_model::durable;
use polydra_model::host::entry_names;
use serde_json::Value;

use super::spec::Spec;

const PREFIX: &str = "polydra.dev-claim-";

/// The directory from which the container runtime reads CDI specs. Every method blocks on it.
#[derive(Clone)]
pub struct SpecDir {
    dir: PathBuf,
}

impl SpecDir {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Whether the holder's spec on disk gives the same device nodes as `spec`.
    pub fn has_nodes_of(&self, uid: &str, spec: &Spec) -> io::Result<bool> {
        let nodes = |spec: &Value| {
            let of_device = |device: &Value| device.pointer("/containerEdits/deviceNodes").cloned();
            Vec::from_iter(devices(spec).map(of_device))
        };
        Ok(nodes(&serde_json::to_value(spec)?) == nodes(&self.read(uid)?))
    }

    /// Gives `null` if the holder has no spec.
    fn read(&self, uid: &str) -> io::Result<Value> {
        match fs::read(self.path(uid)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Value::Null),
            content => Ok(serde_json::from_slice(&content?)?),
        }
    }

    /// The names of the holder's spec and of the files beside it.
    fn files_of(&self, uid: &str) -> impl Iterator<Item = String> {
        let start = format!("{PREFIX}{uid}.");
        entry_names(&self.dir).into_iter().filter(move |name| name.starts_with(&start))
    }
}

impl SpecStore for SpecDir {
    fn path(&self, uid: &str) -> PathBuf {
        self.dir.join(format!("{PREFIX}{uid}.json"))
    }

    fn remove(&self, uid: &str) -> io::Result<bool> {
        let existed = durable::remove(&self.path(uid))?;
        // The ledger's sweep removes any file that is left.
        self.files_of(uid).for_each(|name| drop(fs::remove_file(self.dir.join(name))));
        Ok(existed)
    }

    fn uids(&self) -> Vec<String> {
        let uid = |name: String| Some(name.strip_prefix(PREFIX)?.strip_suffix(".json")?.to_owned());
        entry_names(&self.dir).into_iter().filter_map(uid).collect()
    }

    fn uids_with_files(&self) -> BTreeSet<String> {
        let uid = |name: String| Some(name.strip_prefix(PREFIX)?.split_once('.')?.0.to_owned());
        entry_names(&self.dir).into_iter().filter_map(uid).collect()
    }

    fn has_metadata(&self, uid: &str) -> bool {
        self.files_of(uid).any(|name| name.ends_with(".metadata"))
    }

    fn grants(&self, uid: &str) -> io::Result<Vec<Grant>> {
        let spec = self.read(uid)?;
        let names = devices(&spec).filter_map(|device| device.get("name")?.as_str());
        Ok(names.filter_map(cdi_name::to_grant).collect())
    }
}

impl polydra_ledger::WritableSpec for Spec {
    /// A mount without a source would stop the container. So metadata files lie beside their spec,
    /// where a reboot removes both or neither. They are written first, and mounted only if written.
    fn write(&self, path: &Path, with_metadata: bool) -> io::Result<bool> {
        let mut mounted = self.without_metadata();
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        for file in self.metadata.iter().filter(|_| with_metadata) {
            let source =
                std::path::absolute(path.with_extension(format!("{}.metadata", file.request)));
            match source.and_then(|source| file.write(&source).map(|()| source)) {
                Ok(source) => mounted.mount(file, &source),
                Err(error) => {
                    tracing::warn!(spec = ?path, %error, "cannot write a device metadata file");
                }
            }
        }
        write_spec_file(path, &mounted)
    }
}

/// Writes a spec atomically, but does not sync it. Returns whether the file changed.
pub fn write_spec_file(path: &Path, spec: &Spec) -> io::Result<bool> {
    let content = serde_json::to_vec(spec)?;
    if fs::read(path).is_ok_and(|current| current == content) {
        return Ok(false);
    }
    // Runtimes load only .json and .yaml files, so they never see this one half written.
    let temporary = path.with_extension("tmp");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(&temporary, content)?;
    fs::rename(temporary, path).map(|()| true)
}

pub(super) fn devices(spec: &Value) -> impl Iterator<Item = &Value> {
    spec.get("devices").and_then(Value::as_array).into_iter().flatten()
}
