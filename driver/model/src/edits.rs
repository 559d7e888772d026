//! What a container needs in order to use a device.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Host, HostError};

/// Host paths here are as the host itself names them, with symlinks resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    pub nodes: Vec<DeviceNode>,
    pub mounts: Vec<Mount>,
    pub env: BTreeMap<String, String>,
    pub libraries: Vec<Libraries>,
    pub files: Files,
    /// Network interfaces of the host that belong to the device, to be lent to its pod.
    pub interfaces: Vec<String>,
}

impl Edits {
    /// Just these nodes of the host's `/dev`, all of which must exist.
    pub fn of_nodes(host: &Host, names: &[impl AsRef<str>]) -> Result<Self, HostError> {
        let nodes = names.iter().map(|name| DeviceNode::on_host(host, name.as_ref()));
        Ok(Self { nodes: nodes.collect::<Result<_, _>>()?, ..Self::default() })
    }
}

/// Whether people may give a container this variable. The error goes on from the word `env`.
pub fn check_variable(name: &str, value: &str, reserved: &[&str]) -> Result<(), String> {
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
    if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        Err(format!(
            ": {name:?} is not a variable name; expected letters, digits and _, with no digit first"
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

/// What the hook creates in the container. Like [`Libraries`], this is its argument.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Files {
    /// Symlinks, each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Small files, each with its content.
    pub texts: BTreeMap<PathBuf, String>,
}

/// How to make mounted libraries loadable. This is the hook's argument, so a newer hook must go on
/// reading what an older agent wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Libraries {
    /// Where the libraries are mounted in the container.
    pub dir: PathBuf,
    /// The names to list in the linker cache, each with the mounted file that it stands for. A
    /// name that differs from its file becomes a symlink.
    pub names: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_override: Option<LibraryOverride>,
}

/// A directory of the image whose libraries win over the host's if it holds `PREFIX<major>.…`
/// with a major version above the host's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LibraryOverride {
    pub dir: PathBuf,
    pub prefix: String,
    pub host_major: u64,
}
