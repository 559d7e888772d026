//! The device nodes that every CUDA or graphics process needs, whichever GPU it has.
//!
//! The kernel makes none of NVIDIA's nodes. NVML makes `nvidiactl` and each GPU's when it starts,
//! but nothing makes those of the two other modules on a host that has no container toolkit.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use polydra_model::host::{fact, field};
use polydra_model::{DeviceNode, Host, HostError, NodeSource};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::family::nvidia::install::Install;
use crate::family::nvidia::procfs;

const UVM: &str = "nvidia-uvm";
const MODESET: &str = "nvidia-modeset";
const MODESET_NUMBER: (u32, u32) = (195, 254);
const ON_DEMAND: [&str; 3] = [UVM, "nvidia-uvm-tools", MODESET];
const MODPROBES: [&str; 3] =
    ["/sbin/modprobe", "/usr/sbin/modprobe", "/run/current-system/sw/bin/modprobe"];

/// The nodes that a container needs once. Only `nvidiactl` and `nvidia-uvm` are required.
pub fn shared(host: &Host, install: &Install) -> Result<Vec<DeviceNode>, HostError> {
    let drivers = procfs::drivers(host);
    let node = |name: &str| {
        let found = DeviceNode::find(host, install.dev_root(host, name), name);
        match number(&drivers, name) {
            // The major of `nvidia-uvm` changes with each load, so a node can outlive its meaning.
            Some((major, minor))
                if found.is_err() || (name != MODESET && is_stale(host, &found, major)) =>
            {
                let source = NodeSource::Number { major, minor };
                Ok(DeviceNode { container_path: Path::new("/dev").join(name), source })
            }
            _ => found,
        }
    };
    let uvm = node(UVM).map_err(|_| HostError::new(no_uvm()));
    let mut nodes = vec![node("nvidiactl")?, uvm?];
    nodes.extend(ON_DEMAND.iter().filter(|name| **name != UVM).filter_map(|name| node(name).ok()));
    Ok(nodes)
}

/// A fault that names a device node which a container with this GPU could not be given.
pub fn missing(host: &Host, install: &Install, minor: Option<u32>) -> Option<String> {
    let missing =
        |name: &str| host.missing_node(&[install.dev_root(host, name).join("dev").join(name)]);
    let lacks_uvm = || missing(UVM).is_some() && number(&procfs::drivers(host), UVM).is_none();
    missing("nvidiactl")
        .or_else(|| missing(&format!("nvidia{}", minor?)))
        .or_else(|| lacks_uvm().then(no_uvm))
}

fn no_uvm() -> String {
    format!(
        "device node /dev/{UVM} is missing, and its kernel module is not loaded; the agent loads \
         it, as `nvidia-modprobe -u -c 0` on the host does"
    )
}

/// Loads the two modules if they are absent, and makes their nodes in the host's `/dev`.
pub fn provide(host: &Host, install: &Install) -> Result<(), HostError> {
    // Only graphics need this module, and a compute-only package lacks it. So it is tried once for
    // each load of the driver, which the absence of the other one shows.
    static TRIED_MODESET: AtomicBool = AtomicBool::new(false);
    let drivers = procfs::drivers(host);
    let is_absent = |module: &str| procfs::major(&drivers, module).is_none();
    let loaded = is_absent(UVM).then(|| modprobe(host, install, UVM));
    let is_due = !TRIED_MODESET.swap(true, Ordering::Relaxed) || matches!(loaded, Some(Ok(())));
    if is_due && is_absent(MODESET) {
        drop(modprobe(host, install, MODESET));
    }
    loaded.transpose().map_err(|cause| HostError::new(format!("cannot load {UVM}: {cause}")))?;
    make_on_host(host)
}

/// Makes the nodes that the host lacks. A container can do without them, unless it has a user
/// namespace or its runtime has no CDI.
fn make_on_host(host: &Host) -> Result<(), HostError> {
    let drivers = procfs::drivers(host);
    for name in ON_DEMAND {
        let Some((major, minor)) = number(&drivers, name) else { continue };
        let found = DeviceNode::on_host(host, name);
        if host.resolve(format!("/dev/{name}")).is_err()
            || (name != MODESET && is_stale(host, &found, major))
        {
            make(host, "/dev", name, (major, minor), 0o666)
                .map_err(|cause| HostError::new(format!("cannot make /dev/{name}: {cause}")))?;
        }
    }
    Ok(())
}

