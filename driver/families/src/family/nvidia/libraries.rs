//! The driver's libraries. They are recognized by their version suffix, because the list of names
//! changes with every driver branch.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use polydra_model::host::entry_names;
use polydra_model::{Host, HostError, Libraries, Library};

use super::install::{Install, multiarch_dir};
use crate::common::soname::soname;
use crate::family::cuda;

/// How the names start of the libraries that have versions of their own.
const OWN_VERSIONS: &[&str] = &["libnvidia-nvvm70.so.", "libnvidia-api.so.", "libnvidia-egl-"];

/// Libraries that are plugins, each with the path below the image's library directory at which
/// their loader opens them.
const PLUGINS: &[(&str, &str)] = &[
    ("libnvidia-allocator.so", "gbm/nvidia-drm_gbm.so"),
    ("libvdpau_nvidia.so", "vdpau/libvdpau_nvidia.so.1"),
];

/// Each name of each library, with its file as this process sees it. A daemon that the supervisor
/// runs needs these links, because the host's library directory also has the host's glibc, which
/// does not suit our loader.
pub fn links(host: &Host, install: &Install) -> Result<BTreeMap<String, PathBuf>, HostError> {
    let mut links = BTreeMap::new();
    for (file, library) in find(host, install, &install.library_dirs(host))?.files {
        let names = library.names.into_iter().chain([file]);
        links.extend(names.map(|name| (name, host.path(&library.host))));
    }
    Ok(links)
}

/// `dirs` are the driver's [library directories](Install::library_dirs).
pub fn find(host: &Host, install: &Install, dirs: &[PathBuf]) -> Result<Libraries, HostError> {
    let suffix = format!(".so.{}", install.version);
    let mut found = Libraries { dir: multiarch_dir(), ..Libraries::default() };
    for dir in dirs.iter().flat_map(|dir| [dir.clone(), dir.join("vdpau")]) {
        let Some(host_dir) = install.locate(host, &dir) else { continue };
        let is_drivers = |name: &&String| {
            let has_own_version = OWN_VERSIONS.iter().any(|start| name.starts_with(start));
            name.ends_with(&suffix) || (has_own_version && name.contains(".so."))
        };
        for name in entry_names(&host.path(host_dir)).iter().filter(is_drivers) {
            add(&mut found, host, install, &dir, name);
        }
    }
    for (file, library) in &mut found.files {
        library.names.extend(cuda::alias(file));
        let plugins = PLUGINS.iter().filter(|(stem, _)| file.starts_with(stem));
        for (_, path) in plugins {
            library.links.extend([multiarch_dir().join(path), Path::new("/usr/lib64").join(path)]);
        }
    }
    if !found.files.values().any(|library| library.names.contains("libcuda.so.1")) {
        return Err(HostError::new(format!(
            "there is no usable libcuda{suffix} under the driver root {}",
            install.root.display()
        )));
    }
    Ok(found)
}

/// Adds one library under the name that its file really has, unless an earlier file has its soname.
fn add(found: &mut Libraries, host: &Host, install: &Install, dir: &Path, name: &str) {
    let Some(file) = install.locate(host, dir.join(name)) else { return };
    // A versioned library keeps its soname, so only one that cannot be read yet, such as one that
    // is still being copied, is worth watching for a change.
    let read_again = || soname(&host.path_to_read(&file), name);
    let Some(soname) = soname(&host.path(&file), name).or_else(read_again) else { return };
    if found.files.values().any(|library| library.names.contains(&soname)) {
        return;
    }
    let stem = name.split_once(".so.").map(|(stem, _)| format!("{stem}.so"));
    let bare = stem.filter(|bare| install.locate(host, dir.join(bare)).as_ref() == Some(&file));
    let real_name = file.file_name().and_then(|real| real.to_str());
    let name = real_name.filter(|real| real.starts_with(name)).unwrap_or(name).to_owned();
    let names = bare.into_iter().chain([soname]).collect();
    found.files.entry(name).or_insert(Library { host: file, names, links: BTreeSet::new() });
}
