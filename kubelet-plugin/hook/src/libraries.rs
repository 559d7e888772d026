//! Soname links and the linker cache.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use polydra_model::{Libraries, LibraryOverride};

use crate::ldcache::Cache;
use crate::rootfs::Rootfs;

const CACHE: &str = "/etc/ld.so.cache";
const MOST_CACHE_MIB: usize = 16;
const MOST_LIBRARIES: usize = 65_536;
const MOST_CONF_MIB: usize = 1;

/// Harmless to repeat, as happens when a container has two claims.
pub fn link(rootfs: &Rootfs, libraries: &Libraries) -> Result<()> {
    let dir = rootfs.dir(&libraries.dir)?;
    let mut cache = Cache::parse(&rootfs.read(CACHE, MOST_CACHE_MIB)?).unwrap_or_default();
    ensure!(
        cache.len() <= MOST_LIBRARIES,
        "the image's {CACHE} has more than {MOST_LIBRARIES} entries"
    );
    for (name, file) in &libraries.names {
        if name != file {
            dir.symlink(name, Path::new(file))?;
        }
        cache.set(name, &libraries.dir);
    }

    let mut search_path = format!("{}\n", libraries.dir.display());
    if let Some(image) = &libraries.image_override {
        let names = newer_in_image(rootfs, image)?;
        names.iter().for_each(|name| cache.set(name, &image.dir));
        if !names.is_empty() {
            search_path = format!("{}\n{search_path}", image.dir.display());
        }
    }
    // So that a later `ldconfig` in the container comes to the same result. Earlier calls may have
    // added other directories.
    let earlier = rootfs.read("/etc/ld.so.conf.d/00-polydra.conf", MOST_CONF_MIB)?;
    for line in String::from_utf8_lossy(&earlier).lines().collect::<BTreeSet<_>>() {
        if !search_path.lines().take(2).any(|own| own == line) {
            search_path += &format!("{line}\n");
        }
    }
    rootfs.dir(Path::new("/etc/ld.so.conf.d"))?.write("00-polydra.conf", search_path.as_bytes())?;
    rootfs.dir(Path::new("/etc"))?.write("ld.so.cache", &cache.to_bytes()?)
}

/// Judged by file name alone: the image's libraries are never parsed.
fn newer_in_image(rootfs: &Rootfs, image: &LibraryOverride) -> Result<BTreeSet<String>> {
    let names = rootfs.file_names(&image.dir)?;
    let major =
        |name: &String| name.strip_prefix(&image.prefix)?.split_once('.')?.0.parse::<u64>().ok();
    let is_newer = names.iter().filter_map(major).any(|major| major > image.host_major);
    Ok(names
        .into_iter()
        .filter(|name| is_newer && name.starts_with("lib") && name.contains(".so"))
        .collect())
}
