//! What CUDA and the graphics APIs need in a container.

mod graphics;
pub mod nodes;

use std::path::{Path, PathBuf};

use polydra_model::host::{entry_names, fact};
use polydra_model::pci::{self, Address};
use polydra_model::{
    Device, DeviceNode, Edits, Files, Host, HostError, Libraries, Memo, OverrideRule,
};

use super::install::{GKE_ROOT, Install};
use super::nvml::MigIds;
use super::{libraries, mig, models};
use crate::common::bus;
use crate::family::cuda;
pub use nodes::missing as missing_node;

const PROGRAMS: &[&str] = &[
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
    "nvidia-xconfig",
];
const PROGRAM_DIRS: &[&str] = &[
    "/usr/bin",
    "/bin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/lib/nvidia/current",       // Debian
    "/usr/libexec/nvidia/tesla/bin", // Bottlerocket
];
const SOCKETS: &[&str] = &["nvidia-persistenced/socket", "nvidia-fabricmanager/socket"];

/// The driver's files and libraries, by the driver's root and version and where the kernel looks
/// for firmware. Finding them takes hundreds of system calls.
pub type DriverFiles = Memo<(PathBuf, String, FirmwareSearch), (Files, Libraries)>;

#[derive(Clone, PartialEq)]
pub struct FirmwareSearch {
    custom: Option<String>,
    kernel: String,
}

pub fn for_gpu(
    host: &Host,
    install: &Install,
    address: Address,
    minor: u32,
    instance: Option<MigIds>,
) -> Result<Edits, HostError> {
    let name = format!("nvidia{minor}");
    let mut nodes = vec![DeviceNode::find(host, install.dev_root(host, &name), &name)?];
    // A MIG instance gets no DRM nodes, because they open the whole GPU.
    if let Some(ids) = instance {
        nodes.extend(mig::capability_nodes(host, minor, ids)?);
        return Ok(Edits { nodes, ..Edits::default() });
    }
    let drm = pci::function(host, address).map(|function| function.drm_nodes()).unwrap_or_default();
    nodes.extend(
        drm.iter().filter_map(|name| DeviceNode::on_host(host, &format!("dri/{name}")).ok()),
    );
    let mut edits = Edits { nodes, ..Edits::default() };
    bus::link_by_path(&mut edits, address);
    Ok(edits)
}

/// Files land in the same places whatever the host's layout, so one image works on every node.
pub fn for_driver(
    host: &Host,
    install: &Install,
    known: &DriverFiles,
    devices: &[&Device],
) -> Result<Edits, HostError> {
    let nodes = nodes::shared(host, install)?;
    let search = FirmwareSearch {
        custom: fact(&host.path("/sys/module/firmware_class/parameters/path")),
        kernel: fact(&host.path("/proc/sys/kernel/osrelease")).unwrap_or_default(),
    };
    let key = (install.root.clone(), install.version.clone(), search.clone());
    let (mut files, mut libraries) =
        known.get(host, key, |host| driver_files(host, install, search))?;
    files.run_mounts.extend(SOCKETS.iter().filter_map(|name| {
        let in_dir = |dir: &&str| install.locate(host, Path::new(dir).join(name));
        Some((Path::new("/run").join(name), ["/run", "/var/run"].iter().find_map(in_dir)?))
    }));
    if devices.iter().all(|device| models::is_forward_compatible(&device.product)) {
        let rule = OverrideRule::ListsHostIn("driver".into());
        libraries.image_override =
            Some(cuda::compatibility(cuda::COMPAT_DIR, &install.version, rule));
    }
    Ok(Edits { nodes, files, libraries: vec![libraries], ..Edits::default() })
}

fn driver_files(
    host: &Host,
    install: &Install,
    search: FirmwareSearch,
) -> Result<(Files, Libraries), HostError> {
    let dirs = install.library_dirs(host);
    let mut libraries = libraries::find(host, install, &dirs)?;
    let mut files = graphics::files(host, install, &dirs, &mut libraries);
    files.mounts.extend(PROGRAMS.iter().filter_map(|name| {
        Some((Path::new("/usr/bin").join(name), program(host, install, name)?))
    }));
    files.second_choices.insert("/usr/bin".into(), "/usr/local/bin".into());
    files.mounts.extend(firmware(host, install, search));
    // GKE's own plugin mounts the directory there, and Google installs its NCCL plugins into it.
    if host.resolve(GKE_ROOT).is_ok_and(|gke| gke == install.root) {
        files.mounts.insert("/usr/local/nvidia".into(), install.root.clone());
    }
    Ok((files, libraries))
}

pub fn program(host: &Host, install: &Install, name: &str) -> Option<PathBuf> {
    PROGRAM_DIRS.iter().find_map(|dir| install.locate(host, Path::new(dir).join(name)))
}

/// The firmware's mounts, from the first directory in the kernel's search order that has any.
fn firmware(host: &Host, install: &Install, search: FirmwareSearch) -> Vec<(PathBuf, PathBuf)> {
    let versioned = Path::new("nvidia").join(&install.version);
    let FirmwareSearch { custom, kernel } = search;
    let standard = ["/lib/firmware/updates", "/lib/firmware", "/firmware"].map(Path::new);
    let standard = standard.iter().flat_map(|dir| [dir.join(&kernel), dir.to_path_buf()]);
    let custom = custom.map(|dir| (Path::new("/"), PathBuf::from(dir)));
    let places = custom.into_iter().chain(standard.map(|dir| (install.root.as_path(), dir)));
    let files_in = |(root, dir): (&Path, PathBuf)| {
        let dir = dir.join(&versioned);
        let names = entry_names(&host.path(host.resolve_under(root, &dir).ok()?));
        let mounts: Vec<_> = names
            .iter()
            .filter(|name| name.starts_with("gsp") && name.ends_with(".bin"))
            .filter_map(|name| {
                let file = host.resolve_under(root, &dir.join(name)).ok()?;
                Some((Path::new("/lib/firmware").join(&versioned).join(name), file))
            })
            .collect();
        (!mounts.is_empty()).then_some(mounts)
    };
    places.filter_map(files_in).next().unwrap_or_default()
}
