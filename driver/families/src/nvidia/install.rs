//! Finds the user-space driver that belongs to the loaded kernel module.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use polydra_model::{Host, HostError};

use super::procfs;

/// The GPU Operator's, GKE's, and the host's own, which Talos and Bottlerocket use too.
const ROOTS: &[&str] = &["/run/nvidia/driver", "/home/kubernetes/bin/nvidia", "/"];
const NVML: &str = "libnvidia-ml.so.";

/// Every path is the host's, resolved.
#[derive(Debug)]
pub struct Install {
    pub root: PathBuf,
    pub version: String,
    pub nvml: PathBuf,
}

impl Install {
    pub fn find(host: &Host, preferred_root: Option<&Path>) -> Result<Self, HostError> {
        // Starting NVML now would load the module, perhaps in the middle of its replacement.
        if !procfs::driver_is_loaded(host) {
            return Err(HostError::new("the nvidia kernel module is not loaded"));
        }
        let loaded = procfs::driver_version(host);
        let library = format!("{NVML}{}", loaded.as_deref().unwrap_or("1"));
        let roots: Vec<_> = preferred_root.into_iter().chain(ROOTS.iter().map(Path::new)).collect();
        let in_root = |root: &&Path| {
            let root = host.resolve(root).ok()?;
            let nvml = library_dirs()
                .find_map(|dir| host.resolve_under(&root, &dir.join(&library)).ok())?;
            let suffix = || Some(nvml.file_name()?.to_str()?.strip_prefix(NVML)?.to_owned());
            let version =
                loaded.clone().or_else(suffix).filter(|version| procfs::is_version(version))?;
            Some(Self { root, version, nvml })
        };
        roots.iter().find_map(in_root).ok_or_else(|| {
            let roots: Vec<_> = roots.iter().map(|root| root.display().to_string()).collect();
            HostError::new(format!(
                "{library} is under none of {}; install the libraries that match the kernel module, or set --nvidia-driver-root",
                roots.join(", ")
            ))
        })
    }

    /// The directory whose `dev` has this node. A driver container makes some in its own, while
    /// `nvidia-modprobe` on the host makes them in the host's.
    pub fn dev_root(&self, host: &Host, node: &str) -> &Path {
        if self.locate(host, Path::new("/dev").join(node)).is_some() {
            &self.root
        } else {
            Path::new("/")
        }
    }

    /// The host's name for a path in the driver's tree, if it exists.
    pub fn locate(&self, host: &Host, path: impl AsRef<Path>) -> Option<PathBuf> {
        host.resolve_under(&self.root, path.as_ref()).ok()
    }
}

pub fn multiarch_dir() -> PathBuf {
    format!("/usr/lib/{ARCH}-linux-gnu").into()
}

pub fn library_dirs() -> impl Iterator<Item = PathBuf> {
    let debian = [multiarch_dir(), format!("/lib/{ARCH}-linux-gnu").into()];
    let others = [
        "/usr/lib64",
        "/lib64",
        "/usr/local/glibc/usr/lib", // Talos
        "/usr/lib/nvidia/tesla",    // Bottlerocket
        "/usr/local/lib",
        "/usr/lib",
        "/",
    ];
    debian
        .into_iter()
        .flat_map(|dir| [dir.join("nvidia/current"), dir])
        .chain(others.map(PathBuf::from))
}
