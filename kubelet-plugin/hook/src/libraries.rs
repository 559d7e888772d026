//! Mounts a driver's libraries, with the symlinks that they are loaded by.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use polydra_model::host::join_under;
use polydra_model::{Host, Libraries};

use crate::container::Container;
use crate::error::{PathError, Taken, unless_taken};
use crate::mounts::open_source;
use crate::rootfs::{Dir, Rootfs, SPARE_DIR};
use crate::{image_override, search_path};

/// Mounts the libraries and tells the image's loader of them. This is safe to repeat, which happens
/// when a container has two claims.
pub fn link(container: &Container, host: &Host, libraries: &Libraries) -> Result<()> {
    let rootfs = &container.enter()?;
    let (path, dir) = library_dir(rootfs, &libraries.dir)?;
    let mut found_in = BTreeMap::new();
    for (file, library) in &libraries.files {
        unless_on_volume(dir.mount(file, &open_source(host, &library.host)?))?;
        for name in &library.names {
            if !libraries.files.contains_key(name) {
                unless_on_volume(dir.symlink(name, Path::new(file)))?;
            }
            found_in.insert(name.clone(), path.as_path());
        }
        for link in &library.links {
            let parent = rootfs.parent_dir(link);
            unless_taken(parent.and_then(|(dir, name)| dir.symlink(name, &path.join(file))))?;
        }
    }

    let mut dirs = vec![path.as_path()];
    if let Some(image) = &libraries.image_override {
        let names = image_override::winners(rootfs, image)?;
        if !names.is_empty() {
            dirs.insert(0, &image.dir);
        }
        found_in.extend(names.into_iter().map(|name| (name, image.dir.as_path())));
    }
    let is_in_library_path = |(name, value): (&str, &str)| {
        name == "LD_LIBRARY_PATH" && value.split(':').any(|dir| Path::new(dir) == path)
    };
    ensure!(
        search_path::add(rootfs, &dirs, &found_in)? || container.env().any(is_in_library_path),
        "volumes cover both /etc and the loader's own directories, so it could not find the \
         driver's libraries; add {} to LD_LIBRARY_PATH",
        path.display()
    );
    Ok(())
}

/// Accepts a path that is already a mount point. Either the pod chose to mount a file there, or an
/// earlier call of the hook did.
fn unless_on_volume(outcome: Result<(), PathError>) -> Result<(), PathError> {
    match outcome {
        Err(error) if matches!(error.taken(), Some(Taken::Volume(_))) => Ok(()),
        outcome => outcome,
    }
}

/// Opens the directory for the libraries, and returns it with its path. A container cannot use its
/// device without them, so if `wanted` is taken they go under [`SPARE_DIR`].
fn library_dir(rootfs: &Rootfs, wanted: &Path) -> Result<(PathBuf, Dir)> {
    if let Some(dir) = unless_taken(rootfs.dir(wanted))? {
        return Ok((wanted.into(), dir));
    }
    let spare = join_under(Path::new(SPARE_DIR), wanted);
    let dir = rootfs.dir(&spare).context("there is no place for the driver's libraries")?;
    Ok((spare, dir))
}
