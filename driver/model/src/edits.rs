//! What a container needs in order to use a device.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::{Files, HookCall, Host, HostError, Libraries, MemoryLimit, Variables};

/// The changes to a container that give it a device.
///
/// Every path of the host is as the host itself names it, with symlinks resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    /// The device nodes that the container gets.
    pub nodes: Vec<DeviceNode>,
    /// Mounts that the runtime makes wherever they are, or else fails the container. A mount that
    /// may give way to a volume belongs in [`Files::mounts`].
    pub mounts: Vec<Mount>,
    /// The variables that the container gets.
    pub env: BTreeMap<String, String>,
    /// The host's libraries that the container's linker must find.
    pub libraries: Vec<Libraries>,
    /// The files and links that the hook creates in the container.
    pub files: Files,
    /// The host's network interfaces that belong to the device. They are lent to its pod.
    pub interfaces: Vec<String>,
    /// The names of the [services](crate::service) without which the container must not start.
    pub services: Vec<String>,
    /// What must hold of the whole container for `env` to be right. The agent fills this in.
    pub checks: Vec<Variables>,
    /// The limit on the container's use of the device's memory. The agent fills this in too.
    pub memory_limit: Option<MemoryLimit>,
}

impl Edits {
    /// Edits that give only these nodes, by their names in the host's `/dev`. All must exist.
    pub fn of_nodes(host: &Host, names: &[impl AsRef<str>]) -> Result<Self, HostError> {
        let nodes = names.iter().map(|name| DeviceNode::on_host(host, name.as_ref()));
        Ok(Self { nodes: nodes.collect::<Result<_, _>>()?, ..Self::default() })
    }

    /// The runs of the hook that these edits need, in order. `host_root` is where the hook sees
    /// the host's `/`.
    pub fn hook_calls(&self, host_root: &Path) -> Vec<HookCall> {
        let check = |variables| HookCall::new(HookCall::CHECK_VARIABLES, variables, host_root);
        let mut calls = Vec::from_iter(self.checks.iter().map(check));
        let needs = |name| HookCall::new(HookCall::CHECK_SERVICE, name, host_root);
        calls.extend(self.services.iter().map(needs));
        let limit = |limit| HookCall::new(HookCall::LIMIT_MEMORY, limit, host_root);
        calls.extend(self.memory_limit.iter().map(limit));
        if !self.interfaces.is_empty() {
            calls.push(HookCall::new(HookCall::LEND_INTERFACES, &self.interfaces, host_root));
        }
        if self.files != Files::default() {
            calls.push(HookCall::new(HookCall::CREATE_FILES, &self.files, host_root));
        }
        let link = |libraries| HookCall::new(HookCall::LINK_LIBRARIES, libraries, host_root);
        calls.extend(self.libraries.iter().map(link));
        calls
    }
}

/// Why a user may not set a variable. Each message continues from the word `env`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VariableError {
    /// A shell would not accept the name.
    #[error(": {0:?} is not a variable name; expected letters, digits and _, with no digit first")]
    InvalidName(String),
    /// The driver sets the variable with this name.
    #[error(".{0}: the driver sets this variable itself")]
    Reserved(String),
    /// The value of the variable with this name cannot be passed to a process.
    #[error(".{0}: the value contains a NUL character")]
    HasNul(String),
}

/// Checks that a user may give a container this variable. `reserved` are the names, beyond those
/// that start with `POLYDRA_`, that the driver sets.
pub fn check_variable(name: &str, value: &str, reserved: &[&str]) -> Result<(), VariableError> {
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
    if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        Err(VariableError::InvalidName(name.into()))
    } else if name.starts_with("POLYDRA_") || reserved.contains(&name) {
        Err(VariableError::Reserved(name.into()))
    } else if value.contains('\0') {
        Err(VariableError::HasNul(name.into()))
    } else {
        Ok(())
    }
}

/// One character device in a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceNode {
    /// Where the container sees it.
    pub container_path: PathBuf,
    /// Which device it is.
    pub source: NodeSource,
}

/// How a container's device node is identified.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeSource {
    /// A node that the host has.
    Host {
        /// The node's path on the host.
        path: PathBuf,
        /// The group that a process must be in to open it, if any.
        group: Option<u32>,
    },
    /// A character device for which the host need not have a node.
    Number {
        /// The number of its driver.
        major: u32,
        /// Its number among that driver's devices.
        minor: u32,
    },
}

impl DeviceNode {
    /// The character device `/dev/NAME` of the host.
    pub fn on_host(host: &Host, name: &str) -> Result<Self, HostError> {
        Self::find(host, Path::new("/"), name)
    }

    /// The character device `/dev/NAME` under `root`, which is a directory of the host.
    pub fn find(host: &Host, root: &Path, name: &str) -> Result<Self, HostError> {
        let container_path = PathBuf::from(format!("/dev/{name}"));
        let missing = |cause| {
            HostError::new(format!(
                "device node {} is unusable: {cause}",
                root.join("dev").join(name).display()
            ))
        };
        let host_path = host
            .resolve_under(root, &container_path)
            .map_err(|error| missing(error.to_string()))?;
        let metadata =
            host.path(&host_path).metadata().map_err(|error| missing(error.to_string()))?;
        if !metadata.file_type().is_char_device() {
            return Err(missing("it is not a character device".into()));
        }
        let open_to_all = metadata.mode() & 0o006 == 0o006;
        let group = Some(metadata.gid()).filter(|gid| *gid != 0 && !open_to_all);
        Ok(Self { container_path, source: NodeSource::Host { path: host_path, group } })
    }
}

/// A bind mount. Nothing in a writable one can be run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Where the container sees it.
    pub container_path: PathBuf,
    /// The file or directory of the host.
    pub host_path: PathBuf,
    /// Whether the container may write to it.
    pub writable: bool,
}
