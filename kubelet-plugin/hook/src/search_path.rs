//! Tells the image's dynamic loader, glibc's or musl's, where the libraries are.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::ARCH;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use polydra_model::ldcache::{self, Cache};

use crate::error::unless_taken;
use crate::rootfs::Rootfs;

const MAX_LIBRARIES: usize = 65_536;
const GLIBC_CONF: &str = "/etc/ld.so.conf.d/00-polydra.conf";
const MAX_CONF_MIB: usize = 1;
/// Where musl looks if it has no path file. A file replaces this list, so it must repeat it.
const MUSL_DEFAULT: &str = "/lib:/usr/local/lib:/usr/lib";

/// Adds the libraries to the loader's search path, and returns whether the loader will find them.
///
/// `dirs` are in order of preference. `found_in` gives the directory of each library's name.
pub fn add(rootfs: &Rootfs, dirs: &[&Path], found_in: &BTreeMap<String, &Path>) -> Result<bool> {
    let added = Vec::from_iter(dirs.iter().map(|dir| dir.display().to_string()));
    let mut is_found = add_to_cache(rootfs, found_in)?;
    if !is_found {
        // Debian's loader searches the first of these, and the other distributions' the second.
        let multiarch = format!("/usr/lib/{ARCH}-linux-gnu");
        let in_multiarch = link_into(rootfs, &multiarch, found_in)?;
        let in_lib64 = link_into(rootfs, "/usr/lib64", found_in)?;
        is_found = in_multiarch || (in_lib64 && !rootfs.has(Path::new(&multiarch)));
    }
    // This file makes a later `ldconfig` in the container come to the same result.
    let earlier = read_text(rootfs, GLIBC_CONF)?;
    write_list(rootfs, GLIBC_CONF, added.iter().map(String::as_str).chain(earlier.lines()))?;

    if rootfs.has(Path::new(&format!("/lib/ld-musl-{ARCH}.so.1"))) {
        let path = format!("/etc/ld-musl-{ARCH}.path");
        let earlier = read_text(rootfs, &path)?;
        let earlier = if earlier.is_empty() { MUSL_DEFAULT } else { &earlier };
        // The new directories come last, because an image that has both loaders keeps glibc's
        // libraries in them too.
        let all = earlier.split([':', '\n']).chain(added.iter().map(String::as_str));
        if !write_list(rootfs, &path, all)? {
            is_found |= link_into(rootfs, "/usr/local/lib", found_in)?;
        }
    }
    Ok(is_found)
}

/// Returns whether the cache could be written.
fn add_to_cache(rootfs: &Rootfs, found_in: &BTreeMap<String, &Path>) -> Result<bool> {
    let file = rootfs.read(ldcache::PATH, ldcache::MOST_MIB)?;
    let mut cache = Cache::parse(&file).unwrap_or_default();
    ensure!(
        cache.count() <= MAX_LIBRARIES,
        "the image's {} has more than {MAX_LIBRARIES} entries",
        ldcache::PATH
    );
    found_in.iter().for_each(|(name, dir)| cache.set(name, dir));
    write(rootfs, ldcache::PATH, &cache.to_bytes().context("the linker cache is too large")?)
}

/// Links the libraries into a directory that the loader searches by default, for a container whose
/// `/etc` is a volume. Returns whether that directory could be changed.
fn link_into(rootfs: &Rootfs, path: &str, found_in: &BTreeMap<String, &Path>) -> Result<bool> {
    let Some(dir) = unless_taken(rootfs.dir(Path::new(path)))? else { return Ok(false) };
    for (name, found) in found_in {
        // In the image, `path` may be a symlink to the libraries' directory itself.
        if !rootfs.dir(found).is_ok_and(|found| found.is_same_as(&dir)) {
            unless_taken(dir.symlink(name, &found.join(name)))?;
        }
    }
    Ok(true)
}

fn read_text(rootfs: &Rootfs, path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&rootfs.read(path, MAX_CONF_MIB)?).into_owned())
}

/// Writes one directory on each line, without repeats. Returns whether the file could be written.
fn write_list<'a>(
    rootfs: &Rootfs,
    path: &str,
    dirs: impl Iterator<Item = &'a str>,
) -> Result<bool> {
    let mut seen = BTreeSet::from([""]);
    let text: String = dirs.filter(|dir| seen.insert(dir)).flat_map(|dir| [dir, "\n"]).collect();
    write(rootfs, path, text.as_bytes())
}

/// Returns `false` if the path is taken.
fn write(rootfs: &Rootfs, path: &str, content: &[u8]) -> Result<bool> {
    let parent = rootfs.parent_dir(Path::new(path));
    Ok(unless_taken(parent.and_then(|(dir, name)| dir.write(name, content)))?.is_some())
}
