//! What CUDA needs in a container.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use polydra_model::host::{entry_names, fact};
use polydra_model::pci::{self, Address};
use polydra_model::{
    DeviceNode, Edits, Host, HostError, Libraries, LibraryOverride, Memo, Mount, lenient_version,
};

use super::install::{Install, multiarch_dir};
use super::nvml::MigIds;
use super::{libraries, mig};
use crate::common::bus;

pub const UVM_ADVICE: &str = "`nvidia-modprobe -u -c 0` on the host creates it";

const PROGRAMS: &[&str] = &[
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
];
const PROGRAM_DIRS: &[&str] =
    &["/usr/bin", "/bin", "/usr/local/bin", "/usr/sbin", "/usr/libexec/nvidia/tesla/bin"];
const SOCKETS: &[&str] = &["nvidia-persistenced/socket", "nvidia-fabricmanager/socket"];

/// The mounts of the driver's files and the names of its libraries, by the driver's root and
/// version and where the kernel looks for firmware. Finding them takes hundreds of system calls.
pub type DriverFiles =
    Memo<(PathBuf, String, FirmwareSearch), (Vec<Mount>, BTreeMap<String, String>)>;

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
    // The DRM nodes are the whole GPU's.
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
    forward_compatible: bool,
) -> Result<Edits, HostError> {
    let node = |name| DeviceNode::find(host, install.dev_root(host, name), name);
    let uvm = node("nvidia-uvm").map_err(|error| HostError::new(format!("{error}; {UVM_ADVICE}")));
    let mut nodes = vec![node("nvidiactl")?, uvm?];
    nodes.extend(
        ["nvidia-uvm-tools", "nvidia-modeset"].into_iter().filter_map(|name| node(name).ok()),
    );

    let search = FirmwareSearch {
        custom: fact(&host.path("/sys/module/firmware_class/parameters/path")),
        kernel: fact(&host.path("/proc/sys/kernel/osrelease")).unwrap_or_default(),
    };
    let (dir, key) =
        (multiarch_dir(), (install.root.clone(), install.version.clone(), search.clone()));
    let (mut mounts, names) = known.get(host, key, |host| {
        let found = libraries::find(host, install)?;
        let mut mounts: Vec<_> =
            found.files.into_iter().map(|(name, file)| file_mount(dir.join(name), file)).collect();
        mounts.extend(PROGRAMS.iter().filter_map(|name| {
            Some(file_mount(Path::new("/usr/bin").join(name), program(host, install, name)?))
        }));
        mounts.extend(firmware(host, install, search));
        Ok::<_, HostError>((mounts, found.names))
    })?;
    mounts.extend(SOCKETS.iter().filter_map(|name| {
        let host_path = ["/run", "/var/run"]
            .iter()
            .find_map(|dir| install.locate(host, Path::new(dir).join(name)))?;
        Some(Mount { container_path: Path::new("/run").join(name), host_path, writable: true })
    }));

    let image_override = forward_compatible.then(|| LibraryOverride {
        dir: "/usr/local/cuda/compat".into(),
        prefix: "libcuda.so.".into(),
        host_major: lenient_version(&install.version).major,
    });
    let libraries = vec![Libraries { dir, names, image_override }];
    Ok(Edits { nodes, mounts, libraries, ..Edits::default() })
}

pub fn program(host: &Host, install: &Install, name: &str) -> Option<PathBuf> {
    PROGRAM_DIRS.iter().find_map(|dir| install.locate(host, Path::new(dir).join(name)))
}

/// From the first directory that has any, in the kernel's own search order.
fn firmware(host: &Host, install: &Install, search: FirmwareSearch) -> Vec<Mount> {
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
                Some(file_mount(Path::new("/lib/firmware").join(&versioned).join(name), file))
            })
            .collect();
        (!mounts.is_empty()).then_some(mounts)
    };
    places.filter_map(files_in).next().unwrap_or_default()
}

fn file_mount(container_path: PathBuf, host_path: PathBuf) -> Mount {
    Mount { container_path, host_path, writable: false }
}
