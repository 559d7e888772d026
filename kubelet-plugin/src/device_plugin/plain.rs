//! The answer for a runtime without CDI. It has no hooks, groups or file modes.

use std::path::Path;

use polydra_model::host::join_under;
use polydra_proto::device_plugin::{ContainerAllocateResponse, DeviceSpec, Mount};

use crate::cdi::ContainerEdits;

/// Where loaders look that do not know Debian's directories.
const OTHER_LIBRARY_DIR: &str = "/usr/lib64";

pub fn answer(edits: &ContainerEdits, runtime_root: &Path) -> ContainerAllocateResponse {
    let text = |path: &Path| path.display().to_string();
    let devices = edits.device_nodes.iter().map(|node| DeviceSpec {
        container_path: text(&node.path),
        host_path: text(
            &node.host_path.clone().unwrap_or_else(|| join_under(runtime_root, &node.path)),
        ),
        permissions: node.permissions.into(),
    });
    let mount = |container_path: &Path, source: &crate::cdi::Mount| Mount {
        container_path: text(container_path),
        host_path: text(&source.host_path),
        read_only: source.options.contains(&"ro"),
    };
    let mut mounts: Vec<_> =
        edits.mounts.iter().map(|own| mount(&own.container_path, own)).collect();
    // With no links and no linker cache, a library is mounted again under each name.
    for libraries in &edits.libraries {
        for (name, file) in &libraries.names {
            let file = libraries.dir.join(file);
            let source = edits.mounts.iter().find(|own| own.container_path == file);
            let paths = [libraries.dir.join(name), Path::new(OTHER_LIBRARY_DIR).join(name)];
            let paths = paths.iter().filter(|path| **path != file);
            mounts.extend(paths.filter_map(|path| Some(mount(path, source?))));
        }
    }
    let env = edits.env.iter().filter_map(|entry| entry.split_once('='));
    ContainerAllocateResponse {
        envs: env.map(|(name, value)| (name.into(), value.into())).collect(),
        mounts,
        devices: devices.collect(),
        ..ContainerAllocateResponse::default()
    }
}
