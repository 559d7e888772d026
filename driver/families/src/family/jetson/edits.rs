//! Turns a board's lists into edits. Everything keeps its host path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use polydra_model::{
    DeviceNode, Edits, Host, HostError, Libraries, Library, LibraryOverride, OverrideRule,
    lenient_version,
};

use super::csv::Entry;
use crate::common::glob;
use crate::common::soname::soname;
use crate::family::cuda;

/// The first L4T release of each CUDA version, newest first. The driver's files do not state it.
const CUDA_VERSIONS: &[((u64, u64), &str)] =
    &[((38, 0), "13.0"), ((36, 4), "12.6"), ((36, 0), "12.2")];

pub fn of_lists(host: &Host, entries: &[(Entry, PathBuf)]) -> Result<Edits, HostError> {
    let mut paths = BTreeMap::new();
    for (entry, pattern) in entries {
        paths.extend(glob::expand(host, pattern)?.into_iter().map(|path| (path, *entry)));
    }
    let mut edits = Edits::default();
    edits.files.second_choices.insert(cuda::VULKAN_DIRS.0.into(), cuda::VULKAN_DIRS.1.into());
    let mut mounts = BTreeMap::new();
    for (path, entry) in paths {
        let Ok(real) = host.resolve(&path) else { continue };
        match (entry, link_target(host, &path)) {
            (Entry::Node, Some(target)) => drop(edits.files.links.insert(path, target)),
            (Entry::Node, None) => {
                let name = path.strip_prefix("/dev").ok().and_then(Path::to_str);
                edits.nodes.extend(name.and_then(|name| DeviceNode::on_host(host, name).ok()));
            }
            // The lists need not name what a link leads to, nor the links on the way there.
            (Entry::Symlink, Some(target)) if host.path(&real).is_file() => {
                let is_direct = path.with_file_name(&target) == real;
                edits.files.links.insert(path, if is_direct { target } else { real.clone() });
                mounts.insert(real.clone(), real);
            }
            (Entry::Symlink, Some(target)) => drop(edits.files.links.insert(path, target)),
            _ => drop(mounts.insert(path, real)),
        }
    }
    let mut libraries = BTreeMap::<PathBuf, BTreeMap<_, _>>::new();
    for (path, real) in mounts {
        match (path.parent(), library(host, &path, &real)) {
            (Some(dir), Some((name, library))) => {
                libraries.entry(dir.into()).or_default().insert(name, library);
            }
            _ => drop(edits.files.mounts.insert(path, real)),
        }
    }
    let in_dir = |(dir, files)| Libraries { dir, files, image_override: None };
    edits.libraries = libraries.into_iter().map(in_dir).collect();
    Ok(edits)
}

/// Lets an image's newer CUDA win over that of this L4T release.
pub fn allow_newer_cuda(edits: &mut Edits, model: &str, release: &str) {
    let has_cuda = |libraries: &&mut Libraries| {
        libraries.files.values().any(|library| library.names.contains("libcuda.so.1"))
    };
    // The hook takes the directories in order, so the last one with the name decides.
    if let Some(libraries) = edits.libraries.iter_mut().rfind(has_cuda) {
        libraries.image_override = compatibility(model, release);
    }
}

fn compatibility(model: &str, release: &str) -> Option<LibraryOverride> {
    let release = lenient_version(release);
    let covers = |(major, minor): (u64, u64)| release.major == major && release.minor >= minor;
    let (_, version) = CUDA_VERSIONS.iter().find(|(first, _)| covers(*first))?;
    let dir = if model == "orin" { "/usr/local/cuda/compat_orin" } else { cuda::COMPAT_DIR };
    Some(cuda::compatibility(dir, version, OverrideRule::NewerVersionIn("CUDA version".into())))
}

fn link_target(host: &Host, path: &Path) -> Option<PathBuf> {
    host.path(host.resolve(path.parent()?).ok()?).join(path.file_name()?).read_link().ok()
}

fn library(host: &Host, path: &Path, real: &Path) -> Option<(String, Library)> {
    let name = path.file_name()?.to_str().filter(|name| name.contains(".so"))?;
    let names = [soname(&host.path(real), name)?].into_iter().chain(cuda::alias(name)).collect();
    Some((name.into(), Library { host: real.into(), names, ..Library::default() }))
}
