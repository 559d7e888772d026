//! Builds the container's root file system, on mounts that only its own namespace has.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use polydra_model::host::join_under;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use super::plan::{Bind, Plan};
use crate::verify::device_node::Node;

/// The name of the root's directory in the bundle.
pub const NAME: &str = "rootfs";
/// Where the container has this program.
pub const PROGRAM: &str = "/usr/bin/polydra";
/// The type and the mount point of each file system that a runtime gives every container.
pub const FILE_SYSTEMS: [(&str, &str); 3] =
    [("proc", "/proc"), ("tmpfs", "/dev"), ("tmpfs", "/dev/shm")];

/// The parts of the C library that vendors' libraries expect of any image.
const COMPANIONS: &[&str] =
    &["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"];

/// The plan's device nodes, and those that every container has.
pub fn nodes(plan: &Plan) -> impl Iterator<Item = Node> {
    let standard = [("null", 3), ("zero", 5), ("full", 7), ("random", 8), ("urandom", 9)];
    let node =
        |(name, minor)| Node { path: Path::new("/dev").join(name), number: makedev(1, minor) };
    standard.into_iter().map(node).chain(plan.inspection.nodes.iter().cloned())
}

/// Fills the directory `root`. Returns the directories of the image's own libraries.
pub fn build(root: &Path, plan: &Plan) -> Result<BTreeSet<PathBuf>> {
    rustix::process::umask(Mode::empty());
    for (kind, path) in [("tmpfs", "/")].into_iter().chain(FILE_SYSTEMS) {
        let point = join_under(root, Path::new(path));
        fs::create_dir_all(&point)?;
        mount(kind, &point, kind, MountFlags::NOSUID, None)
            .with_context(|| format!("cannot mount {kind} at the container's {path}"))?;
    }
    for dir in ["etc", "run", "tmp"] {
        fs::create_dir(root.join(dir))?;
    }
    let libraries = loaded_libraries();
    for library in &libraries {
        fs::copy(library, make_room_for(root, library)?)
            .with_context(|| format!("cannot copy {}", library.display()))?;
    }
    for Node { path, number } in nodes(plan) {
        let point = make_room_for(root, &path)?;
        drop(fs::remove_file(&point));
        mknodat(CWD, point, FileType::CharacterDevice, Mode::from(0o666), number)
            .with_context(|| format!("cannot make the container's {}", path.display()))?;
    }
    let program = Bind::read_only(std::env::current_exe()?, PROGRAM);
    let mut binds: Vec<_> = plan.binds.iter().chain([&program]).collect();
    // A directory must not cover what is mounted below it.
    binds.sort_by_key(|bind| bind.destination.components().count());
    for bind in binds {
        let (source, destination) = (bind.source.display(), bind.destination.display());
        mount_into(root, bind)
            .with_context(|| format!("cannot mount {source} at {destination}"))?;
    }
    Ok(libraries.iter().filter_map(|library| Some(library.parent()?.to_owned())).collect())
}

/// Makes the directory for a path of the container, and returns where that path is before the
/// pivot.
fn make_room_for(root: &Path, path: &Path) -> Result<PathBuf> {
    let point = join_under(root, path);
    fs::create_dir_all(point.parent().unwrap_or(root))
        .with_context(|| format!("cannot make the directory of {}", path.display()))?;
    Ok(point)
}

fn mount_into(root: &Path, bind: &Bind) -> Result<()> {
    let point = make_room_for(root, &bind.destination)?;
    if bind.source.metadata()?.is_dir() {
        fs::create_dir_all(&point)?;
    } else if !point.exists() {
        File::create(&point)?;
    }
    mount_bind(&bind.source, &point)?;
    let limit = if bind.writable { MountFlags::NOEXEC } else { MountFlags::RDONLY };
    Ok(mount_remount(
        &point,
        MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV | limit,
        "",
    )?)
}

/// The loader and the libraries that this program runs with, by the paths at which they were found.
fn loaded_libraries() -> BTreeSet<PathBuf> {
    unsafe extern "C" fn add_path(
        object: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a live object with a C string for a name, and our own pointer.
        unsafe {
            let name = OsStr::from_bytes(CStr::from_ptr((*object).dlpi_name).to_bytes());
            (*paths.cast::<BTreeSet<PathBuf>>()).insert(name.into());
        }
        0
    }
    let mut libraries = BTreeSet::<PathBuf>::new();
    // SAFETY: the set outlives the call, and is of the type that `add_path` takes it for.
    unsafe { libc::dl_iterate_phdr(Some(add_path), (&raw mut libraries).cast()) };
    if let Some(libc) = libraries.iter().find(|path| path.ends_with("libc.so.6")).cloned() {
        libraries.extend(COMPANIONS.iter().map(|name| libc.with_file_name(name)));
    }
    libraries.retain(|path| path.is_absolute() && path.is_file());
    libraries
}
