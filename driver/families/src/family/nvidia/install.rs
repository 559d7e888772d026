//! Finds the user-space driver that belongs to the loaded kernel module.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use polydra_model::host::join_under;
use polydra_model::ldcache::{self, Cache};
use polydra_model::{Host, HostError, bounded};

use super::procfs;

pub const GKE_ROOT: &str = "/home/kubernetes/bin/nvidia";
/// Where drivers are installed: by the GPU Operator, by GKE, in the host's own root (as on Talos
/// and Bottlerocket too), and by NixOS.
const ROOTS: &[&str] = &["/run/nvidia/driver", GKE_ROOT, "/", "/run/opengl-driver"];
const NVML: &str = "libnvidia-ml.so.";

/// One installation of the driver. Every path is the host's own, with symlinks resolved.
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
            let in_dir = |dir: PathBuf| locate(host, &root, &dir.join(&library));
            let nvml = (usual_dirs().find_map(in_dir))
                .or_else(|| cached_dirs(host, &root).into_iter().find_map(in_dir))?;
            let suffix = || Some(nvml.file_name()?.to_str()?.strip_prefix(NVML)?.to_owned());
            let version =
                loaded.clone().or_else(suffix).filter(|version| procfs::is_version(version))?;
            Some(Self { root, version, nvml })
        };
        roots.iter().find_map(in_root).ok_or_else(|| {
            let roots: Vec<_> = roots.iter().map(|root| root.display().to_string()).collect();
            HostError::new(format!(
                "{library} is under none of {}; install the libraries that match the kernel \
                 module, or set --nvidia-driver-root",
                roots.join(", ")
            ))
        })
    }

    /// The directory whose `dev` has this node. A driver container makes some in its own, while
    /// `nvidia-modprobe` on the host makes them in the host's.
    pub fn dev_root(&self, host: &Host, node: &str) -> &Path {
        let is_the_hosts = self.root.parent().is_none();
        if is_the_hosts || host.resolve_under(&self.root, &Path::new("/dev").join(node)).is_ok() {
            &self.root
        } else {
            Path::new("/")
        }
    }

    /// The host's name for a path in the driver's tree, if it exists.
    pub fn locate(&self, host: &Host, path: impl AsRef<Path>) -> Option<PathBuf> {
        locate(host, &self.root, path.as_ref())
    }

    /// The directories of the driver's tree that may hold its libraries, each once.
    pub fn library_dirs(&self, host: &Host) -> Vec<PathBuf> {
        let mut seen = BTreeSet::new();
        let is_new = |dir: &PathBuf| self.locate(host, dir).is_some_and(|real| seen.insert(real));
        usual_dirs().chain(cached_dirs(host, &self.root)).filter(is_new).collect()
    }
}

/// An absolute symlink starts at the root in a driver container, and at the host's `/` in a
/// directory of links such as NixOS's.
fn locate(host: &Host, root: &Path, path: &Path) -> Option<PathBuf> {
    let from_host = || host.resolve(join_under(root, path)).ok();
    host.resolve_under(root, path).ok().or_else(|| root.parent().and_then(|_| from_host()))
}

pub fn multiarch_dir() -> PathBuf {
    format!("/usr/lib/{ARCH}-linux-gnu").into()
}

fn usual_dirs() -> impl Iterator<Item = PathBuf> {
    let debian = [multiarch_dir(), format!("/lib/{ARCH}-linux-gnu").into()];
    let others = [
        "/usr/lib64",
        "/lib64",
        "/usr/local/glibc/usr/lib", // Talos
        "/usr/lib/nvidia/tesla",    // Bottlerocket
        "/usr/local/lib",
        "/usr/lib",
        "/lib",
        "/",
    ];
    debian
        .into_iter()
        .flat_map(|dir| [dir.join("nvidia/current"), dir])
        .chain(others.map(PathBuf::from))
}

/// The directories in which the linker cache of this root lists a library of the driver.
fn cached_dirs(host: &Host, root: &Path) -> Vec<PathBuf> {
    let file = host.resolve_under(root, Path::new(ldcache::PATH)).ok();
    let bytes =
        file.and_then(|file| bounded::read(&host.path_to_read(file), ldcache::MOST_MIB).ok());
    let cache = bytes.and_then(|bytes| Cache::parse(&bytes)).unwrap_or_default();
    let is_drivers = |path: &&Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.contains("nvidia") || name.starts_with("libnv") || name.starts_with("libcuda.")
    };
    let dirs = cache.paths().filter(is_drivers).filter_map(Path::parent);
    Vec::from_iter(BTreeSet::from_iter(dirs.map(Path::to_owned)))
}
