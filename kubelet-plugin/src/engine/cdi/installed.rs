//! Files in the plugin directory that specs name: the hook, and its long lists.
//!
//! Each file is named by a digest of its content. A spec therefore goes on naming the hook that
//! knows its arguments, through an upgrade or a rollback.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use polydra_model::host::entry_names;
use sha2::{Digest, Sha256};

const PREFIX: &str = "polydra-hook-";

#[derive(Debug)]
pub struct Installed {
    pub path: PathBuf,
    /// Holds a shared lock, which tells other agents that the file is in use.
    _lock: File,
}

impl Installed {
    /// Writes the file in `dir` unless it is there already, and marks it as in use.
    pub fn new(dir: &Path, content: &[u8], extension: &str, mode: u32) -> Result<Self> {
        let digest: String =
            Sha256::digest(content).iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        let path = dir.join(format!("{PREFIX}{digest}")).with_extension(extension);
        let install = || {
            // The file is locked before it is read, so that another agent's sweep cannot remove it
            // afterwards.
            let current = File::open(&path).and_then(|file| file.lock_shared().map(|()| file));
            if fs::read(&path).is_ok_and(|stored| stored == content) {
                return Ok(current?);
            }
            let mut new = tempfile::NamedTempFile::new_in(dir)?;
            new.write_all(content)?;
            new.as_file().set_permissions(Permissions::from_mode(mode))?;
            // The file is closed first, since a program that is open for writing cannot be run.
            let new = new.into_temp_path();
            let lock = File::open(&new)?;
            lock.lock_shared()?;
            new.persist(&path)?;
            anyhow::Ok(lock)
        };
        let lock = install().with_context(|| format!("cannot install {}", path.display()))?;
        Ok(Self { path, _lock: lock })
    }
}

/// Removes the files that no agent holds and no spec in `cdi_dir` names.
pub fn remove_unused(dir: &Path, cdi_dir: &Path) {
    for name in entry_names(dir).iter().filter(|name| name.starts_with(PREFIX)) {
        let Ok(file) = File::open(dir.join(name)) else { continue };
        // A spec that cannot be read may name the file.
        let may_name_file = |spec: String| {
            fs::read_to_string(cdi_dir.join(spec)).ok().is_none_or(|text| text.contains(name))
        };
        let specs = || entry_names(cdi_dir).into_iter().filter(|spec| spec.ends_with(".json"));
        if file.try_lock().is_ok() && !specs().any(may_name_file) {
            drop(fs::remove_file(dir.join(name)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_stays_while_an_agent_holds_it_or_a_spec_names_it() {
        let (dir, specs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let install = |content: &str| Installed::new(dir.path(), content.as_bytes(), "", 0o755);
        let [held, named, unused] = ["held", "named", "unused"].map(|text| install(text).unwrap());
        fs::write(specs.path().join("spec.json"), named.path.to_str().unwrap()).unwrap();
        let paths = [&held, &named, &unused].map(|file| file.path.clone());
        drop((named, unused));

        remove_unused(dir.path(), specs.path());
        assert_eq!(paths.map(|path| path.exists()), [true, true, false]);
    }
}
