//! Turns a claim's grants into its spec, asking the host afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use polydra_families::Families;
use polydra_model::host::join_under;
use polydra_model::{Device, Edits, Family, Host, NodeSource};

use super::spec::{self, ContainerEdits, Spec};
use super::{hook, name};
use crate::inventory::Inventory;
use crate::ledger::Record;

pub struct Builder {
    host: Host,
    families: Families,
    /// Where the runtime sees the host's `/`.
    runtime_root: PathBuf,
    hook: PathBuf,
}

impl Builder {
    pub fn new(
        host: Host,
        families: Families,
        runtime_root: PathBuf,
        plugin_dir: &Path,
    ) -> Result<Self> {
        Ok(Self { host, families, runtime_root, hook: hook::install(plugin_dir)? })
    }

    pub fn families(&self) -> &Families {
        &self.families
    }

    pub fn runtime_root(&self) -> &Path {
        &self.runtime_root
    }

    /// The variables that every spec sets, whichever families it has.
    pub fn guard_env(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.families.iter().flat_map(|family| family.guard_env().iter().copied())
    }

    /// The spec, and the CDI IDs of each grant in order. Blocks on the host.
    pub fn build(
        &self,
        record: &Record,
        inventory: &Inventory,
    ) -> Result<(Spec, Vec<Vec<String>>)> {
        let mut entries = BTreeMap::new();
        let mut by_family = BTreeMap::<_, Vec<&Device>>::new();
        let mut ids = Vec::new();
        for grant in &record.grants {
            let unusable = || format!("device {} cannot be used", grant.device);
            let (family, device) = inventory
                .usable(&grant.device)
                .map_err(|cause| anyhow!(cause))
                .with_context(unusable)?;
            let mut edits =
                self.family(family)?.device_edits(&self.host, device).with_context(unusable)?;
            if grant.admin_access {
                // An interface can be lent to only one pod, which must be the holder's.
                edits.interfaces.clear();
            }
            edits.env.extend(grant.config.env.clone());
            edits.env.insert(name::variable(&device.name), device.id.clone());
            // Its own comes first. The kubelet names a device by that in the pod's status, which the
            // API server rejects for good if a name repeats.
            let names = [name::of_grant(&record.uid, grant), name::of_family(&record.uid, family)];
            ids.push(names.iter().map(|name| name::qualified(name)).collect());
            let [own, _] = names;
            entries.insert(own, self.translate(edits)?);
            let devices = by_family.entry(family).or_default();
            if !devices.contains(&device) {
                devices.push(device);
            }
        }
        for (family, devices) in by_family {
            let mut edits = self
                .family(family)?
                .shared_edits(&self.host, &devices)
                .with_context(|| format!("the {family} driver cannot be used"))?;
            let mut configured = record.grants.iter().flat_map(|grant| grant.config.env.keys());
            if let Some(name) = configured.find(|name| edits.env.contains_key(*name)) {
                bail!(
                    "the opaque config is invalid: env.{name}: the driver sets this variable itself"
                );
            }
            if edits == Edits::default() {
                // A runtime voids a spec that has a device with no edits.
                edits.env.extend(self.guard_env().map(|(name, value)| (name.into(), value.into())));
            }
            entries.insert(name::of_family(&record.uid, family), self.translate(edits)?);
        }
        let devices = entries
            .into_iter()
            .map(|(name, container_edits)| spec::Device { name, container_edits });
        let guards = self.guard_env().map(|(name, value)| format!("{name}={value}"));
        Ok((Spec::new(devices.collect(), guards.collect()), ids))
    }

    fn family(&self, name: &str) -> Result<&Arc<dyn Family>> {
        self.families.named(name).with_context(|| format!("there is no family {name}"))
    }

    fn translate(&self, edits: Edits) -> Result<ContainerEdits> {
        let hooks = hook::calls(&self.hook, &edits)?;
        // The runtime makes the container a node of its own, which any of its users may open. The
        // group is for runtimes that bind the host's node instead.
        let mut groups = BTreeSet::new();
        let nodes = edits.nodes.into_iter().map(|node| {
            let (host_path, number) = match node.source {
                NodeSource::Host { path, group } => {
                    groups.extend(group);
                    (Some(join_under(&self.runtime_root, &path)), None)
                }
                NodeSource::Number { major, minor } => {
                    (None, Some(spec::DeviceNumber { r#type: 'c', major, minor }))
                }
            };
            let host_path = host_path.filter(|path| *path != node.container_path);
            spec::DeviceNode {
                path: node.container_path,
                host_path,
                number,
                file_mode: 0o666,
                permissions: "rw",
            }
        });
        let mounts = edits.mounts.into_iter().map(|mount| spec::Mount {
            host_path: join_under(&self.runtime_root, &mount.host_path),
            container_path: mount.container_path,
            options: [
                if mount.writable { "noexec" } else { "ro" },
                "nosuid",
                "nodev",
                "rbind",
                "rprivate",
            ],
        });
        Ok(ContainerEdits {
            env: edits.env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            device_nodes: nodes.collect(),
            mounts: mounts.collect(),
            hooks,
            additional_gids: groups.into_iter().collect(),
            libraries: edits.libraries,
        })
    }
}
