//! The two recovery sources, kept in files so that several instances share them and a test can
//! delete or damage them. Like the real ones, they know grants only by their CDI names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use polydra_model::durable;
use polydra_model::host::entry_names;
use serde::de::DeserializeOwned;

use crate::{Grant, PreparedClaims, Record, SpecStore, WritableSpec, cdi_name};

/// A spec that is only the name of its one device.
pub struct NamedSpec(pub String);

impl WritableSpec for NamedSpec {
    fn write(&self, path: &Path, _: bool) -> io::Result<bool> {
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, serde_json::to_vec(&[&self.0])?).map(|()| true)
    }
}

pub struct SpecFiles(pub PathBuf);

impl SpecStore for SpecFiles {
    fn path(&self, uid: &str) -> PathBuf {
        self.0.join(format!("{uid}.json"))
    }

    fn remove(&self, uid: &str) -> io::Result<bool> {
        durable::remove(&self.path(uid).with_extension("metadata"))?;
        durable::remove(&self.path(uid))
    }

    fn uids(&self) -> Vec<String> {
        let uid = |name: String| Some(name.strip_suffix(".json")?.to_owned());
        entry_names(&self.0).into_iter().filter_map(uid).collect()
    }

    fn uids_with_files(&self) -> BTreeSet<String> {
        let uid = |name: String| Some(name.split_once('.')?.0.to_owned());
        entry_names(&self.0).into_iter().filter_map(uid).collect()
    }

    fn has_metadata(&self, uid: &str) -> bool {
        self.path(uid).with_extension("metadata").exists()
    }

    fn grants(&self, uid: &str) -> io::Result<Vec<Grant>> {
        let names: Vec<String> = read_or_default(&self.path(uid))?;
        Ok(names.iter().filter_map(|name| cdi_name::to_grant(name)).collect())
    }
}

/// A JSON object with one CDI name for each claim's UID.
pub struct CheckpointFile(pub PathBuf);

impl PreparedClaims for CheckpointFile {
    fn claims(&self) -> io::Result<BTreeMap<String, Record>> {
        let names: BTreeMap<String, String> = read_or_default(&self.0)?;
        let claim = |(uid, name): (String, String)| {
            let record = Record::new(&uid, "team", "claim", vec![cdi_name::to_grant(&name)?]);
            Some((uid, record))
        };
        Ok(names.into_iter().filter_map(claim).collect())
    }
}

fn read_or_default<T: DeserializeOwned + Default>(path: &Path) -> io::Result<T> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}
