//! The CSV files that list what a container needs. Each line is `TYPE, PATH`, where the path may be
//! a pattern. The files cover every board of a release, so a path that this board lacks is skipped.

use std::path::{Component, Path, PathBuf};

use polydra_model::{Host, HostError, bounded};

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

pub struct Lists {
    pub entries: Vec<(Entry, PathBuf)>,
    /// For each file that has lines which were skipped, what is wrong with the first.
    pub problems: Vec<String>,
}

pub fn read(host: &Host) -> Result<Lists, HostError> {
    let (mut entries, mut problems) = (Vec::new(), Vec::new());
    for path in FILES.iter().filter_map(|name| host.resolve(Path::new(DIR).join(name)).ok()) {
        let bytes = bounded::read(&host.path(&path), MOST_MIB)
            .map_err(|cause| HostError::new(format!("cannot read {}: {cause}", path.display())))?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let mut bad_lines = Vec::new();
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            match parse(line) {
                Some(entry) => entries.push(entry),
                None => bad_lines.push(number),
            }
            if entries.len() > MOST_ENTRIES {
                let path = path.display();
                return Err(HostError::new(format!("{path}: more than {MOST_ENTRIES} entries")));
            }
        }
        problems.extend(bad_lines.first().map(|number| {
            format!(
                "{}, line {number}: expected dev, lib, sym or dir, a comma and an absolute path \
                 below / without ..; lines skipped: {}",
                path.display(),
                bad_lines.len()
            )
        }));
    }
    if entries.is_empty() {
        let absent = || format!("{DIR} has none of {}", FILES.join(", "));
        return Err(HostError::new(problems.into_iter().next().unwrap_or_else(absent)));
    }
    Ok(Lists { entries, problems })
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
