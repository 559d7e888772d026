//! Turns a record's grants into its spec, asking the host afresh each time.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use polydra_families::Families;
use polydra_ledger::{Grant, Record, cdi_name};
use polydra_model::guard::Guard;
use polydra_model::host::join_under;
use polydra_model::vfio::{Group, Passthrough};
use polydra_model::{
    Device, Edits, Family, HookCall, Host, HostError, NodeSource, Scope, physical_name,
};

use super::env::{self, Env, ShareEnv, ShareSums, VariableChecks};
use super::error::BuildError;
use super::extras;
use super::hook::{HookCannotRun, InstalledHook};
use super::limits;
use super::spec::{self, ContainerEdits, Spec};
use crate::engine::limits::Paths;
use crate::state::inventory::Inventory;

pub struct Builder {
    host: Host,
    families: Families,
    /// Where the runtime sees the host's `/`.
    runtime_root: PathBuf,
    hook: Arc<InstalledHook>,
    guard_sockets: PathBuf,
    limit_paths: Paths,
}

pub struct BuiltSpec {
    pub spec: Spec,
    /// The qualified CDI names of each of the record's grants, in the order of the grants.
    pub cdi_ids: Vec<Vec<String>>,
    /// This is an error if a device needs the hook, and the runtime could not run it.
    pub hook_check: Result<(), HookCannotRun>,
}

/// A grant, with the device that discovery has for it.
struct GrantedDevice<'a> {
    grant: &'a Grant,
    device: &'a Device,
    /// The CDI name by which the kubelet knows the grant.
    name: &'a str,
}

impl GrantedDevice<'_> {
    /// A rebuilt record does not know its config, so the device's form must tell.
    fn is_passed(&self, record: &Record) -> bool {
        let Grant { config, admin_access, .. } = self.grant;
        !admin_access
            && (config.passthrough || record.requests_unknown && self.device.passthrough.is_away())
    }

    /// What a container gets of a device that is on VFIO. Admin access gets no node, since the
    /// group's node would give it the device and not merely a look at it.
    fn vfio_edits(&self, host: &Host, record: &Record) -> Result<Edits, BuildError> {
        let Self { grant, device, .. } = self;
        let edits = match device.address {
            _ if grant.admin_access => Ok(Edits::default()),
            Some(address) if self.is_passed(record) => Group::edits(host, address),
            _ if device.passthrough == Passthrough::Lent => {
                Err(HostError::new("it has not yet been taken back from a virtual machine"))
            }
            _ => Err(HostError::new("only a class for passthrough can have a device on VFIO")),
        };
        let mut edits =
            edits.map_err(|cause| BuildError::Device { device: grant.device.clone(), cause })?;
        edits.env.extend(grant.config.env.clone());
        edits.env.insert(env::device_variable(&device.name), device.id.clone());
        Ok(edits)
    }
}

/// What one grant brings to a container, before the family's shared edits are taken into account.
struct GrantEdits {
    edits: Edits,
    settings: Env,
    share: ShareEnv,
}

