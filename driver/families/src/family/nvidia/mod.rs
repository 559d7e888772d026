//! NVIDIA GPUs, described by NVML and given to containers with no toolkit on the host.
//!
//! NVML can hang, crash and pin the kernel module, so it runs in a child process (`nvml`).
//! Container edits never wait for it: they come from procfs and the driver's files.

mod arrange;
mod catalog;
mod clearing;
mod describe;
mod discover;
mod edits;
mod fabric;
mod fabric_manager;
mod gpudirect;
mod hami;
mod health;
mod imex;
mod install;
mod journal;
mod labels;
mod libraries;
mod memory_limits;
mod mig;
mod mig_parted;
mod models;
mod mps;
mod nvml;
mod offer;
mod persistence;
mod plugin_config;
mod procfs;
mod reset;
mod smi;
mod takeover;
mod time_slicing;
mod vendor;
mod vgpu;
mod xid;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use polydra_model::channels::Channels;
use polydra_model::vfio::Detaching;
use polydra_model::{
    Admission, ArrangeError, Cgroup, ClaimSetting, ClaimSettings, Context, DesiredState, Device,
    Discovery, Edits, Event, Family, FamilyInfo, HeldShares, Host, HostError, Journal, Labels,
    Limit, MemoryLimits, MemoryUse, Ownership, Partitioning, Problem, Reading, ReplicaPolicy,
    Replicated, Resetting, Share, Sharing, SharingPolicy, Signal, Tuning, Unsupported,
    VendorPlugin, VendorStack, WantedLimits, pci,
};

use crate::common::lost_layouts::Failures;
use crate::common::{Section, Shared, bus, sensors};
use crate::family::cuda::{self, is_gpu, is_jetson};

use arrange::{Arranger, time_slice};
pub use catalog::CATALOG;
use catalog::NAME;
use install::Install;
pub use nvml::run_as_child;
use nvml::{Call, MigIds};
pub use vendor::Settings;

const WSL2: &str =
    "this is WSL2, which gives its GPUs only through /dev/dxg, and Polydra does not serve that";
const READING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct NvidiaFlags {
    /// A directory of the host to search for NVIDIA's driver before the usual places
    #[arg(long, env = "POLYDRA_NVIDIA_DRIVER_ROOT", value_name = "DIR")]
    nvidia_driver_root: Option<PathBuf>,
}

pub struct Nvidia {
    flags: NvidiaFlags,
    settings: Section<Settings>,
    nvml: nvml::Client,
    /// Where each device is, as NVML last said. The minor number is used only where procfs does not
    /// list GPUs.
    places: Shared<BTreeMap<String, describe::Place>>,
    /// The context of the last discovery.
    context: Shared<Context>,
    /// The GPUs that the last discovery offered as partitions on demand.
    on_demand: Shared<BTreeSet<String>>,
    failures: Failures,
    /// For each whole GPU, a signal from the last discovery that holds only if the GPU is shared.
    if_shared: Shared<BTreeMap<String, Signal>>,
    left_to_manager: Shared<mig_parted::LeftToManager>,
    /// Why MPS cannot divide a whole GPU, for each such GPU of the last discovery.
    mps_obstacles: Shared<BTreeMap<String, String>>,
    /// Whether the config has any GPU of the last discovery divided by MPS.
    uses_mps: Shared<bool>,
    /// What a takeover could take away, as of the last discovery.
    unsettled: Shared<Vec<gpudirect::Unsettled>>,
    driver_files: edits::DriverFiles,
    memory_trials: memory_limits::Trials,
}

impl Nvidia {
    pub fn new(flags: NvidiaFlags, timeout: Duration, settings: Section<Settings>) -> Self {
        Self {
            flags,
            settings,
            nvml: nvml::Client::new(timeout),
            places: Shared::default(),
            context: Shared::default(),
            on_demand: Shared::default(),
            failures: Failures::default(),
            if_shared: Shared::default(),
            left_to_manager: Shared::default(),
            mps_obstacles: Shared::default(),
            uses_mps: Shared::default(),
            unsettled: Shared::default(),
            driver_files: Default::default(),
            memory_trials: Default::default(),
        }
    }

    fn plugin_config(&self) -> plugin_config::PluginConfig {
        self.settings.get().plugin_config()
    }

    fn install(&self, host: &Host) -> Result<Install, HostError> {
        Install::find(host, self.flags.nvidia_driver_root.as_deref())
    }