fn number(drivers: &str, node: &str) -> Option<(u32, u32)> {
    match node {
        UVM => Some((procfs::major(drivers, UVM)?, 0)),
        MODESET => procfs::major(drivers, MODESET).map(|_| MODESET_NUMBER),
        "nvidia-uvm-tools" => Some((procfs::major(drivers, UVM)?, 1)),
        _ => None,
    }
}

fn is_stale(host: &Host, found: &Result<DeviceNode, HostError>, major: u32) -> bool {
    let Ok(DeviceNode { source: NodeSource::Host { path, .. }, .. }) = found else { return false };
    host.path(path).metadata().is_ok_and(|node| rustix::fs::major(node.rdev()) != major)
}

/// Makes the host's node for a capability that only its owner may use, unless the host has it.
pub fn provide_capability(host: &Host, capability: &str) -> Result<(), HostError> {
    const DIR: &str = "/dev/nvidia-caps";
    let file = format!("/proc/driver/nvidia/capabilities/{capability}");
    let minor =
        fact(&host.path(&file)).and_then(|text| field(&text, "DeviceFileMinor", ':')?.parse().ok());
    let (major, minor) = (procfs::major(&procfs::drivers(host), "nvidia-caps").zip(minor))
        .ok_or_else(|| HostError::new(format!("{file} does not name a device")))?;
    let name = format!("nvidia-cap{minor}");
    let found = DeviceNode::on_host(host, &format!("nvidia-caps/{name}"));
    if found.is_ok() && !is_stale(host, &found, major) {
        return Ok(());
    }
    fs::create_dir_all(host.path(DIR))
        .and_then(|()| make(host, DIR, &name, (major, minor), 0o400))
        .map_err(|cause| HostError::new(format!("cannot make {DIR}/{name}: {cause}")))
}

/// Makes one node, with the owner and mode that the admin gave the driver for its nodes. Of that
/// mode it keeps only the bits in `mask`.
fn make(
    host: &Host,
    dir: &str,
    name: &str,
    (major, minor): (u32, u32),
    mask: u32,
) -> io::Result<()> {
    let parameters = fact(&host.path(procfs::PARAMETERS)).unwrap_or_default();
    let parameter = |key| field(&parameters, key, ':')?.parse::<u32>().ok();
    let dev = host.path(host.resolve(dir)?);
    let new = dev.join(format!(".{name}.{}", std::process::id()));
    drop(fs::remove_file(&new));
    mknodat(CWD, &new, FileType::CharacterDevice, Mode::empty(), makedev(major, minor))?;
    chown(&new, parameter("DeviceFileUID"), parameter("DeviceFileGID"))?;
    let mode = parameter("DeviceFileMode").unwrap_or(0o666) & mask;
    fs::set_permissions(&new, Permissions::from_mode(mode))?;
    fs::rename(new, dev.join(name))
}

/// Runs the program of the driver's container or of the host, which knows the modules' aliases.
#[allow(unsafe_code)]
fn modprobe(host: &Host, install: &Install, module: &str) -> io::Result<()> {
    let in_root = |root: &Path| {
        let exists = |path: &&str| host.resolve_under(root, Path::new(path)).is_ok();
        Some((host.path(root), MODPROBES.into_iter().find(exists)?))
    };
    let found = in_root(&install.root).or_else(|| in_root(Path::new("/")));
    let (root, program) = found.ok_or_else(|| io::Error::other("the host has no modprobe"))?;
    let root = CString::new(root.into_os_string().into_vec())?;
    let mut command = Command::new(program);
    command.arg(module).env_clear().env("PATH", "/sbin:/usr/sbin:/bin:/usr/bin");
    let enter_host = move || {
        rustix::process::chroot(root.as_c_str())?;
        Ok(rustix::process::chdir(c"/")?)
    };
    // SAFETY: between fork and exec, the closure makes two system calls and allocates nothing.
    let output = unsafe { command.pre_exec(enter_host) }.stdin(Stdio::null()).output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}
