//! The host of a `polydra capture`.

mod format;
mod ioctl;
mod links;
mod metadata;

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};

use crate::Tree;
use crate::tree::{STATE, UNUSED_MAJOR};
use format::{Capture, Entry, Files};

/// The captured flags that cannot point discovery at anything outside the host.
const SAFE_FLAGS: &[&str] = &["container-runtime", "discovery-timeout", "nvidia-driver-root"];
const NODE_INDEX: &str = "/sys/dev/char/";

/// Builds in `dir` the host of the capture in `file`. It leaves `dir` as it was if the capture is
/// refused.
pub fn build(file: &Path, dir: &Path) -> Result<Tree> {
    let cannot_replay = || format!("cannot replay {}", file.display());
    let capture = read(file).with_context(cannot_replay)?;
    rehearse(&capture).with_context(cannot_replay)?;
    restore(&capture, dir)
}

/// The file that lists, one to a line, the flags with which `polydra discover` ran on the host.
pub fn flags_file(tree: &Tree) -> PathBuf {
    tree.path(STATE).join("flags")
}

fn read(file: &Path) -> Result<Capture> {
    let mut capture = Capture::read(file)?;
    capture.files = renumber_nodes(localize(capture.files, &capture.architecture));
    for path in capture.files.keys() {
        format::check_path(path, &capture.files).with_context(|| format!("path {path:?}"))?;
    }
    Ok(capture)
}

/// Builds the host in a directory of its own, which finds every fault that a check could miss.
fn rehearse(capture: &Capture) -> Result<()> {
    let name =
        format!("polydra-replay-{}-{}", std::process::id(), UNIX_EPOCH.elapsed()?.as_nanos());
    let dir = std::env::temp_dir().join(name);
    DirBuilder::new()
        .mode(0o700)
        .create(&dir)
        .with_context(|| format!("cannot use {}", dir.display()))?;
    let built = restore(capture, &dir);
    fs::remove_dir_all(&dir)?;
    built.map(drop)
}

fn restore(capture: &Capture, dir: &Path) -> Result<Tree> {
    let tree = Tree::create(dir)?;
    // The captured host may lack even these.
    ["dev", "proc", "sys"].into_iter().try_for_each(|usual| tree.remove(usual))?;
    for (path, entry) in &capture.files {
        restore_entry(&tree, path, entry, &capture.files)
            .with_context(|| format!("path {path:?}"))?;
    }
    let from = |source: &str| {
        let answers = capture.answers.iter().filter(|(name, _)| name.starts_with(source));
        answers.cloned().collect::<Vec<_>>()
    };
    ioctl::replay(&tree, &from("ioctl"))?;
    let nvml = from("nvml");
    if !nvml.is_empty() {
        crate::nvidia::replay(&tree, &nvml)?;
    }
    let mut labels = capture.labels.clone();
    metadata::replay(&tree, &from("tpu-metadata"), &mut labels)?;
    write_flags(&tree, capture, &labels)?;
    Ok(tree)
}

/// Discovery looks for libraries in the directory of its own architecture.
fn localize(files: Files, architecture: &str) -> Files {
    let (theirs, ours) = (format!("/{architecture}-linux-gnu"), format!("/{ARCH}-linux-gnu"));
    let localize = |(path, mut entry): (String, Entry)| {
        if let Entry::Link { target } = &mut entry {
            *target = target.replace(&theirs, &ours);
        }
        (path.replace(&theirs, &ours), entry)
    };
    files.into_iter().map(localize).collect()
}

/// Moves every node to the unused major, in sysfs too. Its own number could be a disk's here.
fn renumber_nodes(mut files: Files) -> Files {
    let mut minors = BTreeMap::new();
    for entry in files.values_mut() {
        if let Entry::Node { major, minor } = entry {
            let next = minors.len() as u32;
            *minor = *minors.entry(format!("{NODE_INDEX}{major}:{minor}")).or_insert(next);
            *major = UNUSED_MAJOR;
        }
    }
    let reindex = |(path, entry)| match minors.get(&path) {
        Some(minor) => (format!("{NODE_INDEX}{UNUSED_MAJOR}:{minor}"), entry),
        None => (path, entry),
    };
    files.into_iter().map(reindex).collect()
}

fn restore_entry(tree: &Tree, path: &str, entry: &Entry, files: &Files) -> Result<()> {
    let fail = |errno: &Option<u8>| errno.map_or(Ok(()), |errno| tree.fail(path, errno));
    match entry {
        Entry::Dir { errno } => {
            fs::create_dir_all(tree.path(path))?;
            fail(errno)
        }
        Entry::File(file) if file.hangs => tree.hang(path),
        Entry::File(file) => {
            tree.write(path, metadata::disguise(file.content()?))?;
            fail(&file.errno)
        }
        Entry::Link { target } => tree.symlink(path, links::confine(path, target, files)?),
        Entry::Node { major, minor } => tree.device_node(path, (*major, *minor), None),
    }
}

fn write_flags(tree: &Tree, capture: &Capture, labels: &BTreeMap<String, String>) -> Result<()> {
    let root = tree.root().canonicalize()?;
    let mut flags = vec![format!("--host-root={}", root.display())];
    if let Some(config) = &capture.config {
        let path = format!("{STATE}/config.yaml");
        tree.write(&path, config)?;
        flags.push(format!("--config={}", root.join(path).display()));
    }
    flags.extend(labels.iter().map(|(key, value)| format!("--node-labels={key}={value}")));
    let safe = capture.flags.iter().filter(|(name, _)| SAFE_FLAGS.contains(&name.as_str()));
    flags.extend(safe.map(|(name, value)| format!("--{name}={value}")));
    flags.push("--tpu-metadata-address=none".into());
    for flag in &flags {
        ensure!(!flag.contains(char::is_control), "{flag:?} has a control character");
    }
    Ok(fs::write(flags_file(tree), flags.join("\n") + "\n")?)
}