impl Builder {
    /// Installs the hook in `plugin_dir`. This blocks, and runs the hook once.
    pub fn new(
        host: Host,
        families: Families,
        runtime_root: PathBuf,
        plugin_dir: &Path,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            host,
            families,
            runtime_root,
            hook: Arc::new(InstalledHook::install(plugin_dir)?),
            guard_sockets: plugin_dir.join("guards"),
            limit_paths: Paths::new(plugin_dir),
        })
    }

    pub fn families(&self) -> &Families {
        &self.families
    }

    /// The directory in which the hook looks for an agent to ask.
    pub fn guard_sockets(&self) -> &Path {
        &self.guard_sockets
    }

    /// Checks that the runtime could run the hook. This blocks.
    pub fn check_hook(&self) -> Result<(), HookCannotRun> {
        self.hook.check()
    }

    /// Removes the installed hooks and lists that no agent and no spec uses. This blocks.
    pub fn remove_unused_hooks(&self, cdi_dir: &Path) {
        self.hook.remove_unused(cdi_dir);
    }

    /// The variables that every spec sets, whichever families its devices are of.
    fn guard_env(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.families.iter().flat_map(|family| family.info().guard_env.iter().copied())
    }

    /// Builds the record's spec. This blocks on the host, for ever if a kernel driver hangs.
    pub fn build(&self, record: &Record, inventory: &Inventory) -> Result<BuiltSpec, BuildError> {
        let names = cdi_name::of_grants(record);
        let (mut by_family, mut cdi_ids) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (grant, name) in record.grants.iter().zip(&names) {
            let (family, device) = usable_device(grant, inventory)?;
            by_family.entry(family).or_default().push(GrantedDevice { grant, device, name });
            // The grant's own name comes first. The kubelet names a device by its first CDI name in
            // the pod's status, which the API server rejects for good if a name repeats.
            let shared = cdi_name::of_family(&record.uid, family);
            cdi_ids.push(vec![cdi_name::qualified(name), cdi_name::qualified(&shared)]);
        }
        let mut edits_by_name = BTreeMap::new();
        let is_passed = by_family.values().flatten().any(|granted| granted.is_passed(record));
        for (family, mut granted) in by_family {
            let is_away =
                |granted: &mut GrantedDevice| is_passed || granted.device.passthrough.is_away();
            for away in granted.extract_if(.., is_away) {
                edits_by_name.insert(away.name.to_owned(), away.vfio_edits(&self.host, record)?);
            }
            if granted.is_empty() {
                edits_by_name.insert(cdi_name::of_family(&record.uid, family), Edits::default());
                continue;
            }
            let family = self.families.named(family).ok_or(BuildError::NoFamily(family))?;
            edits_by_name.extend(self.family_edits(family.as_ref(), &granted, record)?);
        }
        // A grant that reuses an earlier grant's name is also listed under the name that describes
        // it, because a lost record is rebuilt from the names in its spec.
        for (grant, name) in record.grants.iter().zip(&names) {
            let true_name = cdi_name::of_grant(&record.uid, grant);
            if !edits_by_name.contains_key(&true_name) {
                let edits = edits_by_name.get(name).cloned();
                edits_by_name.extend(edits.map(|edits| (true_name, edits)));
            }
        }
        let spec = self.to_spec(record, edits_by_name, is_passed);
        Ok(BuiltSpec { hook_check: spec.check_hook(), spec, cdi_ids })
    }

    fn to_spec(
        &self,
        record: &Record,
        edits_by_name: BTreeMap<String, Edits>,
        is_passed: bool,
    ) -> Spec {
        let device = |(name, mut edits): (String, Edits)| {
            if edits == Edits::default() {
                // A runtime rejects the whole spec if one of its devices has no edits.
                edits.env.extend(self.guard_env().map(|(name, value)| (name.into(), value.into())));
            }
            spec::Device { name, container_edits: self.to_container_edits(edits) }
        };
        let common_env = self.guard_env().map(|(name, value)| format!("{name}={value}")).collect();
        let mut spec = Spec::new(edits_by_name.into_iter().map(device).collect(), common_env);
        // A runtime that starts a virtual machine, such as Kata, has no container for a hook.
        if is_passed {
            return spec;
        }
        spec.hook = Some(self.hook.clone());
        if let Some(pods) = record.pods.clone().filter(|_| self.hook.check().is_ok()) {
            let (claim, allocation) = (record.uid.clone(), record.allocation_digest());
            let guard = Guard { sockets: self.guard_sockets.clone(), claim, allocation, pods };
            let call = HookCall::new(HookCall::CHECK_CLAIM, &guard, &self.runtime_root);
            spec.add_common_hook(self.hook.inline_entry(call));
        }
        spec
    }

    /// The edits of each grant of one family, and those that the grants share, by CDI name.
    fn family_edits(
        &self,
        family: &dyn Family,
        granted: &[GrantedDevice],
        record: &Record,
    ) -> Result<Vec<(String, Edits)>, BuildError> {
        let sums = ShareSums::of(record);
        let (mut of_grants, mut limited) = (Vec::new(), BTreeSet::new());
        for &GrantedDevice { grant, device, .. } in granted {
            let settings = env::of_settings(family, device, grant)?;
            let failed = |cause| BuildError::Device { device: grant.device.clone(), cause };
            let mut edits = family.device_edits(&self.host, device).map_err(failed)?;
            extras::add(&mut edits, &self.host, family, grant).map_err(failed)?;
            // A container gets all grants of a request, so one of them can carry the limit.
            if limited.insert((&grant.request, &grant.device)) {
                let (paths, sum) = (&self.limit_paths, sums.of_grant(grant));
                edits.memory_limit =
                    limits::of_memory(&self.host, paths, record, (grant, device), sum)
                        .map_err(failed)?;
            }
            of_grants.push(GrantEdits { edits, settings, share: sums.env(family, device, grant) });
        }
        let mut seen = BTreeSet::new();
        let mut devices = Vec::from_iter(granted.iter().map(|granted| granted.device));
        devices.retain(|device| seen.insert(&device.name));
        let mut shared = (family.shared_edits(&self.host, &devices))
            .map_err(|cause| BuildError::Driver { family: family.name(), cause })?;
        env::check_not_configured(&shared.env, &record.grants)?;
        // The runtime applies the shared edits last, so they would win over a setting. A variable
        // that any setting uses therefore moves to each device, as the default for those without.
        let is_setting =
            |name: &String| of_grants.iter().any(|of_grant| of_grant.settings.contains_key(name));
        let defaults: Env = shared.env.extract_if(.., |name, _| is_setting(name)).collect();

        let requests = granted.iter().map(|granted| granted.grant.request.as_str());
        let mixed = mixed_requests(requests.zip(of_grants.iter().map(|of_grant| &of_grant.share)));
        let checks = VariableChecks { family: family.name(), record };
        let (mut all, mut requests) = (Vec::new(), BTreeSet::new());
        for (&GrantedDevice { grant, device, name }, of_grant) in granted.iter().zip(of_grants) {
            let GrantEdits { mut edits, settings, share } = of_grant;
            if grant.admin_access {
                // A network interface can be lent to only one pod, which must be the holder's.
                edits.interfaces.clear();
            }
            let of_device = std::mem::take(&mut edits.env).into_iter().chain(share.of_device);
            let of_process = defaults.clone().into_iter().chain(share.of_process).chain(settings);
            let scopes: [(_, Env); 2] =
                [(Scope::Device, of_device.collect()), (Scope::Process, of_process.collect())];
            for (scope, mut values) in scopes {
                // A variable that the claim or its class sets by name is its author's choice.
                values.retain(|variable, _| !grant.config.env.contains_key(variable));
                if scope != Scope::Process || !mixed.contains(grant.request.as_str()) {
                    edits.checks.extend(checks.of(scope, &values, &[device]));
                }
                edits.env.extend(values);
            }
            if requests.insert(&grant.request) {
                self.add_compute_limit(&mut edits, family, granted, grant, &checks)?;
            }
            edits.env.extend(grant.config.env.clone());
            edits.env.insert(env::device_variable(&device.name), device.id.clone());
            all.push((name.to_owned(), edits));
        }
        shared.checks.extend(checks.of(Scope::Set, &shared.env, &devices));
        all.push((cdi_name::of_family(&record.uid, family.name()), shared));
        Ok(all)
    }

    /// Adds what holds a container to the shares of compute that the grant's request has.
    fn add_compute_limit(
        &self,
        edits: &mut Edits,
        family: &dyn Family,
        granted: &[GrantedDevice],
        grant: &Grant,
        checks: &VariableChecks,
    ) -> Result<(), BuildError> {
        let of_request = granted.iter().filter(|other| other.grant.request == grant.request);
        let of_request = of_request.map(|granted| (granted.grant, granted.device));
        let limit = limits::of_compute(&self.host, family, of_request.clone())
            .map_err(|cause| BuildError::Device { device: grant.device.clone(), cause })?;
        let Some(Edits { env, mounts, services, .. }) = limit else { return Ok(()) };
        env::check_not_configured(&env, [grant])?;
        let devices = Vec::from_iter(of_request.map(|(_, device)| device));
        edits.checks.extend(checks.of(Scope::Set, &env, &devices));
        edits.env.extend(env);
        edits.mounts.extend(mounts);
        edits.services.extend(services);
        Ok(())
    }

    fn to_container_edits(&self, edits: Edits) -> ContainerEdits {
        let calls = edits.hook_calls(&self.runtime_root).into_iter();
        let hooks = calls.map(|call| self.hook.entry(call)).collect();
        // The runtime makes the container a device node of its own, which any of its users may
        // open. The groups are for runtimes that bind the host's node instead.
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

/// The name of the grant's family, and the device that its container gets.
fn usable_device<'a>(
    grant: &Grant,
    inventory: &'a Inventory,
) -> Result<(&'static str, &'a Device), BuildError> {
    // No partition is made for admin access, which looks at the whole device instead.
    let is_unmade = grant.admin_access && inventory.is_on_demand(&grant.device);
    let name = if is_unmade { physical_name(&grant.device) } else { &grant.device };
    let unusable = |cause| BuildError::Unusable { device: grant.device.clone(), cause };
    inventory.usable(name).map_err(unusable)
}

/// The requests whose grants disagree on the variables of the process.
///
/// The kubelet or the scheduler may answer one request with a share and a whole device. The pod's
/// author could not have asked for anything else, so the hook must not refuse the container.
fn mixed_requests<'a, 'b>(
    shares: impl Iterator<Item = (&'a str, &'b ShareEnv)>,
) -> BTreeSet<&'a str> {
    let (mut first_of_request, mut mixed) = (BTreeMap::new(), BTreeSet::new());
    for (request, ShareEnv { of_process, .. }) in shares {
        if *first_of_request.entry(request).or_insert(of_process) != of_process {
            mixed.insert(request);
        }
    }
    mixed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_mixed_only_if_its_own_grants_disagree() {
        let of_process = [("X".into(), "0.5".into())].into();
        let half = ShareEnv { of_process, ..ShareEnv::default() };
        let whole = ShareEnv::default();
        let shares = [
            ("halves", &half),
            ("both", &half),
            ("whole", &whole),
            ("halves", &half),
            ("both", &half),
            ("both", &whole),
        ];
        assert_eq!(mixed_requests(shares.into_iter()), ["both"].into());
    }
}
