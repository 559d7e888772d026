//! The mounts, symlinks and small files that a vendor's user space looks for.

use std::path::Path;

use anyhow::Result;
use polydra_model::{ChangedLine, Files, Host, NodeMask};

use crate::container::Container;
use crate::error::{PathError, unless_taken};
use crate::mounts::open_source;
use crate::rootfs::{Dir, Rootfs};

/// Creates one file, given its directory and its name.
type Create<'a> = &'a dyn Fn(Dir, &str) -> Result<(), PathError>;

/// Creates `files` in the container. This is safe to repeat. Whatever the pod itself mounts at one
/// of the paths stays as it is.
pub fn create(container: &Container, host: &Host, files: &Files) -> Result<()> {
    let rootfs = match container.enter() {
        Ok(rootfs) => rootfs,
        // A container works without the mounts under `/run`, so they are no reason to refuse a
        // sandboxed runtime.
        Err(error) if has_only_run_mounts(files) => {
            eprintln!("polydra-hook: left out what belongs under /run: {error:#}");
            return Ok(());
        }
        Err(error) => return Err(error),
    };
    let put = |path: &Path, create: Create| put(&rootfs, files, path, create);
    for (path, source) in &files.mounts {
        let source = open_source(host, source)?;
        put(path, &|dir, name| dir.mount(name, &source))?;
    }
    for (path, target) in &files.links {
        put(path, &|dir, name| dir.symlink(name, target))?;
    }
    let masks = files.node_masks.iter().map(|(path, mask)| (path, mask_text(container, mask)));
    for (path, text) in files.texts.iter().map(|(path, text)| (path, text.clone())).chain(masks) {
        put(path, &|dir, name| dir.write(name, text.as_bytes()))?;
    }
    // These lines stop a vendor's library from making device nodes. In a user namespace it cannot
    // anyway, and a covered `/proc` would keep the container from starting nested containers.
    for (path, line) in files.proc_lines.iter().filter(|_| !container.has_user_namespace()) {
        unless_taken(rootfs.cover_in_proc(path, |text| with_line_changed(text, line)))?;
    }
    for (path, source) in &files.run_mounts {
        // Any failure is only logged. A volume can refuse in many ways besides being read-only.
        let mount =
            open_source(host, source).and_then(|source| rootfs.mount_even_on_volume(path, &source));
        if let Err(error) = mount {
            eprintln!("polydra-hook: left out {}: {error:#}", path.display());
        }
    }
    Ok(())
}

fn has_only_run_mounts(files: &Files) -> bool {
    *files == Files { run_mounts: files.run_mounts.clone(), ..Files::default() }
}

/// Creates a file at its path or, if its directory is taken, at the second choice.
fn put(rootfs: &Rootfs, files: &Files, path: &Path, create: Create) -> Result<()> {
    let second = (files.second_choices.iter())
        .find_map(|(first, second)| Some(second.join(path.strip_prefix(first).ok()?)));
    // If the pod's volume already has the file, a second copy would compete with it.
    let second = second.as_deref().filter(|_| !rootfs.has(path));
    let second = second.map(|path| path.components().as_path());
    for path in [path].into_iter().chain(second) {
        if let Some((dir, name)) = unless_taken(rootfs.parent_dir(path))? {
            return unless_taken(create(dir, name)).map(drop).map_err(Into::into);
        }
    }
    Ok(())
}

/// Fills in the mask, which has bit N set if the container has the device node numbered N.
fn mask_text(container: &Container, mask: &NodeMask) -> String {
    let bit =
        |node: &Path| 1u64.checked_shl(node.to_str()?.strip_prefix(&mask.nodes)?.parse().ok()?);
    let bits = container.nodes().filter_map(bit).fold(0, |bits, bit| bits | bit);
    mask.text.replace(NodeMask::PLACEHOLDER, &format!("{bits:#x}"))
}

fn with_line_changed(text: &str, change: &ChangedLine) -> String {
    let lines = text.lines().map(|line| if line == change.from { &change.to } else { line });
    lines.flat_map(|line| [line, "\n"]).collect()
}
