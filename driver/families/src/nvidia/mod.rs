//! NVIDIA GPUs, described by NVML and given to containers with no toolkit on the host.
//!
//! NVML can hang, crash and pin the kernel module, so it runs in a child process (`nvml`). Container
//! edits never wait for it: they come from procfs and the driver's files.

mod describe;
mod edits;
mod health;
mod install;
mod labels;
mod libraries;
mod mig;
mod models;
mod nvml;
mod plugin_config;
mod procfs;
pub mod takeover;
mod time_slicing;
pub mod vendor;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use polydra_model::{ReplicaPolicy, Replicated, Share, Sharing, pci};
use polydra_model::{
    Admission, Context, Device, Discovery, Edits, Event, Family, Host, HostError, Labels,
    VendorStack,
};

use crate::common::Shared;
use crate::jetson;
pub use models::set_capability;

use install::Install;
pub use nvml::run_as_child;

const NAME: &str = "nvidia";
const VENDOR_ID: u16 = 0x10de;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct NvidiaFlags {
    /// A directory of the host to search for NVIDIA's driver before the usual places
    #[arg(long, env = "POLYDRA_NVIDIA_DRIVER_ROOT", value_name = "DIR")]
    nvidia_driver_root: Option<PathBuf>,
}

pub struct Nvidia {
    flags: NvidiaFlags,
    settings: Shared<crate::Settings>,
    nvml: nvml::Client,
    /// As NVML last gave them. The minor number serves only where procfs does not list GPUs.
    places: Shared<BTreeMap<String, describe::Place>>,
}

impl Nvidia {
    pub fn new(flags: NvidiaFlags, timeout: Duration, settings: Shared<crate::Settings>) -> Self {
        Self { flags, settings, nvml: nvml::Client::new(timeout), places: Shared::default() }
    }

    fn plugin_config(&self) -> plugin_config::PluginConfig {
        vendor::Settings::of(&self.settings.lock()).plugin_config()
    }

    fn install(&self, host: &Host) -> Result<Install, HostError> {
        Install::find(host, self.flags.nvidia_driver_root.as_deref())
    }

    fn ask_nvml(
        &self,
        host: &Host,
        context: &Context,
        functions: &[pci::Function],
    ) -> Result<Discovery, HostError> {
        let install = self.install(host).inspect_err(|_| self.let_go())?;
        let bound = functions.iter().filter(|f| f.driver.as_deref() == Some(NAME));
        let target = nvml::Target {
            library: host.path(&install.nvml),
            gpus: bound.map(|f| f.address).collect(),
        };
        let (places, notify) = (self.places.clone(), context.notify.clone());
        let report = self.nvml.report(&target, Instant::now(), move |message| {
            let events = events(message, &places.lock());
            notify.iter().for_each(|notify| events.iter().cloned().for_each(notify.as_ref()));
        })?;
        let (mut found, places) = describe::describe(host, &install, &report);
        *self.places.lock() = places;
        let strategy = vendor::Settings::of(&self.settings.lock()).mig_strategy();
        vendor::list(&mut found, strategy);
        found.vendor_labels = labels::of(host, &report, &found.devices, strategy);
        for function in functions.iter().filter(|f| !report.lists(f.address)) {
            let cause = if function.is_bound_to(&[NAME]) {
                "NVML does not list it"
            } else {
                "it is not bound to the nvidia driver"
            };
            found.withhold(&Device::on_pci(NAME, function.address), cause);
        }
        Ok(found)
    }
}

pub fn is_gpu(function: &pci::Function) -> bool {
    function.vendor_id == Some(VENDOR_ID) && function.is_accelerator()
}

