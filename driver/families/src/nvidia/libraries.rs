//! The driver's libraries. They go by version suffix, since the list of names changes with every
//! driver branch.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use polydra_model::host::entry_names;
use polydra_model::{Host, HostError};

use super::install::{Install, library_dirs};
use crate::common::soname::soname;

/// Names that programs open although no soname says so, and the library that each stands for.
const ALIASES: &[(&str, &str)] = &[
    ("libcuda.so", "libcuda.so"),
    ("libnvidia-opticalflow.so", "libnvidia-opticalflow.so"),
    ("libGLX_indirect.so.0", "libGLX_nvidia.so"),
];

#[derive(Debug, Default)]
pub struct Found {
    /// Path below the container's library directory, and host path.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// Every name that a library is loaded by, and its file's name.
    pub names: BTreeMap<String, String>,
}

pub fn find(host: &Host, install: &Install) -> Result<Found, HostError> {
    let suffix = format!(".so.{}", install.version);
    let mut found = Found::default();
    let mut seen = BTreeSet::new();
    for dir in library_dirs() {
        let Some(host_dir) = install.locate(host, &dir).filter(|dir| seen.insert(dir.clone()))
        else {
            continue;
        };
        for name in entry_names(&host.path(host_dir)) {
            if name.ends_with(&suffix) || name.starts_with("libnvidia-nvvm70.so.") {
                found.add(host, install, &dir, &name);
            }
        }
        let vdpau = Path::new("vdpau").join(format!("libvdpau_nvidia{suffix}"));
        if let Some(file) = install.locate(host, dir.join(&vdpau)) {
            found.files.entry(vdpau).or_insert(file);
        }
    }
    for (alias, stem) in ALIASES {
        let file = format!("{stem}.{}", install.version);
        if found.files.contains_key(Path::new(&file)) {
            found.names.insert((*alias).to_owned(), file);
        }
    }
    if !found.names.contains_key("libcuda.so.1") {
        return Err(HostError::new(format!(
            "there is no usable libcuda{suffix} under the driver root {}",
            install.root.display()
        )));
    }
    Ok(found)
}

impl Found {
    fn add(&mut self, host: &Host, install: &Install, dir: &Path, name: &str) {
        if self.files.contains_key(Path::new(name)) {
            return;
        }
        let Some(file) = install.locate(host, dir.join(name)) else {
            return;
        };
        let Some(soname) = soname(&host.path(&file), name) else {
            return;
        };
        let stem = name.split_once(".so.").map(|(stem, _)| format!("{stem}.so"));
        let bare = stem.filter(|bare| install.locate(host, dir.join(bare)).as_ref() == Some(&file));
        self.names.extend(bare.into_iter().chain([soname]).map(|alias| (alias, name.to_owned())));
        self.files.insert(name.into(), file);
    }
}
