//! Decides whether an image's own copy of a driver's libraries wins over the host's.

use anyhow::Result;
use polydra_model::{LibraryOverride, OverrideRule, lenient_version};
use serde_json::Value;

use crate::elf_note;
use crate::rootfs::Rootfs;

/// Returns the names of the image's libraries that win. Either all of them do, or none.
pub fn winners(rootfs: &Rootfs, image: &LibraryOverride) -> Result<Vec<String>> {
    let mut names = rootfs.file_names(&image.dir)?;
    let is_versioned = |name: &&String| {
        name.strip_prefix(&image.prefix).is_some_and(|version| version.contains('.'))
    };
    // With several versions side by side, the names do not tell which one the links lead to.
    let wins = match Vec::from_iter(names.iter().filter(is_versioned))[..] {
        [name] => suits_host(rootfs, image, name),
        _ => false,
    };
    names.retain(|name| wins && name.starts_with("lib") && name.contains(".so"));
    Ok(names)
}

/// Whether the image's library works with the host's kernel driver, and is newer than the host's.
///
/// A library that cannot be read loses, because the host's library is always a safe choice.
fn suits_host(rootfs: &Rootfs, image: &LibraryOverride, name: &str) -> bool {
    let note = rootfs.file(&image.dir.join(name)).map(|file| elf_note::json(file, &image.note));
    let Some(Ok(note)) = note else { return false };
    let host = lenient_version(&image.host_version);
    let version = lenient_version(name.trim_start_matches(&image.prefix));
    match (&image.rule, note) {
        (OverrideRule::ListsHostIn(_), None) => version.major > host.major,
        (OverrideRule::ListsHostIn(field), Some(note)) => {
            let suited = note.get(field).and_then(Value::as_array);
            version > host && suited.is_some_and(|majors| majors.contains(&host.major.into()))
        }
        (OverrideRule::NewerVersionIn(_), None) => false,
        (OverrideRule::NewerVersionIn(field), Some(note)) => note
            .get(field)
            .and_then(Value::as_str)
            .is_some_and(|stated| lenient_version(stated) > host),
    }
}