/// An XID of a GPU instance that is not known counts against its whole GPU.
fn events(message: nvml::Message, places: &BTreeMap<String, describe::Place>) -> Vec<Event> {
    let nvml::Message::Xid { bus_id, gpu_instance, number } = message else {
        return vec![Event::LookAgain];
    };
    let Ok(address) = bus_id.parse() else {
        return vec![Event::LookAgain];
    };
    let whole = Device::on_pci(NAME, address).name;
    let is_hit = |(name, place): &(&String, &describe::Place)| {
        polydra_model::physical_name(name) == whole
            && place.mig.is_some_and(|ids| Some(ids.gpu_instance) == gpu_instance)
    };
    let mut hit: Vec<_> = places.iter().filter(is_hit).map(|(name, _)| name.clone()).collect();
    if hit.is_empty() {
        hit.push(whole);
    }
    hit.into_iter().map(|device| Event::Signal { device, signal: health::xid(number) }).collect()
}

impl Family for Nvidia {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        let mut functions = pci::functions(host);
        functions.retain(is_gpu);
        if (functions.is_empty() && !procfs::driver_is_loaded(host)) || jetson::serves(host) {
            self.let_go();
            return Discovery::default();
        }
        self.ask_nvml(host, context, &functions).unwrap_or_else(Discovery::failed)
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let address = device.address.ok_or_else(|| HostError::new("it has no PCI address"))?;
        let place = self.places.lock().get(&device.name).copied();
        let place = place.ok_or_else(|| HostError::new("NVML no longer lists it"))?;
        let minor = procfs::minor(host, address, device.parent.as_ref().unwrap_or(&device.id))?
            .or(place.minor);
        let minor =
            minor.ok_or_else(|| HostError::new("the driver does not give its minor number"))?;
        edits::for_gpu(host, &self.install(host)?, address, minor, place.mig)
    }

    fn shared_edits(&self, host: &Host, devices: &[&Device]) -> Result<Edits, HostError> {
        let forward_compatible =
            devices.iter().all(|device| models::is_forward_compatible(&device.product));
        edits::for_driver(host, &self.install(host)?, forward_compatible)
    }

    fn own_sharing(&self, device: &Device) -> Option<Sharing> {
        time_slicing::own_sharing(&self.plugin_config(), device)
    }

    fn on_shared(&self, found: &mut Discovery) {
        time_slicing::on_shared(&self.plugin_config(), found);
    }

    fn share_env(&self, device: &Device, share: &Share) -> BTreeMap<String, String> {
        time_slicing::share_env(&self.plugin_config(), device, share)
    }

    fn replica_policy(&self) -> ReplicaPolicy {
        self.plugin_config().policy
    }

    fn labelled_replicas(&self, labels: &Labels) -> Vec<Replicated> {
        time_slicing::labelled(labels)
    }

    fn config_for_replicas(&self, wanted: &[Replicated]) -> Option<String> {
        Some(time_slicing::config_for(wanted))
    }

    fn health_codes(&self) -> &'static [&'static str] {
        health::CODES
    }

    fn owns_function(&self, function: &pci::Function) -> bool {
        is_gpu(function)
    }

    fn node_prefixes(&self) -> &'static [&'static str] {
        &[NAME]
    }

    /// An image may say `all`, on which NVIDIA's runtime adds every GPU. `none` still injects the driver.
    fn guard_env(&self) -> &'static [(&'static str, &'static str)] {
        &[("NVIDIA_VISIBLE_DEVICES", "void")]
    }

    /// The GPU Operator sets, or appends, `paused-for-driver-upgrade` and the like.
    fn is_pause_label(&self, key: &str, value: &str) -> bool {
        key.starts_with("nvidia.com/gpu.deploy.") && value.contains("paused-for-")
    }

    fn let_go(&self) {
        self.nvml.stop();
    }

    fn vendor_stack(&self) -> Option<&'static VendorStack> {
        Some(&vendor::STACK)
    }

    fn is_given_in(&self, admission: &Admission, device: &Device) -> Option<bool> {
        takeover::is_given_in(admission, device, self.places.lock().get(&device.name).copied())
    }

    fn refuse_takeover(&self, labels: &Labels, admission: &Admission) -> Option<String> {
        takeover::refuse(labels, admission)
    }
}
