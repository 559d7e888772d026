//! What a container needs in order to use a device.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Host, HostError};

/// Host paths here are as the host itself names them, with symlinks resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edits {
    pub nodes: Vec<DeviceNode>,
    pub mounts: Vec<Mount>,
    pub env: BTreeMap<String, String>,
    pub libraries: Option<Libraries>,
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
    /// The character device `/dev/NAME` under `root`, which is a directory of the host.
    pub fn find(host: &Host, root: &std::path::Path, name: &str) -> Result<Self, HostError> {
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

/// A bind mount: read-only for a file, writable for a socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub container_path: PathBuf,
    pub host_path: PathBuf,
    pub socket: bool,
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
