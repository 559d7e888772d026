//! NVIDIA's real user-space driver on a simulated host, from Debian's unpacked packages. Only NVML
//! stays the stand-in, since the real one needs the kernel module.

use std::env::{self, consts::ARCH};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::VERSION;
use crate::Tree;

/// Names the directory into which `hack/test` has unpacked the packages.
const PACKAGES: &str = "POLYDRA_NVIDIA_DRIVER";

/// How a distribution lays the driver's files out.
#[derive(Clone, Copy, Debug)]
pub enum Packaging {
    /// Most files are in directories of their own, and alternatives link to them.
    Debian,
    /// As from RPMs: every library is in `/usr/lib64`, and Vulkan's file names one by its path.
    Flat,
}

/// The directory of the unpacked packages. If they have not been fetched, it prints that and
/// returns `None`.
pub fn packages() -> Option<PathBuf> {
    let dir = env::var_os(PACKAGES).map(PathBuf::from);
    if dir.is_none() {
        crate::skipped(&format!(
            "{PACKAGES} does not name NVIDIA's unpacked driver; hack/test fetches it"
        ));
    }
    dir
}

/// Replaces the stand-ins of a host in the usual layout.
pub fn install(tree: &Tree, packages: &Path, packaging: Packaging) -> Result<()> {
    let multiarch = format!("usr/lib/{ARCH}-linux-gnu");
    let nvml = format!("libnvidia-ml.so.{VERSION}");
    let stand_in =
        fs::read(tree.path(&multiarch).join(&nvml)).context("it has no stand-in NVML")?;
    for stand_ins in [&multiarch, "usr/bin/nvidia-smi", "lib/firmware"] {
        tree.remove(stand_ins)?;
    }
    let mut files = Vec::new();
    for dir in ["etc", "usr"] {
        list(packages, Path::new(dir), &mut files)?;
    }
    // NVML comes last, since discovery takes it for the sign of a whole driver.
    files.sort_by_key(|file| file.ends_with(&nvml));
    for file in files {
        let (from, name) = (packages.join(&file), file.to_string_lossy());
        let place = match packaging {
            Packaging::Debian => name.replace("usr/lib/firmware", "lib/firmware"),
            Packaging::Flat => flat_place(&name, &multiarch),
        };
        if file.ends_with(&nvml) {
            tree.executable(place, &stand_in)?;
        } else if let Ok(target) = from.read_link() {
            tree.symlink(place, target)?;
        } else if place.ends_with(&format!("nvidia_icd.{ARCH}.json")) {
            tree.write(place, fs::read_to_string(from)?.replace("libGLX", "/usr/lib64/libGLX"))?;
        } else {
            let to = tree.path(place);
            fs::create_dir_all(to.parent().unwrap_or(&to))?;
            // The driver has most of a gigabyte.
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
    }
    match packaging {
        Packaging::Debian => add_alternatives(tree, &multiarch),
        Packaging::Flat => Ok(()),
    }
}

fn list(packages: &Path, dir: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in packages.join(dir).read_dir().with_context(|| format!("no {}", dir.display()))? {
        let entry = entry?;
        let path = dir.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            list(packages, &path, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}

fn flat_place(debian: &str, multiarch: &str) -> String {
    let current = format!("{multiarch}/nvidia/current/");
    let moves = [
        (format!("{current}nvoptix.bin"), "usr/share/nvidia/nvoptix.bin".into()),
        (format!("{current}libvdpau"), "usr/lib64/vdpau/libvdpau".into()),
        (current, "usr/lib64/".into()),
        (multiarch.into(), "usr/lib64".into()),
        ("usr/lib/nvidia/current/libglx".into(), "usr/lib64/xorg/modules/extensions/libglx".into()),
        ("usr/lib/nvidia/current/nvidia_".into(), "usr/lib64/xorg/modules/drivers/nvidia_".into()),
        ("usr/lib/nvidia/current".into(), "usr/bin".into()),
        ("usr/lib/firmware".into(), "lib/firmware".into()),
        ("etc/nvidia/current".into(), "usr/share/X11/xorg.conf.d".into()),
        (
            "usr/share/vulkan/icd.d/nvidia_icd".into(),
            format!("usr/share/vulkan/icd.d/nvidia_icd.{ARCH}"),
        ),
    ];
    let moved = |(from, to): &(String, String)| Some(format!("{to}{}", debian.strip_prefix(from)?));
    moves.iter().find_map(moved).unwrap_or_else(|| debian.into())
}

/// The links that Debian's `update-alternatives` makes when the packages are installed.
fn add_alternatives(tree: &Tree, multiarch: &str) -> Result<()> {
    let current = format!("{multiarch}/nvidia/current");
    let is_link = |name: &String| name.starts_with("lib") && !name.ends_with(VERSION);
    let libraries = tree.names(&current).into_iter().filter(is_link);
    let mut links = Vec::from_iter(libraries.map(|name| (multiarch, current.as_str(), name)));
    links.extend([
        ("usr/bin", "usr/lib/nvidia/current", "nvidia-smi".into()),
        ("usr/share/X11/xorg.conf.d", "etc/nvidia/current", "nvidia-drm-outputclass.conf".into()),
    ]);
    links.iter().try_for_each(|(dir, real_dir, name)| {
        let alternative = format!("/etc/alternatives/nvidia--{name}");
        tree.symlink(&alternative, format!("/{real_dir}/{name}"))?;
        tree.symlink(format!("{dir}/{name}"), alternative)
    })
}
