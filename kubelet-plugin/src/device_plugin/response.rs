//! Builds the response to an `Allocate` call. The kubelet stores it in its checkpoint, and replays
//! it whenever the container starts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use polydra_api::node_status::Mode;
use polydra_ledger::replicas::Shares;
use polydra_model::host::join_under;
use polydra_proto::device_plugin::{CdiDevice, ContainerAllocateResponse, DeviceSpec, Mount};

use crate::engine::cdi::ContainerEdits;

/// Names the devices of a response. The meaning of an ID can change later, but this cannot.
pub const DEVICES_ANNOTATION: &str = "polydra.dev/devices";
/// Holds the [`Shares`] of a response as JSON, if it has any.
pub const REPLICAS_ANNOTATION: &str = "polydra.dev/replicas";
/// The variable that tells a container of our device plugin from a container with a claim.
pub const API_VARIABLE: &str = "POLYDRA_SERVED_BY";

/// Where the loaders look that do not know Debian's multiarch directories.
const OTHER_LIBRARY_DIR: &str = "/usr/lib64";

/// Adds what lets the allocation tracker recognize the response, and read its devices back.
pub fn mark_as_ours(
    response: &mut ContainerAllocateResponse,
    devices: &[String],
    shares: &Shares,
) -> serde_json::Result<()> {
    response.annotations.insert(DEVICES_ANNOTATION.into(), devices.join(","));
    response.envs.insert(API_VARIABLE.into(), Mode::DevicePlugin.as_str().into());
    if !shares.is_empty() {
        response.annotations.insert(REPLICAS_ANNOTATION.into(), serde_json::to_string(shares)?);
    }
    Ok(())
}

/// Returns a response that only names CDI devices. `cdi_ids` has those of each grant.
pub fn with_cdi(cdi_ids: Vec<Vec<String>>) -> ContainerAllocateResponse {
    let names = BTreeSet::from_iter(cdi_ids.into_iter().flatten());
    let cdi_devices = names.into_iter().map(|name| CdiDevice { name }).collect();
    ContainerAllocateResponse { cdi_devices, ..ContainerAllocateResponse::default() }
}

/// Returns a response for a runtime that has no CDI. It cannot carry hooks, groups or file modes.
pub fn without_cdi(edits: &ContainerEdits, runtime_root: &Path) -> ContainerAllocateResponse {
    let text = |path: &Path| path.display().to_string();
    let devices = edits.device_nodes.iter().map(|node| DeviceSpec {
        container_path: text(&node.path),
        host_path: text(
            &node.host_path.clone().unwrap_or_else(|| join_under(runtime_root, &node.path)),
        ),
        permissions: node.permissions.into(),
    });
    let mut mounts = BTreeMap::new();
    let mut add_mount = |container_path: &Path, host_path: &Path, read_only| {
        let (container_path, host_path) = (text(container_path), text(host_path));
        mounts.insert(container_path.clone(), Mount { container_path, host_path, read_only });
    };
    for mount in &edits.mounts {
        add_mount(&mount.container_path, &mount.host_path, mount.options.contains(&"ro"));
    }
    for (files, _) in edits.by_hooks.iter().map(Arc::as_ref) {
        for (path, source) in files.mounts.iter().chain(&files.run_mounts) {
            add_mount(path, &join_under(runtime_root, source), true);
        }
    }
    // Without links or a linker cache, a library has to be mounted under each of its names.
    for libraries in edits.by_hooks.iter().map(Arc::as_ref).flat_map(|(_, libraries)| libraries) {
        for (file, library) in &libraries.files {
            let dirs = [libraries.dir.as_path(), Path::new(OTHER_LIBRARY_DIR)];
            let names = library.names.iter().flat_map(|name| dirs.map(|dir| dir.join(name)));
            for path in names.chain([libraries.dir.join(file)]).chain(library.links.clone()) {
                add_mount(&path, &join_under(runtime_root, &library.host), true);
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
