//! What a container needs in order to use a device.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::{Files, HookCall, Host, HostError, Libraries, Variables};

/// Host paths here are as the host itself names them, with symlinks resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    pub nodes: Vec<DeviceNode>,
    /// The runtime makes these wherever they are, or fails the container. See also [`Files::mounts`].
    pub mounts: Vec<Mount>,
    pub env: BTreeMap<String, String>,
    pub libraries: Vec<Libraries>,
    pub files: Files,
    /// Network interfaces of the host that belong to the device, to be lent to its pod.
    pub interfaces: Vec<String>,
    /// What must hold of the whole container for `env` to be right. The agent fills this in.
    pub checks: Vec<Variables>,
}

impl Edits {
    /// Just these nodes of the host's `/dev`, all of which must exist.
    pub fn of_nodes(host: &Host, names: &[impl AsRef<str>]) -> Result<Self, HostError> {
        let nodes = names.iter().map(|name| DeviceNode::on_host(host, name.as_ref()));
        Ok(Self { nodes: nodes.collect::<Result<_, _>>()?, ..Self::default() })
    }

    /// The runs of the hook that these edits need, in order. `host_root` is where the hook sees
    /// the host's `/`.
    pub fn hook_calls(&self, host_root: &Path) -> Vec<HookCall> {
        let check = |variables| HookCall::new(HookCall::CHECK_VARIABLES, variables, host_root);
        let mut calls = Vec::from_iter(self.checks.iter().map(check));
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

/// Whether people may give a container this variable. The error goes on from the word `env`.
pub fn check_variable(name: &str, value: &str, reserved: &[&str]) -> Result<(), String> {
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
    if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        Err(format!(
            ": {name:?} is not a variable name; expected letters, digits and _, with no digit \
             first"
        ))
    } else if name.starts_with("POLYDRA_") || reserved.contains(&name) {
        Err(format!(".{name}: the driver sets this variable itself"))
    } else if value.contains('\0') {
        Err(format!(".{name}: the value contains a NUL character"))
    } else {
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceNode {
    pub container_path: PathBuf,
    pub source: NodeSource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeSource {
    /// A node of the host, and the group that a process must be in to open it, if any.
    Host { path: PathBuf, group: Option<u32> },
    /// A character device for which the host need not have a node.
    Number { major: u32, minor: u32 },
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
        let host_path =
            host.resolve_under(root, &container_path).map_err(|e| missing(e.to_string()))?;
        let metadata = host.path(&host_path).metadata().map_err(|e| missing(e.to_string()))?;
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
    pub container_path: PathBuf,
    pub host_path: PathBuf,
    pub writable: bool,
}