    /// The GPU's minor number as NVML gave it, and the instance if the device is one.
    fn locate(
        &self,
        host: &Host,
        device: &Device,
    ) -> Result<(Option<u32>, Option<MigIds>), HostError> {
        let place = |name: &str| {
            let place = self.places.lock().get(name).copied();
            place.ok_or_else(|| HostError::new("NVML no longer lists it"))
        };
        let journal = self.context.lock().journal.clone();
        match (device.address, journal) {
            (Some(address), Some(journal)) if mig::placement::is_ours(&device.name) => {
                let whole = Device::on_pci(NAME, address);
                let ids = arrange::ids_of(host, &journal, &whole, &device.name);
                Ok((place(&whole.name)?.minor, Some(ids.map_err(HostError::new)?)))
            }
            _ => place(&device.name).map(|place| (place.minor, place.mig)),
        }
    }
}

fn shares_pid_namespace(host: &Host) -> bool {
    let ours = std::fs::read_link("/proc/self/ns/pid");
    host.path("/proc/1/ns/pid").read_link().is_ok_and(|hosts| ours.is_ok_and(|ours| ours == hosts))
}

impl Family for Nvidia {
    fn name(&self) -> &'static str {
        NAME
    }

    fn set_up_host(&self, host: &Host) -> Result<(), HostError> {
        // Discovery says why there is no driver to work with.
        let install = self.install(host).ok().filter(|_| !is_jetson(host));
        install.map_or(Ok(()), |install| edits::nodes::provide(host, &install))
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        *self.context.lock() = context.clone();
        let mut functions = pci::functions(host);
        functions.retain(is_gpu);
        if (functions.is_empty() && !procfs::driver_is_loaded(host)) || is_jetson(host) {
            self.release_driver();
            let problems = host.resolve("/dev/dxg").map(|_| Problem::of_family(WSL2));
            return Discovery { problems: Vec::from_iter(problems), ..Discovery::default() };
        }
        self.ask_nvml(host, context, &functions).unwrap_or_else(Discovery::failed)
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let address = device.address.ok_or_else(|| HostError::new("it has no PCI address"))?;
        let (listed_minor, instance) = self.locate(host, device)?;
        let minor = procfs::minor(host, address, device.parent.as_ref().unwrap_or(&device.id))?
            .or(listed_minor);
        let minor =
            minor.ok_or_else(|| HostError::new("the driver does not give its minor number"))?;
        edits::for_gpu(host, &self.install(host)?, address, minor, instance)
    }

    fn shared_edits(&self, host: &Host, devices: &[&Device]) -> Result<Edits, HostError> {
        edits::for_driver(host, &self.install(host)?, &self.driver_files, devices)
    }

    fn telemetry(&self, host: &Host, device: &Device) -> Reading {
        let (Some(address), Ok((_, instance))) = (device.address, self.locate(host, device)) else {
            return Reading::default();
        };
        if pci::function(host, address).is_some_and(|function| sensors::sleeps(&function.dir)) {
            return Reading { asleep: true, ..Reading::default() };
        }
        let call = Call::Measure { instance, sees_all_processes: shares_pid_namespace(host) };
        self.nvml.call(address, call, READING_TIMEOUT).unwrap_or_default()
    }

    fn info(&self) -> FamilyInfo {
        FamilyInfo {
            health_codes: health::CODES,
            // An image may set `all`, on which NVIDIA's runtime adds every GPU. With `none`, that
            // runtime would still inject the driver.
            guard_env: &[("NVIDIA_VISIBLE_DEVICES", "void")],
            ..FamilyInfo::default()
        }
    }

    fn release_driver(&self) {
        self.nvml.stop();
    }

    fn channels(&self) -> Option<&dyn Channels> {
        Some(self)
    }

    fn detaching(&self) -> Option<&dyn Detaching> {
        Some(self)
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn partitioning(&self) -> Option<&dyn Partitioning> {
        Some(self)
    }

    fn resetting(&self) -> Option<&dyn Resetting> {
        Some(self)
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }

    fn tuning(&self) -> Option<&dyn Tuning> {
        Some(self)
    }

    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        Some(self)
    }
}

impl Ownership for Nvidia {
    fn owns_function(&self, function: &pci::Function) -> bool {
        is_gpu(function)
    }

    fn identify(&self, function: &pci::Function) -> Option<Device> {
        let listed = function.device_id.and_then(models::find).map(|(name, gib)| (name, Some(gib)));
        Some(bus::identified(NAME, NAME, function, listed))
    }

    fn owns_node(&self, _: &Host, name: &str, _: Option<&Path>) -> bool {
        name.starts_with(NAME)
    }
}

impl Partitioning for Nvidia {
    fn arrange(
        &self,
        host: &Host,
        desired: &DesiredState,
        journal: &Journal,
    ) -> Result<bool, ArrangeError> {
        if self.left_to_manager.lock().would_fight(desired, journal) {
            return Ok(false);
        }
        let (nvml, install) = (&self.nvml, self.install(host));
        let mut arranger = Arranger { host, nvml, install, desired, journal, is_changed: false };
        let outcome = arranger.run();
        let has_news = self.failures.record(&desired.device, &outcome) || arranger.is_changed;
        let notify = self.context.lock().notify.clone();
        if let Some(notify) = notify.filter(|_| has_news) {
            notify(Event::LookAgain);
        }
        outcome.map(|()| arranger.is_changed)
    }
}

