//! Lines of `TYPE, PATH`, where the path may be a pattern. They cover every board of a release, so
//! what a board lacks is skipped.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use polydra_model::{DeviceNode, Edits, Host, HostError, Libraries, Mount, bounded};

use crate::common::glob;
use crate::common::soname::soname;

const DIR: &str = "/etc/nvidia-container-runtime/host-files-for-container.d";
const FILES: [&str; 3] = ["devices.csv", "drivers.csv", "l4t.csv"];
const MOST_MIB: usize = 4;
const MOST_ENTRIES: usize = 16_384;
const PATH_MAX: usize = 4096;

#[derive(Clone, Copy)]
pub enum Entry {
    Node,
    Library,
    Symlink,
    Directory,
}

pub fn read(host: &Host) -> Result<Vec<(Entry, PathBuf)>, HostError> {
    let mut entries = Vec::new();
    for path in FILES.iter().filter_map(|name| host.resolve(Path::new(DIR).join(name)).ok()) {
        let bytes = bounded::read(&host.path(&path), MOST_MIB)
            .map_err(|cause| HostError::new(format!("cannot read {}: {cause}", path.display())))?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            entries.push(parse(line).ok_or_else(|| {
                HostError::new(format!("{}, line {number}: expected dev, lib, sym or dir, a comma and an absolute path below / without ..", path.display()))
            })?);
            if entries.len() > MOST_ENTRIES {
                let path = path.display();
                return Err(HostError::new(format!("{path}: more than {MOST_ENTRIES} entries")));
            }
        }
    }
    if entries.is_empty() {
        return Err(HostError::new(format!("{DIR} has none of {}", FILES.join(", "))));
    }
    Ok(entries)
}

fn parse(line: &str) -> Option<(Entry, PathBuf)> {
    let (kind, path) = line.split_once(',')?;
    let entry = match kind.trim() {
        "dev" => Entry::Node,
        "lib" => Entry::Library,
        "sym" => Entry::Symlink,
        "dir" => Entry::Directory,
        _ => return None,
    };
    let is_name = path.len() < PATH_MAX && !path.contains('\0');
    let path = Path::new(path.trim());
    let is_plain =
        path.parent().is_some() && path.components().all(|part| part != Component::ParentDir);
    (is_name && is_plain && path.is_absolute()).then(|| (entry, path.into()))
}

/// Everything keeps its host path.
pub fn edits(host: &Host, entries: &[(Entry, PathBuf)]) -> Result<Edits, HostError> {
    let mut paths = BTreeMap::new();
    for (entry, pattern) in entries {
        paths.extend(glob::expand(host, pattern)?.into_iter().map(|path| (path, *entry)));
    }
    let mut edits = Edits::default();
    let mut libraries = BTreeMap::<&Path, BTreeMap<_, _>>::new();
    for (path, entry) in &paths {
        let (Some(dir), Some(name), Ok(host_path)) =
            (path.parent(), path.file_name().and_then(|name| name.to_str()), host.resolve(path))
        else {
            continue;
        };
        match (entry, host.resolve(dir).and_then(|dir| host.path(dir).join(name).read_link())) {
            (Entry::Node | Entry::Symlink, Ok(target)) => {
                drop(edits.files.links.insert(path.clone(), target))
            }
            (Entry::Node, Err(_)) => {
                let name = path.strip_prefix("/dev").ok().and_then(Path::to_str);
                edits.nodes.extend(name.and_then(|name| DeviceNode::on_host(host, name).ok()));
            }
            _ => {
                if let Some(soname) =
                    name.contains(".so").then(|| soname(&host.path(&host_path), name)).flatten()
                {
                    // A name that the files list as well is theirs to make.
                    let file = if paths.contains_key(&dir.join(&soname)) { &soname } else { name };
                    libraries.entry(dir).or_default().insert(soname.clone(), file.to_owned());
                }
                edits.mounts.push(Mount {
                    container_path: path.clone(),
                    host_path,
                    writable: false,
                });
            }
        }
    }
    edits.libraries = libraries
        .into_iter()
        .map(|(dir, names)| Libraries { dir: dir.into(), names, image_override: None })
        .collect();
    Ok(edits)
}
