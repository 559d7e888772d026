//! The part of the CDI file format that we write.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use polydra_model::{Files, HookCall, Libraries};
use serde::Serialize;

use super::hook::{Hook, HookCannotRun, InstalledHook};
use super::metadata::Metadata;
use polydra_ledger::cdi_name::KIND;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    cdi_version: &'static str,
    kind: String,
    devices: Vec<Device>,
    container_edits: ContainerEdits,
    /// The device metadata files, which are mounted once they have been written.
    #[serde(skip)]
    pub metadata: Vec<Metadata>,
    /// The hook that the edits name. It also mounts the metadata files.
    #[serde(skip)]
    pub hook: Option<Arc<InstalledHook>>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    pub container_edits: ContainerEdits,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerEdits {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_nodes: Vec<DeviceNode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Hook>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub additional_gids: Vec<u32>,
    /// The files and libraries that the hooks would set up. A device plugin mounts them instead if
    /// the runtime does not use CDI.
    #[serde(skip)]
    pub by_hooks: Vec<Arc<(Files, Vec<Libraries>)>>,
}

/// Without a `number`, the runtime reads the device's numbers from the host each time that it
/// creates a container.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceNode {
    pub path: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_path: Option<PathBuf>,
    #[serde(flatten)]
    pub number: Option<DeviceNumber>,
    pub file_mode: u32,
    pub permissions: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub struct DeviceNumber {
    pub r#type: char,
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    pub host_path: PathBuf,
    pub container_path: PathBuf,
    pub options: [&'static str; 5],
}

impl Mount {
    pub fn new(host_path: PathBuf, container_path: PathBuf, writable: bool) -> Self {
        let access = if writable { "noexec" } else { "ro" };
        Self {
            host_path,
            container_path,
            options: [access, "nosuid", "nodev", "rbind", "rprivate"],
        }
    }
}

impl Spec {
    /// The spec declares the lowest CDI version that fits, since a runtime rejects a file whose
    /// version is newer than it knows.
    pub fn new(devices: Vec<Device>, common_env: Vec<String>) -> Self {
        let any = |uses: fn(&ContainerEdits) -> bool| {
            devices.iter().any(|device| uses(&device.container_edits))
        };
        let cdi_version = if any(|edits| !edits.additional_gids.is_empty()) {
            "0.7.0"
        } else if any(|edits| edits.device_nodes.iter().any(|node| node.host_path.is_some())) {
            "0.5.0"
        } else {
            "0.3.0"
        };
        Self {
            cdi_version,
            kind: KIND.into(),
            devices,
            container_edits: ContainerEdits { env: common_env, ..ContainerEdits::default() },
            metadata: Vec::new(),
            hook: None,
        }
    }

    pub(super) fn without_metadata(&self) -> Self {
        Self {
            cdi_version: self.cdi_version,
            kind: self.kind.clone(),
            devices: self.devices.clone(),
            container_edits: self.container_edits.clone(),
            metadata: Vec::new(),
            hook: self.hook.clone(),
        }
    }

    /// Adds a hook that runs once for a container with any of the devices, before their own hooks.
    pub(super) fn add_common_hook(&mut self, hook: Hook) {
        self.container_edits.hooks.push(hook);
    }

    /// Mounts a metadata file. A request's devices always come together, so one of them gets it.
    ///
    /// Our hook makes the mount if it can be run, because a read-only volume in the way of the
    /// runtime's own mount would stop the container.
    pub(super) fn mount(&mut self, file: &Metadata, host_path: &Path) {
        let device = self.devices.iter_mut().find(|device| file.cdi_names.contains(&device.name));
        let Some(Device { container_edits: edits, .. }) = device else { return };
        let (container_path, host_path) = (file.container_path.clone(), host_path.to_owned());
        let run_mounts = [(container_path.clone(), host_path.clone())].into();
        let files = Files { run_mounts, ..Files::default() };
        let call = HookCall::new(HookCall::CREATE_FILES, &files, Path::new("/"));
        match self.hook.as_ref().filter(|hook| hook.check().is_ok()) {
            Some(hook) => edits.hooks.push(hook.inline_entry(call)),
            None => edits.mounts.push(Mount::new(host_path, container_path, false)),
        }
    }

    /// Fails if a device needs the hook, and the runtime could not run it. This blocks.
    pub(super) fn check_hook(&self) -> Result<(), HookCannotRun> {
        let needs_it = self.devices.iter().any(|device| !device.container_edits.hooks.is_empty());
        self.hook.as_ref().filter(|_| needs_it).map_or(Ok(()), |hook| hook.check())
    }

    /// The same spec under another vendor's kind, whose names may need CDI 0.6.0.
    pub fn of_kind(self, kind: &str) -> Self {
        Self { kind: kind.into(), cdi_version: self.cdi_version.max("0.6.0"), ..self }
    }

    /// All that a container gets if it names every device of the spec.
    pub fn all_edits(&self) -> ContainerEdits {
        let mut all = self.container_edits.clone();
        for Device { container_edits: edits, .. } in self.devices.clone() {
            all.env.extend(edits.env);
            for node in edits.device_nodes {
                all.device_nodes.retain(|other| other.path != node.path);
                all.device_nodes.push(node);
            }
            all.mounts.extend(edits.mounts);
            all.hooks.extend(edits.hooks);
            all.additional_gids.extend(edits.additional_gids);
            all.by_hooks.extend(edits.by_hooks);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Spec {
        pub fn naming(name: String) -> Self {
            Self::new(vec![Device { name, container_edits: ContainerEdits::default() }], vec![])
        }
    }

    #[test]
    fn the_version_is_the_lowest_that_fits() {
        let version = |host_path: Option<&str>, additional_gids| {
            let node = DeviceNode {
                path: "/dev/a".into(),
                host_path: host_path.map(Into::into),
                number: None,
                file_mode: 0,
                permissions: "rw",
            };
            let container_edits = ContainerEdits {
                device_nodes: vec![node],
                additional_gids,
                ..ContainerEdits::default()
            };
            Spec::new(vec![Device { name: "a".into(), container_edits }], vec![]).cdi_version
        };
        assert_eq!(
            [version(None, vec![]), version(Some("/b"), vec![]), version(None, vec![44])],
            ["0.3.0", "0.5.0", "0.7.0"]
        );
    }
}
