//! The answer for a runtime without CDI. It has no hooks, groups or file modes.

use std::collections::BTreeMap;
use std::path::Path;

use polydra_model::host::join_under;
use polydra_proto::device_plugin::{ContainerAllocateResponse, DeviceSpec, Mount};

use crate::engine::cdi::ContainerEdits;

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
    let mut mounts = BTreeMap::new();
    let mut mount = |container_path: &Path, source: &Path, read_only| {
        let (container_path, host_path) = (text(container_path), text(source));
        mounts.insert(container_path.clone(), Mount { container_path, host_path, read_only });
    };
    for given in &edits.mounts {
        mount(&given.container_path, &given.host_path, given.options.contains(&"ro"));
    }
    for (path, source) in
        edits.by_hooks.iter().flat_map(|made| made.0.mounts.iter().chain(&made.0.run_mounts))
    {
        mount(path, &join_under(runtime_root, source), true);
    }
    // With no links and no linker cache, a library is mounted again under each name.
    for libraries in edits.by_hooks.iter().flat_map(|made| &made.1) {
        for (file, library) in &libraries.files {
            let dirs = [libraries.dir.as_path(), Path::new(OTHER_LIBRARY_DIR)];
            let names = library.names.iter().flat_map(|name| dirs.map(|dir| dir.join(name)));
            for path in names.chain([libraries.dir.join(file)]).chain(library.links.clone()) {
                mount(&path, &join_under(runtime_root, &library.host), true);
            }
        }
    }
    let env = edits.env.iter().filter_map(|entry| entry.split_once('='));
    ContainerAllocateResponse {
        envs: env.map(|(name, value)| (name.into(), value.into())).collect(),
        mounts: mounts.into_values().collect(),
        devices: devices.collect(),
        ..ContainerAllocateResponse::default()
    }
}
