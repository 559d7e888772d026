//! Symlinks and small files that a vendor's user space looks for.

use std::path::Path;

use anyhow::{Context, Result};
use polydra_model::Files;

use crate::rootfs::{Dir, OnVolume, Rootfs};

/// Harmless to repeat. What a pod mounts in their place is the pod's own affair, and stays.
pub fn create(rootfs: &Rootfs, files: &Files) -> Result<()> {
    let put = |path: &Path, create: &dyn Fn(Dir, &str) -> Result<()>| {
        let name = path.file_name().and_then(|name| name.to_str());
        let (parent, name) =
            path.parent().zip(name).with_context(|| format!("{} names no file", path.display()))?;
        match rootfs.dir(parent).and_then(|dir| create(dir, name)) {
            Err(error) if error.is::<OnVolume>() => Ok(()),
            outcome => outcome,
        }
    };
    for (path, target) in &files.links {
        put(path, &|dir, name| dir.symlink(name, target))?;
    }
    files
        .texts
        .iter()
        .try_for_each(|(path, text)| put(path, &|dir, name| dir.write(name, text.as_bytes())))
}
