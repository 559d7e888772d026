//! AMD GPUs and APUs on the `amdgpu` driver, read from sysfs and the KFD topology. No device is
//! ever opened.

mod catalog;
mod clearing;
mod discover;
mod driver;
mod gpu;
mod health;
mod kfd;
mod labels;
mod models;
mod probe;
mod ras;
mod reset;
mod sharing;
mod split;
mod telemetry;
mod vendor;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use polydra_model::host::entry_names;
use polydra_model::host::fact;
use polydra_model::{
    Clearing, Context, Device, DeviceNode, Discovery, Edits, Family, FamilyInfo, Host, HostError,
    Ownership, Partitioning, Reading, Resetting, Sharing, VendorPlugin, VendorStack, pci,
    physical_name,
};

use crate::common::{Section, Shared, bus};
pub use catalog::CATALOG;
use discover::Findings;
use driver::{KERNEL_DRIVER, NAME, VENDOR_ID, render_node};
pub use vendor::Settings;

pub struct Amd {
    settings: Section<Settings>,
    /// The ID of each device's KFD node, as the last discovery saw it.
    gpu_ids: Shared<BTreeMap<String, u64>>,
    /// The GPUs that the last discovery found split for the sake of a claim.
    split_on_demand: Shared<BTreeSet<String>>,
    shares: sharing::Shares,
    splitter: split::Splitter,
}

impl Amd {
    pub fn new(settings: Section<Settings>) -> Self {
        Self {
            settings,
            gpu_ids: Shared::default(),
            split_on_demand: Shared::default(),
            shares: sharing::Shares::default(),
            splitter: split::Splitter::default(),
        }
    }
}

impl Family for Amd {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        let naming = self.settings.get().naming.unwrap_or_default();
        let discover = |host: &_| discover::discover(self, host, context, (naming, &self.splitter));
        let Findings { mut found, nodes } = self.splitter.changes.observe(host, context, discover);
        *self.gpu_ids.lock() =
            nodes.iter().filter_map(|(name, node)| Some((name.clone(), node.gpu_id?))).collect();
        let made = found.on_demand.iter().filter(|part| nodes.contains_key(&part.name));
        *self.split_on_demand.lock() = made.map(|part| physical_name(&part.name).into()).collect();
        let nodes = nodes.iter().map(|(name, node)| (name.clone(), node)).collect();
        self.shares.examine(host, &mut found, &nodes);
        found
    }

    /// It sets no `*_VISIBLE_DEVICES`. ROCm numbers the GPUs whose render nodes it can open, so an
    /// index from the host would be wrong in the container.
    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let function = bus::function_of(host, device, &[KERNEL_DRIVER])?;
        // Only admin access gets the whole of a GPU that is split for another claim.
        let is_watched = self.split_on_demand.lock().contains(&device.name);
        let render = if device.parent.is_some() {
            partition_render_node(host, function.address, device)?
        } else if let Some(mode) = gpu::stated_mode(&function).filter(|_| !is_watched) {
            return Err(HostError::new(format!("it has been split into {mode} partitions")));
        } else {
            render_node(&function)?
        };
        let find = |name: &str| DeviceNode::on_host(host, &format!("dri/{name}"));
        let mut nodes = vec![find(&render)?];
        let siblings = entry_names(&host.path(format!("/sys/class/drm/{render}/device/drm")));
        let cards = siblings.into_iter().filter(|name| name.starts_with("card"));
        nodes.extend(cards.filter_map(|name| find(&name).ok()));
        Ok(Edits { nodes, ..Edits::default() })
    }

    fn shared_edits(&self, host: &Host, _devices: &[&Device]) -> Result<Edits, HostError> {
        Edits::of_nodes(host, &["kfd"])
    }

    fn telemetry(&self, host: &Host, device: &Device) -> Reading {
        let gpu_id = self.gpu_ids.lock().get(&device.name).copied();
        let function = bus::function_of(host, device, &[KERNEL_DRIVER]);
        function
            .map(|function| telemetry::read(host, device, &function, gpu_id))
            .unwrap_or_default()
    }

    fn info(&self) -> FamilyInfo {
        FamilyInfo { health_codes: health::CODES, ..FamilyInfo::default() }
    }

    fn clearing(&self) -> Option<&dyn Clearing> {
        Some(&clearing::CleanerShader)
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn partitioning(&self) -> Option<&dyn Partitioning> {
        Some(&self.splitter)
    }

    fn resetting(&self) -> Option<&dyn Resetting> {
        Some(&reset::Recovery)
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(&self.shares)
    }

    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        Some(self)
    }
}

impl Ownership for Amd {
    fn owns_function(&self, function: &pci::Function) -> bool {
        function.is_bound_to(&[KERNEL_DRIVER])
            || (function.vendor_id == Some(VENDOR_ID) && function.is_accelerator())
    }

    fn identify(&self, function: &pci::Function) -> Option<Device> {
        let revision = fact(&function.dir.join("revision")).and_then(|text| pci::hex(&text));
        let model = function.device_id.and_then(|id| models::find(id, revision));
        Some(bus::identified(NAME, NAME, function, model.map(|model| (model.name, model.gib))))
    }

    /// The nodes of all partitions but the first belong to platform devices, not to the function.
    fn owns_node(&self, _: &Host, name: &str, parent: Option<&Path>) -> bool {
        let parent = parent.and_then(|dir| dir.file_name()?.to_str());
        name.starts_with("kfd") || parent.is_some_and(|parent| parent.starts_with("amdgpu_xcp"))
    }
}

impl VendorPlugin for Amd {
    fn stack(&self) -> &'static VendorStack {
        &vendor::STACK
    }
}

/// Only KFD says which partition has which node.
fn partition_render_node(
    host: &Host,
    address: pci::Address,
    device: &Device,
) -> Result<String, HostError> {
    let (topology, whole) = (kfd::read(host), Device::on_pci(NAME, address));
    let gpu =
        gpu::join(host, &pci::functions(host), &topology).remove(&address).unwrap_or_default();
    let parts = gpu.partition_mode().map(|mode| gpu.partitions(&whole, mode)).unwrap_or_default();
    let render = parts
        .iter()
        .find(|(part, _)| part.name == device.name)
        .and_then(|(_, node)| node.render_node());
    render.ok_or_else(|| HostError::new("its GPU no longer has this partition"))
}