impl Sharing for Nvidia {
    fn default_policy(&self, device: &Device) -> Option<SharingPolicy> {
        time_slicing::default_policy(&self.plugin_config(), device)
    }

    fn default_limits(&self, _: &Device) -> WantedLimits {
        let uses_mps = self.plugin_config().uses_mps;
        WantedLimits { memory: uses_mps, compute: uses_mps }
    }

    fn on_shared(&self, found: &mut Discovery) {
        time_slicing::on_shared(&self.plugin_config(), found);
        found.may_need_services = found.devices.iter().any(mps::divides);
        *self.uses_mps.lock() = found.may_need_services;
        let is_time_sliced =
            |device: &&mut Device| device.sharing.is_some() && !mps::divides(device);
        for device in found.devices.iter_mut().filter(is_time_sliced) {
            device.vitals.signals.extend(self.if_shared.lock().get(&device.name).cloned());
        }
    }

    fn share_env(&self, device: &Device, share: &Share) -> BTreeMap<String, String> {
        time_slicing::share_env(&self.plugin_config(), device, share)
    }

    fn compute_limit(&self, device: &Device, shares: u32) -> Result<Limit, Unsupported> {
        mps::limit(device, shares, self.mps_obstacles.lock().get(&device.name))
    }

    fn memory_limit_with_compute(&self) -> Limit {
        Limit::Advisory
    }

    fn compute_edits(&self, _: &Host, held: &[HeldShares]) -> Result<Edits, HostError> {
        mps::client_edits(held)
    }

    fn memory_limits(&self) -> Option<&dyn MemoryLimits> {
        Some(self)
    }
}

impl MemoryLimits for Nvidia {
    fn set(
        &self,
        _: &Host,
        device: &Device,
        cgroup: &Cgroup,
        bytes: Option<u64>,
    ) -> Result<(), HostError> {
        memory_limits::set(&self.nvml, device, cgroup, bytes)
    }

    fn read(&self, _: &Host, device: &Device, cgroup: &Cgroup) -> Result<MemoryUse, HostError> {
        memory_limits::read(&self.nvml, device, cgroup)
    }

    /// The driver's own accounts know a cgroup by its address in the kernel, and never forget one.
    fn outlasts_cgroups(&self) -> bool {
        true
    }
}

impl Tuning for Nvidia {
    fn claim_settings(&self) -> &'static [ClaimSetting] {
        &[time_slice::SETTING, gpudirect::GDRCOPY, gpudirect::STORAGE]
    }

    fn settings_env(
        &self,
        device: &Device,
        settings: &ClaimSettings,
    ) -> Result<BTreeMap<String, String>, Unsupported> {
        if device.parent.is_some() && settings.contains_key(time_slice::SETTING.name) {
            return Err(Unsupported::new(
                "a MIG instance has no timeSlice; ask for a whole GPU, or leave the setting out",
            ));
        }
        Ok(BTreeMap::new())
    }

    fn settings_edits(&self, host: &Host, settings: &ClaimSettings) -> Result<Edits, HostError> {
        gpudirect::edits(host, || self.install(host), &self.settings.get().gpudirect(), settings)
    }
}

impl VendorPlugin for Nvidia {
    fn stack(&self) -> &'static VendorStack {
        &cuda::vendor::STACK
    }

    fn is_given_in(&self, admission: &Admission, device: &Device) -> Option<bool> {
        takeover::is_given_in(admission, device, self.places.lock().get(&device.name).copied())
    }

    fn refuse_takeover(&self, labels: &Labels, admission: &Admission) -> Option<Unsupported> {
        let of_nodes = || gpudirect::refuse_takeover(&self.unsettled.lock(), admission);
        takeover::refuse(labels, admission, *self.uses_mps.lock())
            .or_else(of_nodes)
            .map(Unsupported::new)
    }

    /// The GPU Operator sets, or appends, `paused-for-driver-upgrade` and the like.
    fn is_pause_label(&self, key: &str, value: &str) -> bool {
        key.starts_with("nvidia.com/gpu.deploy.") && value.contains("paused-for-")
    }

    fn replica_policy(&self) -> ReplicaPolicy {
        self.plugin_config().policy
    }

    fn labelled_replicas(&self, labels: &Labels) -> Vec<Replicated> {
        time_slicing::labelled(labels)
    }

    fn config_for_replicas(&self, wanted: &[Replicated]) -> Option<String> {
        let uses_mps = cuda::takeover::mps_label(&self.context.lock().labels).is_some();
        Some(time_slicing::config_for(wanted, uses_mps))
    }
}
