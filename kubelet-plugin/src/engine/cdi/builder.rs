//! Turns a claim's grants into its spec, asking the host afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use polydra_families::Families;
use polydra_model::guard::Guard;
use polydra_model::host::join_under;
use polydra_model::{Device, Edits, Family, HookCall, Host, NodeSource, Scope, physical_name};

use super::env::{self, Checks};
use super::hook::{CannotRun, InstalledHook};
use super::spec::{self, ContainerEdits, Spec};
use crate::state::inventory::Inventory;
use polydra_ledger::cdi_name;
use polydra_ledger::{Grant, Record};

pub struct Builder {
    host: Host,
    families: Families,
    /// Where the runtime sees the host's `/`.
    runtime_root: PathBuf,
    hook: Arc<InstalledHook>,
    guard_sockets: PathBuf,
}

impl Builder {
    pub fn new(
        host: Host,
        families: Families,
        runtime_root: PathBuf,
        plugin_dir: &Path,
    ) -> Result<Self> {
        Ok(Self {
            host,
            families,
            runtime_root,
            hook: Arc::new(InstalledHook::install(plugin_dir)?),
            guard_sockets: plugin_dir.join("guards"),
        })
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn families(&self) -> &Families {
        &self.families
    }

    pub fn runtime_root(&self) -> &Path {
        &self.runtime_root
    }

    /// The directory in which the hook looks for an agent to ask.
    pub fn guard_sockets(&self) -> &Path {
        &self.guard_sockets
    }

    pub fn check_hook(&self) -> Result<(), CannotRun> {
        self.hook.check()
    }

    pub fn remove_unused_hooks(&self, cdi_dir: &Path) {
        self.hook.remove_unused(cdi_dir);
    }

    /// The variables that every spec sets, whichever families it has.
    pub fn guard_env(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.families.iter().flat_map(|family| family.info().guard_env.iter().copied())
    }

    /// The spec, and the CDI IDs of each grant in order. Blocks on the host.
    pub fn build(
        &self,
        record: &Record,
        inventory: &Inventory,
    ) -> Result<(Spec, Vec<Vec<String>>)> {
        let mut by_family = BTreeMap::<_, Vec<_>>::new();
        let mut ids = Vec::new();
        let names = cdi_name::of_grants(record);
        for (grant, cdi_name) in record.grants.iter().zip(&names) {
            // Nothing is split for admin access, which looks at the whole device instead.
            let is_unmade = grant.admin_access && inventory.is_on_demand(&grant.device);
            let name = if is_unmade { physical_name(&grant.device) } else { &grant.device };
            let (family, device) = inventory
                .usable(name)
                .map_err(|cause| anyhow!(cause))
                .with_context(|| unusable(grant))?;
            by_family.entry(family).or_default().push((grant, device, cdi_name));
            // Its own comes first. The kubelet names a device by that in the pod's status, which the
            // API server rejects for good if a name repeats.
            let names = [cdi_name.clone(), cdi_name::of_family(&record.uid, family)];
            ids.push(names.iter().map(|name| cdi_name::qualified(name)).collect());
        }
        let mut entries = BTreeMap::new();
        for (family, granted) in by_family {
            entries.extend(self.family_edits(self.family(family)?.as_ref(), &granted, record)?);
        }
        // A lost record is rebuilt from the names in its spec, so each device's own must be there.
        for (grant, cdi_name) in record.grants.iter().zip(&names) {
            let true_name = cdi_name::of_grant(&record.uid, grant);
            if !entries.contains_key(&true_name) {
                entries.extend(entries.get(cdi_name).cloned().map(|edits| (true_name, edits)));
            }
        }
        let device = |(name, mut edits): (String, Edits)| {
            if edits == Edits::default() {
                // A runtime voids a spec that has a device with no edits.
                edits.env.extend(self.guard_env().map(|(name, value)| (name.into(), value.into())));
            }
            spec::Device { name, container_edits: self.translate(edits) }
        };
        let devices = entries.into_iter().map(device).collect();
        let guards = self.guard_env().map(|(name, value)| format!("{name}={value}"));
        let mut spec = Spec::new(devices, guards.collect());
        spec.hook = Some(self.hook.clone());
        if let Some(pods) = record.pods.clone().filter(|_| self.hook.check().is_ok()) {
            let (claim, allocation) = (record.uid.clone(), record.allocation_digest());
            let guard = Guard { sockets: self.guard_sockets.clone(), claim, allocation, pods };
            let call = HookCall::new(HookCall::CHECK_CLAIM, &guard, &self.runtime_root);
            spec.run_first(self.hook.inline_entry(call));
        }
        Ok((spec, ids))
    }

    /// By CDI name: those of each grant, and those that the family's have in common.
    fn family_edits(
        &self,
        family: &dyn Family,
        granted: &[(&Grant, &Device, &String)],
        record: &Record,
    ) -> Result<Vec<(String, Edits)>> {
        let (mut seen, mut devices) =
            (BTreeSet::new(), Vec::from_iter(granted.iter().map(|(_, device, _)| *device)));
        devices.retain(|device| seen.insert(&device.name));
        let of_device = |(grant, device, _): &(&Grant, &Device, &String)| {
            let settings = env::of_settings(family, device, grant)?;
            let edits = family.device_edits(&self.host, device).with_context(|| unusable(grant))?;
            anyhow::Ok((settings, edits))
        };
        let of_devices = granted.iter().map(of_device).collect::<Result<Vec<_>>>()?;
        let mut shared = (family.shared_edits(&self.host, &devices))
            .with_context(|| format!("the {} driver cannot be used", family.name()))?;
        env::refuse_clash(&shared.env, &record.grants)?;
        // The shared edits come last, and would win over a setting. So such a variable moves to
        // each device, as the value for those without the setting.
        let is_a_setting = |name: &String| of_devices.iter().any(|(set, _)| set.contains_key(name));
        let defaults: env::Env = shared.env.extract_if(.., |name, _| is_a_setting(name)).collect();

        let checks = Checks { family: family.name(), record };
        let mut all = Vec::new();
        for ((grant, device, cdi_name), (settings, mut edits)) in granted.iter().zip(of_devices) {
            if grant.admin_access {
                // An interface can be lent to only one pod, which must be the holder's.
                edits.interfaces.clear();
            }
            let (of_share, for_frameworks) = env::of_share(family, device, grant, record);
            // The kubelet or the scheduler may answer one request with a share and a whole device.
            // The pod's author could not have asked for anything else, so it must not be refused.
            let is_mixed = granted.iter().any(|(other, its_device, _)| {
                other.request == grant.request
                    && env::of_share(family, its_device, other, record).1 != for_frameworks
            });
            let for_process = defaults.clone().into_iter().chain(for_frameworks).chain(settings);
            let of_device = std::mem::take(&mut edits.env).into_iter().chain(of_share);
            let scopes: [(_, env::Env); 2] =
                [(Scope::Device, of_device.collect()), (Scope::Process, for_process.collect())];
            for (scope, mut values) in scopes {
                // What a claim or class sets by name is its author's choice.
                values.retain(|name, _| !grant.config.env.contains_key(name));
                if !(is_mixed && scope == Scope::Process) {
                    edits.checks.extend(checks.of(scope, &values, &[device]));
                }
                edits.env.extend(values);
            }
            edits.env.extend(grant.config.env.clone());
            edits.env.insert(env::device_variable(&device.name), device.id.clone());
            all.push(((*cdi_name).clone(), edits));
        }
        shared.checks.extend(checks.of(Scope::Set, &shared.env, &devices));
        all.push((cdi_name::of_family(&record.uid, family.name()), shared));
        Ok(all)
    }

    fn family(&self, name: &str) -> Result<&Arc<dyn Family>> {
        self.families.named(name).with_context(|| format!("there is no family {name}"))
    }

    fn translate(&self, edits: Edits) -> ContainerEdits {
        let calls = edits.hook_calls(&self.runtime_root).into_iter();
        let hooks = calls.map(|call| self.hook.entry(call)).collect();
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
        let mounts = edits.mounts.into_iter().map(|mount| {
            let host_path = join_under(&self.runtime_root, &mount.host_path);
            spec::Mount::new(host_path, mount.container_path, mount.writable)
        });
        ContainerEdits {
            env: edits.env.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            device_nodes: nodes.collect(),
            mounts: mounts.collect(),
            hooks,
            additional_gids: groups.into_iter().collect(),
            by_hooks: vec![Arc::new((edits.files, edits.libraries))],
        }
    }
}

fn unusable(grant: &Grant) -> String {
    format!("device {} cannot be used", grant.device)
}
